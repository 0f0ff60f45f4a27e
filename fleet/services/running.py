"""Carries out `run`: one task from spawn to stop, and again on a higher tier if the worker escalates."""

from __future__ import annotations

import asyncio
import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

from fleet.errors import ErrorCode, FleetError
from fleet.jobs.engine import stable_id
from fleet.launch import escalation, resuming
from fleet.launch.flags import SpawnFlags
from fleet.model.launch import Budget
from fleet.model.message import Message
from fleet.model.reason import Reason
from fleet.model.states import State
from fleet.model.worker import Worker
from fleet.reconcile import budgets
from fleet.results.spawning import EscalationView, RunCommandCheckView, RunCommandResult
from fleet.services.access import Access
from fleet.services.inputs import check_command, check_text
from fleet.services.output_schema import OutputSchema
from fleet.services.request import RequestContext, check_timeout
from fleet.services.spawning import SpawningService, dismiss_outcome
from fleet.services.transcripts import TranscriptService
from fleet.services.unreachable import UnreachableHosts
from fleet.services.views import check_answered, failure, message_view, usage_view, worker_view
from fleet.workers import hidden_paths
from fleet.workers.core import Core
from fleet.workers.utility_sandbox import run_in_shim
from fleet.workspaces import snapshots

_QUOTED_QUESTION_CHARS = 500


class _Outcome(NamedTuple):
    """Holds the closed message of a task, and that of its check if one was run."""

    answer: Message
    check: Message | None


