"""Starts and follows the drains that work through a task board."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Mapping
from pathlib import Path

from fleet.config.keys import Integration
from fleet.credentials.saved_environments import SyncedEnvironment, synced_environment
from fleet.errors import ErrorCode, FleetError
from fleet.jobs.engine import JobEngine
from fleet.model.job import Job
from fleet.model.team import Task
from fleet.results.tasks import DrainResult
from fleet.services.access import Access
from fleet.services.job_tracker import JobTracker
from fleet.services.pipeline_options import PipelineOptions
from fleet.services.request import RequestContext, check_timeout
from fleet.services.tasks import limited
from fleet.services.team_views import pipeline_run_view, task_summary
from fleet.store.database import Store
from fleet.supervisor.timers import Timers
from fleet.teams import board, drain, planning, retrying
from fleet.teams.job_params import DrainParams, PipelineParams, PipelineRequest
from fleet.workers.core import Core
from fleet.workspaces.git import Git
from fleet.workspaces.github import GitHub

DEFAULT_ROLE = "builder"
DEFAULT_WORKERS = 2
_MOST_WORKERS = 100
_UNMERGED_DEPENDENCIES = (
    "each task's work only becomes a branch or a pull request, so a task does not start from the work of the tasks "
    "that it needs. With --mode direct, it does"
)


class DrainService:
    """Starts drains. A caller that already has a drain with the same flags follows that drain instead."""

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
        watch: bool,
        detach: bool,
        timeout: float | None,
    ) -> DrainResult:
        """Work through the ready tasks, `workers` at a time. `role` and `pipeline` are for tasks that name neither."""
        request.require_command("task drain")
        check_workers(workers)
        check_timeout(timeout)
        job = self._store.jobs.get(_job_id(request))
        if job is None:
            if pipeline and role != DEFAULT_ROLE:
                request.warn("--role has no effect, because --pipeline takes its place")
            wanted = options.to_request(request, pipeline=pipeline, roles=[role], task=None)
            params, warnings = await plan_drain(self._core, wanted, request.env, workers=workers, watch=watch)
            for warning in warnings:  # A caller that detaches would otherwise see these only when the work is over.
                request.warn(warning)
            params.start = await planning.fix_start(self._core, wanted, request.env)
            job = await self._start_or_join(request, params)
        return await self._follow(request, job, detach=detach, timeout=timeout)

    async def retry(
        self,
        request: RequestContext,
        task_ids: list[str],
        *,
        all_failed: bool,
        note: str | None,
        workers: int,
        limits: PipelineOptions,
        detach: bool,
        timeout: float | None,
    ) -> DrainResult:
        """Start a drain for the named failed tasks, or for all failed tasks. Each continues its earlier run."""
        request.require_command("task retry")
        check_workers(workers)
        check_timeout(timeout)
        _check_retry_arguments(task_ids, all_failed=all_failed, note=note)
        job = self._store.jobs.get(_job_id(request))
        if job is None:
            wanted = limits.to_request(request, pipeline=None, roles=[DEFAULT_ROLE], task=None)
            planning.check_limits(wanted)
            tasks = self._failed_tasks(request) if all_failed else self._named_tasks(request, task_ids)
            retried = {task.id: await self._flags_of_last_try(request, task) for task in tasks}
            params = DrainParams(**dict(wanted), workers=workers, retried=retried, note=note or None)
            job = await self._start_or_join(request, params)
        return await self._follow(request, job, detach=detach, timeout=timeout)

    def _named_tasks(self, request: RequestContext, task_ids: list[str]) -> list[Task]:
        """Return the tasks with these numbers. Refuse them all if one cannot be retried."""
        repository = self._access.repository(request)
        numbers = [number.strip() for item in task_ids for number in item.split(",")]
        tasks = [board.find(self._store, repository, number) for number in numbers]
        for task in tasks:
            if obstacle := self._obstacle(task):
                raise obstacle
        return tasks

    def _failed_tasks(self, request: RequestContext) -> list[Task]:
        """Return the failed tasks that can be retried, and warn of each one that cannot."""
        tasks = []
        for task in board.by_priority(self._store, self._access.repository(request)):
            if task.state != "failed":
                continue
            if obstacle := self._obstacle(task):
                request.warn(f"{obstacle.message}; {obstacle.hint}")
            else:
                tasks.append(task)
        if not tasks:
            raise FleetError(ErrorCode.NOT_READY, "there is no failed task to retry", "see `agent_fleet task list`")
        return tasks

    def _obstacle(self, task: Task) -> FleetError | None:
        """Return the error that says why a task cannot be retried, or None. Only a drain's task can be retried."""
        if obstacle := board.retry_obstacle(self._store, task):
            return obstacle
        if retrying.kept_run(self._store, task) or retrying.last_drain(self._store, task):
            return None
        problem = f"cannot retry task {task.id}: there is no record of a drain that tried it"
        hint = f"put it back on the board: agent_fleet task update {task.id} --reopen"
        worker = self._store.worker_of_spawn(task.claim.spawn_id or "") if task.claim else None
        if worker:
            problem = f"cannot retry task {task.id}: {worker.id} claimed it outside a drain"
            verb = "send" if worker.ended_at is None else "spawn --id"
            hint = f"have that worker go on: agent_fleet {verb} {worker.id} TEXT\nor {hint}"
        return FleetError(ErrorCode.NOT_READY, problem, hint)

    async def _flags_of_last_try(self, request: RequestContext, task: Task) -> DrainParams:
        """Return the parameters of a task's last attempt. They are used again if its run cannot be continued."""
        if last_drain := retrying.last_drain(self._store, task):
            params = DrainParams.of(last_drain)
            params = (params.retried or {}).get(task.id, params)
        else:  # `pipeline resume` has taken the run out of its drain.
            job_id = task.claim.job if task.claim else None
            run = PipelineParams.of(self._store.jobs[job_id or ""])
            params = DrainParams(**dict(run.request()), workers=1, start=run.start, default_pipeline=run.pipeline)
        params.start = params.start or await planning.fix_start(self._core, params, request.env)
        return params

    async def _start_or_join(self, request: RequestContext, params: DrainParams) -> Job:
        async with synced_environment(self._core.paths, request.env) as env:
            same = self._tracker.find_same(request, "drain", params)
            return self._join(same, env) if same else self._start(request, _job_id(request), params, env)

    async def _follow(self, request: RequestContext, job: Job, *, detach: bool, timeout: float | None) -> DrainResult:
        self._timers.ensure_background_support(request.principal, request.send_progress)
        show = functools.partial(drain_result, self._store, request)
        return await self._tracker.follow(request, job, show, detach=detach, timeout=timeout)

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
        """Reuse an open drain. If the drain stopped taking new tasks to wait for an answer, have it take them again."""
        params = DrainParams.of(job)
        if params.newest_task:
            params.newest_task = None
            job = self._store.jobs.update(job.id, params=params.model_dump())
            if job.state == "waiting":
                job = self._engine.resume(job, env)
            self._core.records.changes.notify(board.WATCHED)
        return job


