"""Runs a pipeline as a job. Each turn of a stage is a step, so a job that runs again repeats no finished turn."""

from __future__ import annotations

import asyncio
import functools
import sqlite3
from collections import Counter
from dataclasses import replace

from fleet.credentials.saved_environments import synced_environment
from fleet.errors import ErrorCode, FleetError
from fleet.jobs import worker_turn
from fleet.jobs.budget import JobBudget
from fleet.jobs.engine import JobContext, Pause, as_fleet_error, raise_failure_or_pause, stable_id
from fleet.launch import escalation
from fleet.model.job import Job, Step
from fleet.model.reason import Reason
from fleet.model.states import State
from fleet.model.team import Task
from fleet.model.usage import Usage
from fleet.model.worker import Worker
from fleet.teams import best_of, board, completion, drain_limits, evidence, planning, retrying, stage_prompts
from fleet.teams.job_params import PipelineParams
from fleet.teams.pipelines import Stage
from fleet.teams.stage_result import StageResult
from fleet.wire import Json
from fleet.workspaces import create, landing, project_settings, release, restore, sandboxed, snapshots

# The most characters of a reply that later stages are given.
_REPLY_CHARS = 80_000
_ARCHIVER = "archiver"


async def carry_out(context: JobContext) -> Json:
    """Run a pipeline, and close or fail the task that it is for."""
    records = context.core.records
    job_id = context.job.id
    params = PipelineParams.of(context.job)
    if params.best_of:
        return await best_of.carry_out(context)
    try:
        result = await _Pipeline(context, params).carry_out()
    except (Pause, sqlite3.Error):  # The job goes on after these.
        raise
    except Exception as error:
        failure = as_fleet_error(error)
        if failure.code == ErrorCode.BUDGET:
            # The gateway may have counted calls of other tasks that are not stored yet.
            await context.core.accounting.catch_up()
        again = completion.retry_command(job_id, params.board_task)
        failure.hint = failure.hint or f"see `agent_fleet pipeline status {job_id}`; to try again: {again}"
        if task := board.held_by_job(context.store, params.board_task, job_id):
            _record_failure(context, task, failure)
        raise failure from None
    if task := board.held_by_job(context.store, params.board_task, job_id):
        warnings = result["landing"]["warnings"] if result["landing"] else []
        note = "\n".join([result["summary"], *(f"warning: {warning}" for warning in warnings)])
        board.close(records, task, by=job_id, note=note)
    return result


def _record_failure(context: JobContext, task: Task, failure: FleetError) -> None:
    """Fail a run's task. If only its drain's budget has run out, leave the task ready instead."""
    records = context.core.records
    job = context.store.jobs[context.job.id]
    drain = context.store.jobs.get(job.parent or "")
    retrying.clear_worker_budgets(records, job)  # A landing by hand may resume them, and is not part of this run.
    if failure.code == ErrorCode.BUDGET:
        if drain and (limit := drain_limits.spending_limit(context.core, drain)):
            board.put_back(records, task, by=job.id, limit=limit)
            return
        if flag := retrying.used_up_flag(context.store, job, task):
            failure.hint = (
                f"give the task a larger budget: agent_fleet task update {task.id} {flag}\n"
                f"then go on with its work: agent_fleet task retry {task.id}"
            )
    board.fail(records, task, by=job.id, reason=Reason.of(failure))


