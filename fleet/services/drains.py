"""Starts and follows the drains that work through a task board."""

from __future__ import annotations

from fleet.credentials.saved_environments import SyncedEnvironment, synced_environment
from fleet.errors import ErrorCode, FleetError
from fleet.jobs.engine import JobEngine
from fleet.model.job import Job
from fleet.results.tasks import DrainResult
from fleet.services.access import Access
from fleet.services.job_tracker import JobTracker
from fleet.services.pipeline_options import PipelineOptions
from fleet.services.request import RequestContext, check_timeout
from fleet.services.tasks import limited
from fleet.services.team_views import pipeline_run_view, task_summary
from fleet.supervisor.timers import Timers
from fleet.teams import board, drain, planning
from fleet.teams.job_params import DrainParams, PipelineRequest
from fleet.workers.core import Core

_DEFAULT_ROLE = "builder"
_MOST_WORKERS = 100
_UNMERGED_DEPENDENCIES = (
    "each task's work only becomes a branch, so a task does not start from the work of the tasks that it needs. "
    "With --mode direct, it does"
)


class DrainService:
    """Starts a drain, or joins the caller's drain that has the same flags."""

    def __init__(self, core: Core, engine: JobEngine, *, access: Access, tracker: JobTracker, timers: Timers) -> None:
        self._core = core
        self._store = core.records.store
        self._engine = engine
        self._access = access
        self._tracker = tracker
        self._timers = timers

    async def drain(
        self,
        request: RequestContext,
        *,
        workers: int,
        role: str,
        pipeline: str | None,
        options: PipelineOptions,
        detach: bool,
        timeout: float | None,
    ) -> DrainResult:
        """Work through the ready tasks, `workers` at a time. `role` and `pipeline` are for tasks that name neither."""
        request.require_command("task drain")
        if not 1 <= workers <= _MOST_WORKERS:
            raise FleetError(
                ErrorCode.USAGE, f"--workers cannot be {workers}", f"give a number from 1 to {_MOST_WORKERS}"
            )
        check_timeout(timeout)
        job_id = f"drain-{request.id[:8]}"
        job = self._store.jobs.get(job_id)
        if job is None:
            if pipeline and role != _DEFAULT_ROLE:
                request.warn("--role has no effect, because --pipeline takes its place")
            wanted = options.to_request(request, pipeline=pipeline, roles=[role], task=None)
            params = await self._params_for(request, wanted, workers)
            async with synced_environment(self._core.paths, request.env) as env:
                same = self._tracker.find_same(request, "drain", params)
                job = self._join(same, env) if same else self._start(request, job_id, params, env)
        self._timers.ensure_background_support(request.principal, request.send_progress)

        def show(job: Job) -> DrainResult:
            tasks = limited(request, drain.tasks_of(self._store, job), board.MOST_OPEN_TASKS)
            summaries = [task_summary(self._store, task) for task in tasks]
            return DrainResult(run=pipeline_run_view(self._store, job), tasks=summaries)

        return await self._tracker.follow(request, job, show, detach=detach, timeout=timeout)

    async def _params_for(self, request: RequestContext, wanted: PipelineRequest, workers: int) -> DrainParams:
        """Return a drain's parameters. A wrong flag is refused here, where it would otherwise fail every task."""
        default = planning.params_for(self._core, wanted, handle="", env=request.env)
        planning.check_harness(self._core, wanted.harness, request.env)
        tasks = list(board.by_priority(self._store, self._access.repository(request)))
        for task in tasks:
            uses_defaults = not (task.role or task.pipeline or task.harness)
            if uses_defaults and board.state(self._store, task) == "ready":
                default.task = task.title
                default.worktree = True
                # A caller that detaches would otherwise see these only when the work is over.
                for warning in planning.warnings_of(await planning.plan(self._core, default, request.env)):
                    request.warn(warning)
                has_dependencies = any(each.needs and each.is_open for each in tasks)
                if has_dependencies and await planning.lands_only_as_branch(self._core, default, request.env):
                    request.warn(_UNMERGED_DEPENDENCIES)
                break
        start = await planning.fix_start(self._core, wanted, request.env)
        return DrainParams(**dict(wanted), workers=workers, start=start, default_pipeline=default.pipeline)

    def _start(self, request: RequestContext, job_id: str, params: DrainParams, env: SyncedEnvironment) -> Job:
        job = Job(
            id=job_id,
            kind="drain",
            manager=request.principal.name,
            mailbox=request.principal.mailbox,
            repository=self._access.repository(request),
            params=params.model_dump(),
            started_at=request.sent_at,
        )
        return self._engine.start(job, env)

    def _join(self, job: Job, env: SyncedEnvironment) -> Job:
        """Return a drain that is under way. If it has waited for an answer, it now takes the newer tasks too."""
        params = DrainParams.of(job)
        if params.newest_task:
            params.newest_task = None
            job = self._store.jobs.update(job.id, params=params.model_dump())
            if job.state == "waiting":
                job = self._engine.resume(job, env)
            self._core.records.changes.notify(board.WATCHED)
        return job
