"""A pipeline, as a job. Each turn of a stage is a step, so running this again repeats none that has finished."""

from __future__ import annotations

import asyncio
import functools
import sqlite3
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import replace

from fleet.errors import ErrorCode, FleetError
from fleet.jobs import worker_turn
from fleet.jobs.budget import JobBudget
from fleet.jobs.engine import JobContext, Pause, as_fleet_error, stable_id
from fleet.launch import escalation
from fleet.model.message import Statement
from fleet.model.reason import Reason
from fleet.model.states import State
from fleet.model.usage import Usage
from fleet.model.worker import Worker
from fleet.teams import board, completion, pipeline_request
from fleet.teams import evidence as teams_evidence
from fleet.teams.pipeline_request import PipelineParams
from fleet.teams.pipelines import Stage
from fleet.wire import Json
from fleet.workspaces import create, landing, release, restore, sandboxed

_HANDED_CHARS = 80_000
_ARCHIVER = "archiver"
_VERDICT = (
    "This stage is a check. Before you end your turn, call the tool pipeline_verdict with `pass` or `fail` (in a "
    "shell: agent_fleet pipeline verdict pass). Words in your reply don't count, and without that call it has failed."
)


async def carry_out(context: JobContext) -> Json:
    """Run a pipeline, and close or fail the task that it is for."""
    records, job_id, task_id = context.core.records, context.job.id, context.job.params["board_task"]
    try:
        result = await _Pipeline(context).carry_out()
    except (Pause, sqlite3.Error):  # The job goes on after these.
        raise
    except Exception as error:
        failure = as_fleet_error(error)
        failure.hint = failure.hint or f"see `agent_fleet pipeline status {job_id}`, and `pipeline resume {job_id}`"
        if task := board.held_by_job(context.store, task_id, job_id):
            board.fail(records, task, job_id, Reason.of(failure))
        raise failure from None
    if task := board.held_by_job(context.store, task_id, job_id):
        board.close(records, task, job_id, result["summary"])
    return result