def check_workers(workers: int) -> None:
    """Refuse a number of workers that a drain cannot have."""
    if not 1 <= workers <= _MOST_WORKERS:
        raise FleetError(ErrorCode.USAGE, f"--workers cannot be {workers}", f"give a number from 1 to {_MOST_WORKERS}")


async def plan_drain(
    core: Core, wanted: PipelineRequest, env: Mapping[str, str], *, workers: int, watch: bool
) -> tuple[DrainParams, list[str]]:
    """Return a drain's parameters, with `start` not yet set, and warnings. Refuse a flag that fails every task."""
    store = core.records.store
    default = planning.params_for(core, wanted, handle="", env=env)
    planning.check_harness(core, wanted.harness, env)
    tasks = board.by_priority(store, planning.repository_of(core, wanted.cwd, env))
    using_defaults = (task for task in tasks if not (any(task.routing) or task.harness))
    first = next((task for task in using_defaults if board.state(store, task) == "ready"), None)
    warnings = []
    if first or watch:  # A watching drain will get tasks later, when its caller has gone.
        default.task = first.title if first else "?"
        default.worktree = True
        warnings = planning.warnings_of(await planning.plan(core, default, env))
        mode, integration = await planning.landing_of(core, default, env) or ("none", None)
        if mode in ("artifact_only", "pr_review", "pr_submit") and any(task.needs for task in tasks):
            warnings.append(_UNMERGED_DEPENDENCIES)
        if integration and mode.startswith("pr_"):
            folder = planning.project_root(core, wanted.cwd, env)
            warnings += await asyncio.to_thread(_check_github, folder, integration, env)
    return DrainParams(**dict(wanted), workers=workers, watch=watch, default_pipeline=default.pipeline), warnings


def _check_github(folder: Path, integration: Integration, env: Mapping[str, str]) -> list[str]:
    """Check, before any task is paid for, that the project can have pull requests. Warn if GitHub fails."""
    github = GitHub(Git(folder, env), integration)
    try:
        _ = github.base_facts
    except FleetError as error:  # An outage may be over by the time that the first task is done.
        return [f"the tasks may be unable to open their pull requests: {error.message}; {error.hint}"]
    return []


def drain_result(store: Store, request: RequestContext, job: Job) -> DrainResult:
    """Return a drain with its tasks."""
    tasks = limited(request, drain.tasks_of(store, job), board.MOST_OPEN_TASKS)
    result = DrainResult(run=pipeline_run_view(store, job), tasks=[task_summary(store, task) for task in tasks])
    if limit := job.result.get("limit"):
        result.stopped_at = limit
    return result


def _job_id(request: RequestContext) -> str:
    return f"drain-{request.id[:8]}"


def _check_retry_arguments(task_ids: list[str], *, all_failed: bool, note: str | None) -> None:
    if task_ids and all_failed:
        problem = "give the tasks' numbers or --failed, but not both"
        raise FleetError(ErrorCode.USAGE, problem, "leave out the numbers or --failed")
    if not (task_ids or all_failed):
        raise FleetError(ErrorCode.USAGE, "no task is named", "give a task's number, or --failed for all that failed")
    if len(note or "") > board.NOTE_CHARS:
        problem = f"a note has at most {board.NOTE_CHARS:,} characters"
        raise FleetError(ErrorCode.TOO_LARGE, problem, "tie a longer text to the task: agent_fleet file add --task ID")
