"""Starts, shows, cancels and resumes the runs of pipelines, and takes the verdicts of their stages."""

from __future__ import annotations

from fleet.credentials.saved_environments import SyncedEnvironment, synced_environment
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.jobs.engine import JobEngine
from fleet.model.job import Job
from fleet.model.message import Verdict
from fleet.model.team import Claim, Task
from fleet.results.pipelines import (
    PipelineListResult,
    PipelineRunResult,
    PipelineRunStatusResult,
    PipelineView,
    VerdictResult,
)
from fleet.services.access import Access
from fleet.services.job_tracker import JobTracker
from fleet.services.pipeline_options import PipelineOptions, caller_folder, split_roles
from fleet.services.reading import Reading
from fleet.services.request import RequestContext, check_timeout
from fleet.services.team_views import pipeline_run_summary, pipeline_run_view
from fleet.supervisor.timers import Timers
from fleet.teams import board, pipelines, planning, retrying
from fleet.teams.job_params import PipelineParams
from fleet.workers.core import Core

_LISTED_JOBS = 50
_NOTES_CHARS = 8000


class PipelineService:
    """Runs pipelines for callers outside a sandbox. A worker can only give its own stage's verdict."""

    def __init__(self, core: Core, engine: JobEngine, *, access: Access, tracker: JobTracker, timers: Timers) -> None:
        self._core = core
        self._store = core.records.store
        self._engine = engine
        self._access = access
        self._tracker = tracker
        self._timers = timers

    async def run(
        self,
        request: RequestContext,
        name: str | None,
        task: str | None,
        *,
        stages: str | None,
        options: PipelineOptions,
        dry_run: bool,
        detach: bool,
        timeout: float | None,
    ) -> PipelineRunResult:
        """Run a task through the pipeline `name`, or through `stages`, which lists roles with commas between them."""
        request.require_command("pipeline run")
        check_timeout(timeout)
        if stages and name and task is None:  # With stages there is no pipeline to name, so the one word is the task.
            name, task = None, name
        if bool(name) == bool(stages) or (task is None and not dry_run):
            problem = "a run needs a task, and either a pipeline's name or --stages"
            raise FleetError(ErrorCode.USAGE, problem, "see `agent_fleet pipeline list`")
        roles = split_roles(stages or "")
        # A dry run needs no task. A real run's empty task is refused.
        wanted = options.to_request(request, pipeline=name, roles=roles, task=(task or "?") if dry_run else task)
        job_id = f"run-{request.id[:8]}"
        job = self._store.jobs.get(job_id)
        if job is None:
            params = planning.params_for(self._core, wanted, handle=job_id, env=request.env)
            routes = await planning.plan(self._core, params, request.env)
            for warning in planning.warnings_of(routes):
                request.warn(warning)
            if params.worktree:
                params.start = await planning.fix_start(self._core, params, request.env)
            if dry_run:
                return PipelineRunResult(routes=routes)
            async with synced_environment(self._core.paths, request.env) as env:
                # A repeat of this request, or another for the same work, may have started a run during the planning.
                job = self._store.jobs.get(job_id) or self._tracker.find_same(request, "pipeline", params)
                if job is None:
                    job = planning.start_pipeline(self._engine, job_id, params, manager=request.principal.name, env=env)
            self._timers.ensure_background_support(request.principal, request.send_progress)
        result = await self._tracker.follow(request, job, self._show, detach=detach, timeout=timeout)
        return PipelineRunResult(run=result.run)

    def list_all(self, request: RequestContext) -> PipelineListResult:
        """List the pipelines, with the error of any that cannot be read, and the repository's latest runs."""
        request.require_command("pipeline list")
        project = planning.project_root(self._core, caller_folder(request), request.env)
        listed = []
        for name, path in pipelines.files(self._core.paths.config, project).items():
            try:
                description = pipelines.load(path).description
            except FleetError as error:
                description = f"BROKEN: {error.message}"
            listed.append(PipelineView(name=name, source=str(path), description=description))
        newest = self._store.jobs.newest(self._access.repository(request), 10 * _LISTED_JOBS)
        jobs = [job for job in newest if job.is_pipeline_or_drain][:_LISTED_JOBS]
        return PipelineListResult(pipelines=listed, runs=[pipeline_run_summary(job) for job in reversed(jobs)])

    async def status(
        self, request: RequestContext, name: str, *, wait: bool, timeout: float | None
    ) -> Reading[PipelineRunStatusResult]:
        """Return a pipeline run or a drain. With `wait`, watch it until it has ended or waits."""
        request.require_command("pipeline status")
        return await self._tracker.watch(
            request, self._tracker.find(name), self._show, detach=not wait, timeout=timeout
        )

    async def cancel(self, request: RequestContext, name: str) -> PipelineRunStatusResult:
        """End a run, a drain or a landing, and wait until its workers have stopped."""
        request.require_command("pipeline cancel")
        job = self._tracker.find_to_cancel(request.principal, name)
        return self._show(await self._tracker.cancel(request, job))

    async def resume(
        self,
        request: RequestContext,
        name: str,
        *,
        max_cost: float | None,
        max_tokens: int | None,
        detach: bool,
        timeout: float | None,
    ) -> PipelineRunStatusResult:
        """Restart a run that failed or was cancelled, and follow it. A run in any other state is only followed."""
        request.require_command("pipeline resume")
        check_timeout(timeout)
        job = self._tracker.find_own(request.principal, name, "resume")
        params = _params_to_resume(job)
        for flag, limit in (("--max-cost", max_cost), ("--max-tokens", max_tokens)):
            if limit is not None and limit <= 0:
                raise FleetError(ErrorCode.USAGE, f"{flag} is not above 0", "leave it out to keep the run's budget")
        if max_cost and _needs_restart(request, job):
            params.max_cost = max_cost
            await planning.plan(self._core, params, request.env)  # This refuses a harness that omits tokens.
        async with synced_environment(self._core.paths, request.env) as env:
            job = self._tracker.find(job.id)  # Another request may have resumed it meanwhile.
            params = _params_to_resume(job)
            if _needs_restart(request, job):
                params.max_cost = max_cost or params.max_cost
                params.max_tokens = max_tokens or params.max_tokens
                job = self._restart(job, params, env)
            elif max_cost not in (None, params.max_cost) or max_tokens not in (None, params.max_tokens):
                flag = "--max-cost" if max_cost else "--max-tokens"
                request.warn(f"{flag} is not applied, because {job.id} is {job.state} and so is not resumed")
        return await self._tracker.follow(request, job, self._show, detach=detach, timeout=timeout)

    def give_verdict(self, request: RequestContext, verdict: str, *, notes: str, flags: list[str]) -> VerdictResult:
        """Record the calling worker's verdict, `pass` or `fail`, for the pipeline stage that it is working on."""
        request.require_command("pipeline verdict")
        worker = self._access.own_worker(request.principal)
        job = self._store.jobs.get(worker.launch.job or "")
        turn = [message for message in self._core.messaging.current_turn(worker) if not message.from_team]
        if not job or job.kind != "pipeline" or not turn:
            raise FleetError(
                ErrorCode.USAGE, "no stage is waiting for your verdict", "end your turn with your reply instead"
            )
        if verdict.lower() not in ("pass", "fail"):
            raise unknown("verdict", verdict, ["pass", "fail"])
        known_flags = PipelineParams.of(job).pipeline.flags
        if wrong := set(flags) - set(known_flags):
            raise unknown("flag", min(wrong), known_flags, "" if known_flags else "this pipeline has none")
        if len(notes) > _NOTES_CHARS:
            problem = f"the notes are over {_NOTES_CHARS:,} characters"
            raise FleetError(ErrorCode.TOO_LARGE, problem, "put the rest in your reply")
        for message in turn:
            message.verdict = Verdict(passed=verdict.lower() == "pass", notes=notes, flags=flags)
            self._store.save_message(message)
        return VerdictResult(verdict=verdict.lower())

    def _restart(self, job: Job, params: PipelineParams, env: SyncedEnvironment) -> Job:
        """Restart an ended pipeline run, outside any drain that started it, and claim its task on the board again."""
        with self._store.transaction():
            if task := self._store.tasks.get(params.board_task or ""):
                self._claim_again(task, job, params)
            return retrying.restart(self._engine, job, params, env)

    def _claim_again(self, task: Task, job: Job, params: PipelineParams) -> None:
        """Claim a board task again for a resumed run. Refuse if the task's text has changed since the run began."""
        if task.is_open and task.text != params.task:
            problem = f"cannot resume {job.id}: task {task.id} has been rewritten, and the run has the old text"
            hint = f"to start the task again with its new text: agent_fleet task update {task.id} --reopen"
            if task.state == "failed":
                hint += f"\nor to go on with the work so far: agent_fleet task retry {task.id}"
            raise FleetError(ErrorCode.NOT_READY, problem, hint)
        if task.state == "failed":
            task = self._store.tasks.update(task.id, state="open", ended_at=None)
        board.claim(self._store, task, Claim(by=job.id, job=job.id))

    def _show(self, job: Job) -> PipelineRunStatusResult:
        return PipelineRunStatusResult(run=pipeline_run_view(self._store, job))


def _params_to_resume(job: Job) -> PipelineParams:
    """Return a run's parameters. Refuse any other kind of job, and a run that was cancelled after its decision."""
    params = PipelineParams.of(job) if job.kind == "pipeline" else None
    if params is None or (params.decision and job.state == "cancelled"):
        why = "it was cancelled after a decision on its proof" if params else f"it is a {job.kind}, and not a pipeline"
        raise FleetError(
            ErrorCode.USAGE, f"cannot resume {job.id}: {why}", "start it again with the command that first started it"
        )
    return params


def _needs_restart(request: RequestContext, job: Job) -> bool:
    """Return whether a run failed or was cancelled before a request to resume it was sent.

    If it ended later, then the request is a repeat of the one that resumed it.
    """
    return job.state in ("failed", "cancelled") and job.ended_at is not None and job.ended_at < request.sent_at