class _Pipeline:
    def __init__(self, context: JobContext) -> None:
        self.context, self.core, self.store = context, context.core, context.store
        self.order = PipelineParams.model_validate(context.job.params)
        self.cwd, self.flags = self.order.cwd, set(self.order.flags)
        # What the stages have come to, in order, and how much of that each worker has been told.
        self.results: list[Json] = []
        self.told: dict[str, int] = {}
        self.turns: Counter[str] = Counter()
        # By stage: the worker that took over from its own, one tier up.
        self.successors: dict[str, str] = {}
        self.writer: str | None = None
        self.approved_tree: str | None = None

    async def carry_out(self) -> Json:
        order, landed, evidence = self.order, None, None
        if order.worktree:
            made = await self.context.step("workspace", self._make_workspace)
            self.cwd, order.workspace = made["cwd"], made["id"]
            # Before a resume, its work may have been landed by hand.
            row = self.store.workspaces.get(made["id"])
            for warning in await restore.restore_if_released(self.core, row, self.context.env):
                self.context.warn(warning)
        await self._in_turn(order.pipeline.stages, in_loop=False)
        if order.workspace and self.writer:
            landed = await self.context.step("land", self._land)
            evidence = landed["summary"]
        else:
            if order.check:  # There is no landing to run it.
                await self._stage(Stage(run=order.check).model_copy(update={"name": "--check"}), in_loop=False)
            if order.board_task:
                evidence = self._require_no_change(self._report())
            if order.workspace:
                release.release_after(self.core, self.context.job.id, order.workspace, self.context.env)
        summary = f"{order.handle} has passed" + (f": {evidence}" if evidence else "")
        reply = next((each["text"] for each in self.results[::-1] if each["worker"]), "")
        return {"summary": summary, "reply": reply, "landing": landed}

    async def _in_turn(self, stages: list[Stage], *, in_loop: bool) -> bool:
        """In a loop, a failed check ends the round. Elsewhere it ends the run."""
        for stage in stages:
            if not await self._stage(stage, in_loop=in_loop):
                return False
        return True

    async def _stage(self, stage: Stage, *, in_loop: bool) -> bool:
        if stage.when and not self.flags & set(stage.when):
            return True
        self.turns[stage.name] += 1
        key = f"stage {stage.name}" + f" {self.turns[stage.name]}" * (self.turns[stage.name] > 1)
        if stage.parallel:
            # A branch that fails lets the others finish, so that a resume need not repeat them.
            ends = await asyncio.gather(
                *(self._stage(s, in_loop=in_loop) for s in stage.parallel), return_exceptions=True
            )
            pauses = [end for end in ends if isinstance(end, Pause)]
            if error := next((end for end in ends if isinstance(end, BaseException) and end not in pauses), None):
                raise error
            if pauses:
                raise Pause("\n".join(map(str, pauses)), [each for pause in pauses for each in pause.questions])
            return all(ends)
        if stage.approval:
            return await self._approval(stage)
        if stage.loop:
            rounds = stage.loop * (1 + self.order.extensions.get(key, 0))
            for _ in range(rounds):
                if passed := await self._in_turn(stage.stages, in_loop=True):
                    break
            failure = {"loop": key}
        else:
            do = self._ask if stage.role else self._command if stage.run else self._prove
            result = await self.context.step(key, functools.partial(self._within_budget, functools.partial(do, stage)))
            passed, failure, rounds = self._take(stage, result | {"step": key}), {"step": key}, 1
        self.flags = self.flags - {f"{stage.name}.passed", f"{stage.name}.failed"}
        self.flags |= {f"{stage.name}.{'passed' if passed else 'failed'}"}
        if passed or stage.optional or in_loop:
            return passed or stage.optional
        last = next(each for each in self.results[::-1] if each["passed"] is False)
        when = f", in the last of {rounds} rounds" * (rounds > 1)
        message = f"the stage {last['stage']} failed{when}:\n{last['text'][-2000:]}"
        raise FleetError(ErrorCode.STAGE_FAILED, message, "", **failure)

    def _take(self, stage: Stage, result: Json) -> bool:
        self.results.append(result)
        self.flags |= set(result["flags"])
        if worker_id := result["worker"]:
            self.told[worker_id], self.successors[stage.name] = result["told"], worker_id
            self.writer = worker_id if result["writes"] and self.writer in (None, result["first"]) else self.writer
        return result["passed"] is not False

    async def _within_budget(self, do: Callable[[str], Awaitable[Json]], token: str) -> Json:
        blank: Json = {"worker": None, "passed": None, "flags": [], "usage": Usage().model_dump()}
        async with JobBudget(self.core.records, self.context.job).time_limit():
            return blank | await do(token)

    async def _ask(self, stage: Stage, token: str) -> Json:
        order = self.order
        await self._check_has_change_to_describe(stage)
        first = worker_id = self.successors.get(stage.name) or f"{order.handle}-{stage.name}"
        options = pipeline_request.to_spawn_options(order, stage, self.cwd, self.context.job.id)
        told, taken = len(self.results), list[worker_turn.Turn]()

        async def turn(text: str) -> worker_turn.Turn:
            own = stable_id(token, len(taken))
            taken.append(await worker_turn.take_turn(self.context, own, worker_id, options, text, keep=True))
            return taken[-1]

        work = await turn(self._prompt(stage, self.told.get(worker_id)))
        while up := escalation.retry(
            self._worker(worker_id), self._prompt(stage, None), work.reply, self.core.config_cache.config
        ):
            for warning in up.warnings:
                self.context.warn(warning)
            options = replace(options, harness=self._worker(worker_id).launch.harness, tier=up.tier, model=up.model)
            await self._stop(worker_id)
            worker_id = up.worker_id
            work = await turn(up.task)
        if stage.checks and not work.verdict and not self._worker(worker_id).launch.one_shot:
            await turn(f"You gave no verdict. {_VERDICT}")
        if not stage.stays:
            await self._stop(worker_id)
        verdict, launch = taken[-1].verdict, self._worker(worker_id).launch
        notes = verdict.notes if verdict else "It gave no verdict, which counts as a failure." * bool(stage.checks)
        cut = f"[The reply is cut here. For all of it: agent_fleet logs {worker_id}]"
        parts = [work.reply[:_HANDED_CHARS], cut if len(work.reply) > _HANDED_CHARS else "", notes]
        return {
            "stage": stage.name,
            "worker": worker_id,
            "first": first,
            "writes": launch.writes,
            "told": told + 1,
            "text": "\n\n".join(filter(None, parts)),
            "statement": work.statement and work.statement.model_dump(),
            "passed": bool(verdict and verdict.passed) if stage.checks else None,
            "flags": [flag for each in taken if each.verdict for flag in each.verdict.flags],
            "usage": sum((each.usage for each in taken), Usage()).model_dump(),
            **launch.model_dump(include={"harness", "model", "tier"}),
        }

    def _prompt(self, stage: Stage, told: int | None) -> str:
        """A worker that has had a turn gets only what is new. Of each stage, only its latest result."""
        latest = {each["stage"]: each for each in self.results[told or 0 :]}
        verdicts = {True: ", which passed", False: ", which failed", None: ""}
        handed = [
            f"## From the stage {name}{verdicts[each['passed']]}\n\n{each['text']}" for name, each in latest.items()
        ]
        own = [stage.prompt.strip(), _VERDICT * bool(stage.checks)]
        if stage.checks and (flags := self.order.pipeline.flags):
            own.append(f"To ask for more stages, add any of these flags to the verdict: {', '.join(flags)}.")
        if told is not None:
            return "\n\n".join(
                filter(None, [*handed, "## Your stage comes round again. Go on with the same task", *own])
            )
        heading = f"You are the stage {stage.name} of the pipeline {self.order.pipeline.name}."
        return "\n\n".join(filter(None, [heading, *own, *handed, "## The task", self.order.task]))

    async def _command(self, stage: Stage, _: str) -> Json:
        async with sandboxed.sandbox(
            self.core, self.cwd, self.store.worker(self.writer or ""), self.context.env
        ) as box:
            done = await sandboxed.check(box, stage.run or "", stage.timeout_secs)
        text = f"`{done.command}` exited with status {done.exit_code}.\n{done.output}".strip()
        return {"stage": stage.name, "text": text, "passed": done.exit_code == 0 if stage.checks else None}

    async def _prove(self, stage: Stage, token: str) -> Json:
        if not self.writer or not self.order.workspace:
            raise FleetError(ErrorCode.BAD_PIPELINE, "a proof needs a stage before it that writes", "add one")
        evidence, text = await teams_evidence.gather(self.context, token, self._worker(self.writer), self.order)
        return {"stage": stage.name, "text": text, "evidence": evidence}

    async def _approval(self, stage: Stage) -> bool:
        for _ in range(self.order.renewals):
            await self._in_turn(stage.stages, in_loop=True)
        if (proof := teams_evidence.latest(self.store, self.context.job.id, self.order)) is None:
            loops = [f"stage {each.name}" for each in self.order.pipeline.walk() if each.loop]
            raise FleetError(
                ErrorCode.BUDGET, "its rounds have ended with no proof handed in", "", loop=next(iter(loops), "")
            )
        if not self.order.decision:
            raise Pause(f"proof {proof['revision']} awaits your decision: agent_fleet boss proof {self.order.handle}")
        self.approved_tree = proof["tree"]
        await asyncio.gather(
            *(self._stop(each.id) for each in self.store.live_workers() if each.launch.job == self.context.job.id)
        )
        return True

    async def _make_workspace(self, token: str) -> Json:
        order, stages = self.order, [stage for stage in self.order.pipeline.walk() if stage.role]
        plans = {stage.name: pipeline_request.plan_stage(self.core, order, stage, self.context.env) for stage in stages}
        if not plans:
            raise FleetError(
                ErrorCode.BAD_PIPELINE, "a private workspace needs a stage with a role", "leave --worktree out"
            )
        owner = next((name for name in plans if plans[name].launch.writes), stages[0].name)
        self.store.jobs.update(self.context.job.id, params={**self.context.job.params, "workspace": token})
        cwd, warnings = await create.make_for(
            self.core,
            workspace_id=token,
            owner=f"{order.handle}-{owner}",
            planned=plans[owner],
            base=order.start or order.base,
            env=self.context.env,
        )
        for warning in warnings:
            self.context.warn(warning)
        return {"id": token, "cwd": cwd}

    async def _land(self, token: str) -> Json:
        """Land the work, and return the landing's result. Fail unless that shows the task to be done."""
        order, report = self.order, self._report()
        await self._check_is_unchanged_if_said(report)
        last_writer = next(each for each in self.results[::-1] if each.get("writes"))
        statement = last_writer.get("statement") or {}
        body = statement["summary"] if statement.get("kind") == "done" else ""
        wanted = landing.LandingParams(
            worker=self.writer or "",
            workspace=order.workspace,
            mode=order.mode or "",
            summary=f"{order.task.strip().splitlines()[0][:72]}\n\n{(body or last_writer['text'])[:2000]}",
            check=order.check,
            completes=True,
            task=order.board_task,
            tree=self.approved_tree,
        )
        job = landing.start(
            self.context.engine,
            token,
            wanted,
            caller=self.context.caller,
            env=self.context.env,
            parent=self.context.job.id,
        )
        job = await self.context.engine.until_at_rest(job.id)
        if job.questions:
            raise Pause(job.result["summary"], job.questions)
        for warning in [*job.warnings, *job.result.get("warnings", [])]:
            self.context.warn(warning)
        if reason := job.reason:
            kept = (
                f"its work is kept: see `agent_fleet diff {self.writer}`, and `pipeline resume {self.context.job.id}`"
            )
            by_hand = order.board_task and f"if you land it by hand, then: agent_fleet task close {order.board_task}"
            hint = "\n".join(filter(None, [reason.hint, kept, by_hand]))
            # A resume must ask a blocked worker again, or it would land what that worker left unfinished.
            steps = report.steps if reason.code == ErrorCode.BLOCKED else []
            raise FleetError(reason.code, f"the landing failed: {reason.message}", hint, steps=steps)
        if job.result["outcome"] == "kept":
            has_changes = completion.has_changes(self.store.workspaces[order.workspace or ""])
        else:  # The outcome `nothing` has a commit if the target had all of the work already.
            has_changes = job.result["outcome"] != "nothing" or job.result["commit"] is not None
        if not has_changes and not order.decision:
            return job.result | {"summary": self._require_no_change(self._report(after_landing=True))}
        if order.board_task and job.result["outcome"] == "kept":
            raise completion.not_landed(report, order.board_task)
        return job.result

    def _report(self, *, after_landing: bool = False) -> completion.Report:
        """Return the last words of the worker that answers for the task: the first that writes, or else the last."""
        results = [each for each in self.results if each["worker"]]
        own = [each for each in results if each["worker"] == self.writer]
        if not results:
            raise FleetError(ErrorCode.NOT_DONE, "no worker has run, because no stage's condition was met", "")
        result = (own or results)[-1]
        worker = self._worker(result["worker"])
        statement = Statement.model_validate(result["statement"]) if result.get("statement") else None
        if after_landing and (latest := self.store.last_message(worker.spawn_id)):  # The work may have gone back.
            statement = latest.statement or statement
        # A resume must repeat the later stages too, since they have seen none of the new work.
        steps = [each["step"] for each in self.results[self.results.index(result) :]]
        return completion.Report(worker=worker, reply=result["text"], statement=statement, steps=steps)

    def _require_no_change(self, report: completion.Report) -> str:
        """Return the evidence that no change was needed, or fail."""
        if not (report.statement and report.statement.kind == "no_change"):
            raise completion.changed_nothing(report, self.context.job.id, self.order.board_task)
        return f"{report.worker.id} says that no change was needed: {report.statement.summary}"

    async def _check_is_unchanged_if_said(self, report: completion.Report) -> None:
        """Refuse to land changes that no worker stands for, because each said that none was needed."""
        statements = [each.get("statement") or {} for each in self.results if each.get("writes")]
        if all(statement.get("kind") == "no_change" for statement in statements) and not self.order.decision:
            seen = await sandboxed.snapshot(self.core, self.order.workspace or "", self.context.env)
            if completion.has_changes(seen.workspace):
                raise completion.changed_after_all(report, self.context.job.id)

    async def _check_has_change_to_describe(self, stage: Stage) -> None:
        """Fail before an archiver if the task is not done. Its note about the failure would land as the work."""
        order = self.order
        if stage.role != _ARCHIVER or not (order.workspace and self.writer):
            return
        if self._worker(self.writer).launch.role != _ARCHIVER:
            seen = await sandboxed.snapshot(self.core, order.workspace, self.context.env)
            if not (completion.has_changes(seen.workspace) or seen.workspace.landed_trees):
                self._require_no_change(self._report())

    def _worker(self, worker_id: str) -> Worker:
        return self.core.records.workers.find(worker_id)

    async def _stop(self, worker_id: str) -> None:
        records = self.core.records
        records.workers.begin_stop(
            self._worker(worker_id), State.STOPPED, Reason(code=ErrorCode.STOPPED, message="its stage ended")
        )
        await records.workers.until_ended(self._worker(worker_id))