class RunCommandService:
    """Gives one task to a worker that lives only as long as its caller waits."""

    def __init__(
        self, core: Core, access: Access, *, spawning: SpawningService, transcripts: TranscriptService
    ) -> None:
        self._core = core
        self._records = core.records
        self._store = core.records.store
        self._access = access
        self._spawning = spawning
        self._transcripts = transcripts
        self._unreachable = UnreachableHosts(core)

    async def run(
        self,
        request: RequestContext,
        task: str,
        flags: SpawnFlags,
        *,
        timeout: float | None,
        check: str | None,
        attach: Sequence[str] | None = None,
        output_schema: str | None = None,
    ) -> RunCommandResult:
        """Return the reply to a task. Each worker that escalates is followed by a new one, a tier higher."""
        request.require_command("run")
        check_timeout(timeout)
        check_command(check)
        check_text("task", task)
        schema = await OutputSchema.load(output_schema)
        task = schema.added_to(task) if schema else task
        escalations: list[EscalationView] = []
        attempt = request
        worker = await self._spawning.admit(attempt, task, flags, tethered=True, attach=attach)
        while True:
            worker, outcome = await self._work_and_stop(attempt, worker, timeout=timeout, check=check, schema=schema)
            await self._report_unlanded_work(attempt, worker)
            result = await self._explained_result(attempt, worker, outcome)
            result.escalations = list(escalations)
            try:
                retry = escalation.retry(worker, task, result.reply or "", self._core.config_cache.config)
                if retry is None:
                    if schema:
                        result.output = await schema.value_of(result.reply, worker_id=worker.id, result=result)
                    return result
                # The id follows from the request's, so that a repeated request finds the same workers.
                attempt = dataclasses.replace(request, id=stable_id(request.id, retry.tier))
                flags = flags | self._successor_flags(worker, retry, attempt.id)
            except FleetError as error:
                error.details |= result.to_json()
                raise
            escalations.append(EscalationView(worker=worker.id, tier=worker.launch.tier, usage=result.usage))
            request.inform(f"{worker.id} escalates, so {retry.worker_id} takes over")
            for warning in retry.warnings:
                request.warn(warning)
            worker = await self._admit_successor(attempt, retry.task, flags, attach=attach)

    def _successor_flags(self, worker: Worker, retry: escalation.Retry, spawn_id: str) -> SpawnFlags:
        """Return the flags that put a worker's successor in its folder, with its rights and the rest of its budget."""
        launch, budget = worker.launch, _budget_left(worker)
        holder_of_id = self._store.worker(retry.worker_id)
        is_id_free = holder_of_id is None or holder_of_id.spawn_id == spawn_id
        return SpawnFlags(
            id=retry.worker_id if is_id_free else f"{retry.worker_id[:73]}-{spawn_id[:6]}",
            fresh=True,
            tier=retry.tier,
            model=retry.model,
            harness=launch.harness,
            role=launch.role,
            tools=resuming.earlier_choices(worker).tools,
            permission_profile=launch.permission_profile,
            network=launch.network,
            cwd=launch.cwd,
            worktree=False,
            no_worktree=True,
            base=None,
            review=None,
            max_cost=budget.cost,
            max_tokens=budget.tokens,
            max_turns=budget.turns,
        )

    async def _admit_successor(
        self, request: RequestContext, task: str, flags: SpawnFlags, *, attach: Sequence[str] | None
    ) -> Worker:
        """Admit the next worker. The task was accepted long ago, so this waits while a settings file is broken."""
        admit = functools.partial(self._spawning.admit, request, task, flags, tethered=True, attach=attach)
        return await self._core.config_cache.carry_out(admit, lambda why: request.inform(f"waiting: {why}"))

    async def _work_and_stop(
        self,
        request: RequestContext,
        worker: Worker,
        *,
        timeout: float | None,
        check: str | None,
        schema: OutputSchema | None,
    ) -> tuple[Worker, _Outcome]:
        """Wait for a worker's reply and its check, and stop it whatever happens. Return the ended worker too."""
        stop_reason = "its caller went away"

        def timeout_error() -> FleetError:
            nonlocal stop_reason
            stop_reason = "it ran out of time"
            if host := self._unreachable.host_of(worker):
                problem = f"{worker.id} did not finish in {timeout:g} s, because its host, {host}, is unreachable"
                hint = f"it is stopped when {host} returns. To give it up now: agent_fleet stop --force {worker.id}"
                return FleetError(ErrorCode.HOST_UNREACHABLE, problem, hint)
            problem = f"{worker.id} did not finish in {timeout:g} s, and was stopped"
            if self._records.workers.current(worker).became_ready:
                hint = f"go on from there: agent_fleet run --id {worker.id} continue"
            else:
                hint = "it had not yet seen its task, so run the same command with a longer --timeout"
            return FleetError(ErrorCode.TIMEOUT, problem, hint)

        progress = asyncio.create_task(self._transcripts.follow_spawn(request, worker)) if request.watched else None
        with self._core.callers.present(worker.spawn_id), self._unreachable.warning_meanwhile(request, [worker]):
            try:
                try:
                    outcome = await request.within(
                        timeout, self._work(request, worker, check=check, schema=schema), timeout_error
                    )
                    stop_reason = "its task ended"
                finally:
                    if progress:
                        progress.cancel()
                    worker = await self._stop(request, worker, stop_reason)
            except FleetError as error:
                error.details["worker"] = worker_view(self._store, worker).to_json()
                raise
        return worker, outcome

    async def _work(
        self, request: RequestContext, worker: Worker, *, check: str | None, schema: OutputSchema | None
    ) -> _Outcome:
        await self._spawning.until_ready(request, worker)
        answer = await self._records.messages.until_closed(worker, request.id)
        if schema and self._is_done(worker, answer) and not worker.launch.one_shot:
            answer = await self._corrected(request, worker, answer, schema)
        if schema and await schema.correction_for(self._store.reply(answer.id)):
            return _Outcome(answer, None)  # The wrong reply is the failure to report, and not that of a check.
        if check and self._is_done(worker, answer):
            return _Outcome(answer, await run_in_shim(self._core, worker, "check", check))
        return _Outcome(answer, None)

    async def _corrected(
        self, request: RequestContext, worker: Worker, answer: Message, schema: OutputSchema
    ) -> Message:
        """Send a reply back once if it misses the schema. Return the last answer, with the usage of both turns."""
        correction = await schema.correction_for(self._store.reply(answer.id))
        if correction is None:
            return answer
        message_id = stable_id(request.id, "correction")
        self._core.messaging.to_worker(request.principal, message_id, self._records.workers.current(worker), correction)
        second = await self._records.messages.until_closed(worker, message_id)
        self._store.mail.mark_read(request.principal.mailbox, [message_id], request.id)
        return second.model_copy(update={"usage": answer.usage + second.usage})

    def _is_done(self, worker: Worker, answer: Message) -> bool:
        if answer.reason or (answer.statement and answer.statement.kind == "blocked"):
            return False
        return not escalation.asks_to_escalate(worker.launch, self._store.reply(answer.id) or "")

    async def _stop(self, request: RequestContext, worker: Worker, reason: str) -> Worker:
        """Stop a worker, and pass its warnings on. The result reports its end, so no mail about that is left."""
        self._records.workers.begin_stop(worker, State.STOPPED, Reason(code=ErrorCode.STOPPED, message=reason))
        worker = await self._unreachable.until_ended(request, worker)
        dismiss_outcome(self._store, request)
        self._access.dismiss(request, worker.id, "notice")
        worker = worker.model_copy(update={"warnings": [*worker.warnings, *self._unanswered_questions(worker)]})
        for warning in worker.warnings:  # The client drops those that it has shown.
            request.warn(warning)
        return worker

    def _unanswered_questions(self, worker: Worker) -> list[str]:
        """Return a warning for each question that a worker asked during its task, and got no answer to."""
        task = self._store.message(worker.spawn_id)
        questions = task.questions if task else []
        texts = [question.text for question in questions if not self._store.mail.answer_to(question.id)]
        return [
            f"{worker.id} got no answer to its question, so its reply may be a guess: {text[:_QUOTED_QUESTION_CHARS]}"
            for text in dict.fromkeys(texts)
        ]

    async def _report_unlanded_work(self, request: RequestContext, worker: Worker) -> None:
        workspace = self._store.workspace_of(worker) if worker.launch.writes else None
        if workspace is None:
            return
        try:
            snapshot = await snapshots.snapshot(self._core, workspace.id, request.env)
        except FleetError as error:
            request.warn(f"cannot tell what work {worker.id} left in {worker.launch.cwd}: {error.message}")
            return
        if unlanded := ", ".join(snapshot.workspace.unlanded_work):
            next_steps = f"read the work with `agent_fleet diff {worker.id}`, then run `agent_fleet land {worker.id}`"
            request.inform(f"its workspace has {unlanded}: {next_steps}")

    async def _explained_result(self, request: RequestContext, worker: Worker, outcome: _Outcome) -> RunCommandResult:
        """Do as `_result` does. The error of a check that failed on a hidden path also names the flag for that path."""
        try:
            return self._result(worker, outcome)
        except FleetError as error:
            if error.code == ErrorCode.CHECK_FAILED:
                await hidden_paths.add_to_hint(self._core, request.principal, worker, error)
            raise

    def _result(self, worker: Worker, outcome: _Outcome) -> RunCommandResult:
        """Return one worker's result, or raise an error that carries it if the task or the check has failed."""
        answer = outcome.answer
        result = RunCommandResult(
            worker=worker_view(self._store, worker),
            message=message_view(answer),
            reply=self._store.reply(answer.id),
            usage=usage_view(answer.usage),
        )
        check_answered(answer, result)
        result.resumed = worker.resumed
        result.warnings = worker.warnings
        if outcome.check:
            self._add_check(result, outcome.check)
        return result

    def _add_check(self, result: RunCommandResult, check: Message) -> None:
        if check.reason:
            raise failure("the check did not finish", check.reason, result)
        output = self._store.reply(check.id) or ""
        result.check = RunCommandCheckView(command=self._store.body(check.id), exit_code=check.exit_code, output=output)
        if check.exit_code:
            problem = f"the check failed with exit status {check.exit_code}\n{output}".rstrip()
            hint = f"have it try again: agent_fleet run --id {check.worker} 'the check still fails'"
            raise FleetError(ErrorCode.CHECK_FAILED, problem, hint, **result.to_json())


def _budget_left(worker: Worker) -> Budget:
    """Return what a worker has left of the budget that its flags set. Refuse to escalate if that is used up."""
    budget = resuming.earlier_choices(worker).budget
    left = budgets.left_of(budget, worker)
    for name, amount in left.items():
        if amount <= 0:
            flag = f"--max-{name} {getattr(budget, name)}"
            problem = f"{worker.id} asks to escalate, but the run has used up its budget of {flag}"
            hint = "run the task again with a larger budget, or with a higher --tier"
            raise FleetError(ErrorCode.BUDGET, problem, hint)
    return Budget.model_validate(left)