class _Pipeline:
    """Runs the stages of one pipeline run. A new daemon rebuilds this object's state from the stored steps."""

    def __init__(self, context: JobContext, params: PipelineParams) -> None:
        self.context = context
        self.core = context.core
        self.store = context.store
        self.job_id = context.job.id
        self.params = params
        self.cwd = params.cwd
        # The conditions that hold now, which a stage's `when` is compared with.
        self.flags = set(params.flags)
        self.results: list[StageResult] = []
        # How many of the results each worker has been told, by the worker's id.
        self.told: dict[str, int] = {}
        # How often each stage has been started, by the stage's name.
        self.turns: Counter[str] = Counter()
        # The latest worker of each stage, which is of a higher tier after an escalation.
        self.stage_workers: dict[str, str] = {}
        # The first worker that can write, or the worker that took over from it. Its work is what lands.
        self.writer: str | None = None
        self.approved_tree: str | None = None

    async def carry_out(self) -> Json:
        """Run the stages, land the work if there is a workspace, and return the job's result."""
        params = self.params
        if params.worktree:
            await self._enter_workspace()
        await self._run_in_turn(params.pipeline.stages, in_loop=False)
        landed = None
        if params.workspace and self.writer:
            landed = await self.context.step("land", self._land)
            why_done = landed["summary"]
        else:
            why_done = await self._finish_without_landing()
        summary = f"{params.handle} has passed: {why_done}" if why_done else f"{params.handle} has passed"
        reply = next((each.text for each in reversed(self.results) if each.worker), "")
        return {"summary": summary, "reply": reply, "landing": landed}

    async def _enter_workspace(self) -> None:
        made = await self.context.step("workspace", self._make_workspace)
        self.cwd = made["cwd"]
        self.params.workspace = made["id"]
        # Before a resume, its work may have been landed by hand.
        workspace = self.store.workspaces.get(made["id"])
        for warning in await restore.restore_if_released(self.core, workspace, self.context.env):
            self.context.warn(warning)

    async def _make_workspace(self, attempt_id: str) -> Json:
        """Make the run's private workspace. Its owner is the first stage that can write, or else the first stage."""
        params = self.params
        stages = [stage for stage in params.pipeline.walk() if stage.role]
        if not stages:
            problem = "a private workspace needs a stage with a role"
            raise FleetError(ErrorCode.BAD_PIPELINE, problem, "leave --worktree out")
        plans = {
            stage.name: await planning.plan_stage(self.core, params, stage, env=self.context.env) for stage in stages
        }
        owner = next((name for name in plans if plans[name].launch.writes), stages[0].name)
        params.workspace = attempt_id
        self.store.jobs.update(self.job_id, params=params.model_dump())
        cwd, warnings = await create.make_for(
            self.core,
            workspace_id=attempt_id,
            owner=f"{params.handle}-{owner}",
            planned=plans[owner],
            base=params.start or params.base,
            env=self.context.env,
        )
        for warning in warnings:
            self.context.warn(warning)
        return {"id": attempt_id, "cwd": cwd}

    async def _run_in_turn(self, stages: list[Stage], *, in_loop: bool) -> bool:
        """Run stages one after another, and return whether all of them passed."""
        for stage in stages:
            if not await self._run_stage(stage, in_loop=in_loop):
                return False
        return True

    async def _run_stage(self, stage: Stage, *, in_loop: bool) -> bool:
        """Run a stage of any kind, and return whether the next may follow.

        In a loop, a failed check ends the round. Elsewhere it raises the error that ends the run.
        """
        if stage.when and not self.flags & set(stage.when):
            return True
        self.turns[stage.name] += 1
        turn = self.turns[stage.name]
        key = f"stage {stage.name} {turn}" if turn > 1 else f"stage {stage.name}"
        if stage.parallel:
            return await self._run_in_parallel(stage.parallel, in_loop=in_loop)
        if stage.approval:
            await self._wait_for_approval(stage)
            return True
        rounds = 1
        if stage.loop:
            rounds = stage.loop * (1 + self.params.extensions.get(key, 0))
            passed = await self._run_loop(stage.stages, rounds)
        else:
            stored = await self.context.step(key, functools.partial(self._run_step, stage))
            result = StageResult.model_validate({**stored, "step": key})
            self._add_result(stage, result)
            passed = result.passed is not False
        self.flags -= {f"{stage.name}.passed", f"{stage.name}.failed"}
        self.flags.add(f"{stage.name}.passed" if passed else f"{stage.name}.failed")
        if passed or stage.optional or in_loop:
            return passed or stage.optional
        last = next(each for each in reversed(self.results) if each.passed is False)
        when = f", in the last of {rounds} rounds" if rounds > 1 else ""
        problem = f"the stage {last.stage} failed{when}:\n{last.text[-2000:]}"
        # This tells `pipeline resume` what to repeat.
        to_repeat = {"loop": key} if stage.loop else {"step": key}
        raise FleetError(ErrorCode.STAGE_FAILED, problem, "", **to_repeat)

    async def _run_loop(self, stages: list[Stage], rounds: int) -> bool:
        """Repeat stages until all of them pass in one round, and return whether that happened."""
        for _ in range(rounds):
            if await self._run_in_turn(stages, in_loop=True):
                return True
        return False

    async def _run_in_parallel(self, branches: list[Stage], *, in_loop: bool) -> bool:
        """Run stages at once. A branch that fails lets the others finish, so that a resume need not repeat them."""
        running = (self._run_stage(branch, in_loop=in_loop) for branch in branches)
        outcomes = await asyncio.gather(*running, return_exceptions=True)
        raise_failure_or_pause(outcomes)
        return all(outcomes)

    def _add_result(self, stage: Stage, result: StageResult) -> None:
        self.results.append(result)
        self.flags |= set(result.flags)
        if result.worker:
            self.told[result.worker] = result.told
            self.stage_workers[stage.name] = result.worker
            if result.writes and self.writer in (None, result.first):
                self.writer = result.worker

    async def _run_step(self, stage: Stage, attempt_id: str) -> Json:
        """Run a worker's turn, a command or a proof within the run's budget of time, and return what to store."""
        async with JobBudget(self.core.records, self.context.job).time_limit():
            if stage.role:
                result = await self._run_role(stage, attempt_id)
            elif stage.run:
                result = await self._run_command(stage)
            else:
                result = await self._make_proof(stage, attempt_id)
        return result.to_stored()

    async def _run_role(self, stage: Stage, attempt_id: str) -> StageResult:
        """Give a stage's worker its turn. Follow its escalations, and remind it once of a missing verdict."""
        await self._check_has_change_to_describe(stage)
        first_worker = self.stage_workers.get(stage.name) or f"{self.params.handle}-{stage.name}"
        worker_id = first_worker
        options = planning.spawn_options(self.params, stage, cwd=self.cwd, job=self.job_id)
        earlier_results = len(self.results)
        turns: list[worker_turn.Turn] = []

        async def take_turn(text: str) -> worker_turn.Turn:
            turn_id = stable_id(attempt_id, len(turns))
            turns.append(await worker_turn.take_turn(self.context, turn_id, worker_id, options, text, keep=True))
            return turns[-1]

        work = await take_turn(self._prompt(stage, worker_id))
        while True:
            worker = self._worker(worker_id)
            whole_task = self._first_prompt(stage)
            higher = escalation.retry(worker, whole_task, work.reply, self.core.config_cache.config)
            if not higher:
                break
            for warning in higher.warnings:
                self.context.warn(warning)
            options = replace(options, harness=worker.launch.harness, tier=higher.tier, model=higher.model)
            await self._stop(worker_id)
            worker_id = higher.worker_id
            work = await take_turn(higher.task)
        if stage.checks and not work.verdict and not worker.launch.one_shot:
            await take_turn(stage_prompts.VERDICT_REMINDER)
        if not stage.stays:
            await self._stop(worker_id)

        verdict = turns[-1].verdict
        launch = self._worker(worker_id).launch
        paragraphs = [work.reply[:_REPLY_CHARS]]
        if len(work.reply) > _REPLY_CHARS:
            paragraphs.append(f"[The reply is cut here. For all of it: agent_fleet logs {worker_id}]")
        if verdict:
            paragraphs.append(verdict.notes)
        elif stage.checks:
            paragraphs.append("It gave no verdict, which counts as a failure.")
        return StageResult(
            stage=stage.name,
            worker=worker_id,
            first=first_worker,
            writes=launch.writes,
            told=earlier_results + 1,
            text="\n\n".join(filter(None, paragraphs)),
            statement=work.statement,
            passed=bool(verdict and verdict.passed) if stage.checks else None,
            flags=[flag for turn in turns if turn.verdict for flag in turn.verdict.flags],
            usage=sum((turn.usage for turn in turns), Usage()),
            harness=launch.harness,
            model=launch.model,
            tier=launch.tier,
        )

    def _prompt(self, stage: Stage, worker_id: str) -> str:
        if worker_id in self.told:
            params = self.params.model_copy(update={"retry": None}) if self._knows_of_retry(worker_id) else self.params
            material = stage_prompts.material(self.store, params.board_task)
            return stage_prompts.later_turn(params, stage, self.results[self.told[worker_id] :], material=material)
        return self._first_prompt(stage)

    def _knows_of_retry(self, worker_id: str) -> bool:
        """Return whether a worker has finished a turn since the run was last retried."""
        retry = self.params.retry
        steps = (
            self.store.steps[Step.id_for(self.job_id, each.step)] for each in self.results if each.worker == worker_id
        )
        return retry is not None and any(step.started_at >= retry.at for step in steps)

    def _first_prompt(self, stage: Stage) -> str:
        material = stage_prompts.material(self.store, self.params.board_task)
        return stage_prompts.first_turn(self.params, stage, self.results, material=material)

    async def _run_command(self, stage: Stage) -> StageResult:
        """Run a stage's shell command in a sandbox that has the writer's rights."""
        writer = self.store.worker(self.writer or "")
        async with sandboxed.sandbox(self.core, self.cwd, writer, self.context.env) as sandbox:
            done = await sandboxed.check(sandbox, stage.run or "", stage.timeout_secs)
        text = f"`{done.command}` exited with status {done.exit_code}.\n{done.output}".strip()
        return StageResult(stage=stage.name, text=text, passed=done.exit_code == 0 if stage.checks else None)

    async def _make_proof(self, stage: Stage, attempt_id: str) -> StageResult:
        if not self.writer or not self.params.workspace:
            raise FleetError(
                ErrorCode.BAD_PIPELINE, "a proof needs a stage before it that writes", "add one before the proof"
            )
        writer = self._worker(self.writer)
        return await evidence.gather(self.context, attempt_id, stage=stage.name, writer=writer, params=self.params)

    async def _wait_for_approval(self, stage: Stage) -> None:
        """Make each new proof that was asked for, and pause the job until the latest is approved."""
        for _ in range(self.params.renewals):
            await self._run_in_turn(stage.stages, in_loop=True)
        proof = evidence.latest_proof(self.store, self.job_id, self.params)
        if proof is None:
            loop = next((f"stage {each.name}" for each in self.params.pipeline.walk() if each.loop), "")
            raise FleetError(ErrorCode.BUDGET, "its rounds have ended with no proof handed in", "", loop=loop)
        if not self.params.decision:
            raise Pause(f"proof {proof.revision} awaits your decision: agent_fleet boss proof {self.params.handle}")
        self.approved_tree = proof.tree
        team = [worker for worker in self.store.live_workers() if worker.launch.job == self.job_id]
        await asyncio.gather(*(self._stop(worker.id) for worker in team))

    async def _finish_without_landing(self) -> str | None:
        """End a run that has nothing to land. If it is for a task, return the evidence that the task is done."""
        params = self.params
        if params.check:  # There is no landing to run it.
            await self._run_stage(Stage(run=params.check).model_copy(update={"name": "--check"}), in_loop=False)
        why_done = self._require_no_change(self._report()) if params.board_task else None
        if params.workspace:
            release.release_after(self.core, self.job_id, params.workspace, self.context.env)
        return why_done

    async def _land(self, attempt_id: str) -> Json:
        """Land the work, and return the landing's result. Fail unless that shows the task to be done."""
        params = self.params
        report = self._report()
        await self._check_is_unchanged_if_said(report)
        job = await self._run_landing(attempt_id)
        if job.reason:
            raise self._landing_failure(job.reason, report)
        outcome = job.result["outcome"]
        if outcome == "kept":
            has_changes = completion.has_changes(self.store.workspaces[params.workspace or ""])
        else:  # The outcome `nothing` has a commit if the target had all of the work already.
            has_changes = outcome != "nothing" or job.result["commit"] is not None
        if not has_changes and not params.decision:
            return job.result | {"summary": self._require_no_change(self._report(after_landing=True))}
        if params.board_task and outcome == "kept":
            raise completion.not_landed(report, params.board_task)
        return job.result

    async def _run_landing(self, attempt_id: str) -> Job:
        """Run the landing as a job of its own, pass on its warnings, and return that job once it has ended."""
        context = self.context
        params = self.params
        wanted = landing.LandingParams(
            worker=self.writer or "",
            workspace=params.workspace,
            mode=params.mode or "",
            strategy=params.strategy or "",
            branch=params.branch,
            draft=params.draft,
            follow=params.follow,
            summary=self._summary(),
            check=params.check,
            completes=True,
            task=params.board_task,
            tree=self.approved_tree,
        )
        project = await project_settings.load_for_landing(self.core, self._worker(wanted.worker), context.env)
        async with synced_environment(context.core.paths, context.env) as env:
            job = landing.start(
                context.engine, attempt_id, wanted, project=project, caller=context.caller, env=env, parent=self.job_id
            )
        job = await context.engine.until_at_rest(job.id)
        if job.questions:
            raise Pause(job.result["summary"], job.questions)
        for warning in job.warnings:
            context.warn(warning)
        # A drain shows the warnings of all its tasks together, and these are about one task's work.
        for warning in job.result.get("warnings", []):
            context.warn(f"task {params.board_task}: {warning}" if params.board_task else warning)
        return job

    def _summary(self) -> str | None:
        """Return the last summary that the first writer gave through `complete`, or else any other writer's."""
        writers = sorted((each for each in self.results if each.writes), key=lambda each: each.worker == self.writer)
        statements = (each.statement for each in reversed(writers) if each.statement)
        return next((each.summary for each in statements if each.kind == "done" and each.summary.strip()), None)

    def _landing_failure(self, reason: Reason, report: completion.Report) -> FleetError:
        hints = [reason.hint] if reason.hint else []
        hints.append(f"its work is kept: see `agent_fleet diff {self.writer}`")
        hints.append(f"to try again: {completion.retry_command(self.job_id, self.params.board_task)}")
        if self.params.board_task:
            hints.append(f"or land it by hand, which closes the task: agent_fleet land {self.writer}")
        # A resume must ask a blocked worker again, or it would land what that worker left unfinished.
        steps = report.steps if reason.code == ErrorCode.BLOCKED else []
        return FleetError(reason.code, f"the landing failed: {reason.message}", "\n".join(hints), steps=steps)

    def _report(self, *, after_landing: bool = False) -> completion.Report:
        """Return the final report of the run's first writing worker, or of its last worker if none can write."""
        of_workers = [each for each in self.results if each.worker]
        if not of_workers:
            raise FleetError(ErrorCode.NOT_DONE, "no worker has run, because no stage's condition was met", "")
        of_writer = [each for each in of_workers if each.worker == self.writer]
        result = (of_writer or of_workers)[-1]
        worker = self._worker(result.worker or "")
        statement = result.statement
        latest = self.store.last_message(worker.spawn_id) if after_landing else None
        if latest and latest.statement:  # The landing may have sent the work back for another turn.
            statement = latest.statement
        # A resume must repeat the later stages too, since they have seen none of the new work.
        steps = [each.step for each in self.results[self.results.index(result) :]]
        return completion.Report(worker=worker, reply=result.text, statement=statement, steps=steps)

    def _require_no_change(self, report: completion.Report) -> str:
        """Return the evidence that no change was needed, or fail."""
        workspace = self.store.workspaces.get(self.params.workspace or "")
        if workspace and self.writer and completion.work_aside(workspace):
            raise completion.left_work_aside(report, workspace, self.job_id, self.params.board_task)
        if not (report.statement and report.statement.kind == "no_change"):
            raise completion.changed_nothing(report, self.job_id, self.params.board_task)
        return f"{report.worker.id} says that no change was needed: {report.statement.summary}"

    async def _check_is_unchanged_if_said(self, report: completion.Report) -> None:
        """Refuse to land changed files when every writing worker has said that no change was needed."""
        statements = [each.statement for each in self.results if each.writes]
        if all(each and each.kind == "no_change" for each in statements) and not self.params.decision:
            seen = await snapshots.snapshot(self.core, self.params.workspace or "", self.context.env)
            if completion.has_changes(seen.workspace):
                raise completion.changed_after_all(report, self.job_id, self.params.board_task)

    async def _check_has_change_to_describe(self, stage: Stage) -> None:
        """Fail the run before an archiver's turn if nothing has changed. Otherwise its note would land as the work."""
        if stage.role != _ARCHIVER or not (self.params.workspace and self.writer):
            return
        if self._worker(self.writer).launch.role != _ARCHIVER:
            seen = await snapshots.snapshot(self.core, self.params.workspace, self.context.env)
            if not (completion.has_changes(seen.workspace) or seen.workspace.landed_trees):
                self._require_no_change(self._report())

    def _worker(self, worker_id: str) -> Worker:
        return self.core.records.workers.find(worker_id)

    async def _stop(self, worker_id: str) -> None:
        workers = self.core.records.workers
        reason = Reason(code=ErrorCode.STOPPED, message="its stage ended")
        workers.begin_stop(self._worker(worker_id), State.STOPPED, reason)
        await workers.until_ended(self._worker(worker_id))
