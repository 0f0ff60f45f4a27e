"""Gathers what the web pages show of the fleet, beyond the results of the public commands. It changes nothing."""

from __future__ import annotations

import asyncio
import base64
import os
from collections.abc import Iterator
from pathlib import Path

from fleet.errors import ErrorCode, FleetError
from fleet.jobs import budget
from fleet.model.job import Job
from fleet.model.states import ENDED, State
from fleet.model.worker import Worker
from fleet.paths import user_home
from fleet.results.best_of import BestOfResult
from fleet.results.dashboard import (
    ArtifactFileResult,
    ArtifactFileView,
    BudgetUseView,
    DashboardResult,
    DashboardRun,
    DashboardWorker,
    FollowedPullRequestView,
    Need,
    ProjectsResult,
    TranscriptPageResult,
    WorkerExtrasResult,
)
from fleet.sandbox.git import find_repository
from fleet.services.access import Access
from fleet.services.job_tracker import JobTracker
from fleet.services.request import RequestContext
from fleet.services.status import recent_workers, start_of_task
from fleet.services.team_views import pipeline_run_summary
from fleet.services.views import fields_of, transcript_entry_view, usage_view, worker_view
from fleet.teams.job_params import handle_of
from fleet.wire import OPERATOR
from fleet.workers import grant_requests, host_reads
from fleet.workers.core import Core
from fleet.workspaces.pull_requests import status as pull_request_status

_TASK_CHARS = 200
_MOST_FILES = 200
_FILE_SECONDS = 60
_AFTER_EVERY_ENTRY = 2**62
_OPEN_PULL_REQUEST_STATES = ("waiting", "fixing", "ready", "needs_person")


class DashboardService:
    """Serves the reads of the web pages, for a caller outside a sandbox."""

    def __init__(self, core: Core, access: Access, tracker: JobTracker) -> None:
        self._core = core
        self._store = core.records.store
        self._access = access
        self._tracker = tracker

    async def overview(self, request: RequestContext) -> DashboardResult:
        """Return every recent worker, the runs that have not ended, and the open pull requests that are followed."""
        request.require_command("dashboard")
        workers, tasks, repositories = [], {}, set()
        for worker in recent_workers(self._store, self._core.config_cache.config):
            view = worker_view(self._store, worker)
            workers.append(DashboardWorker(**fields_of(view), project=_project_of(worker), need=self._need(worker)))
            tasks[worker.id] = start_of_task(self._core.records, worker, _TASK_CHARS) or ""
            repositories.add(worker.launch.repository)
            await asyncio.sleep(0)  # There may be hundreds of workers, so other work goes on meanwhile.
        jobs = [job for job in self._store.jobs.open() if job.is_pipeline_or_drain and not job.parent]
        return DashboardResult(
            workers=workers,
            tasks=tasks,
            runs=[_run_view(job) for job in jobs],
            pull_requests=[each for repository in sorted(repositories) for each in self._pull_requests(repository)],
            budgets=[each for each in self._budgets(jobs) if each.cost or each.tokens],
        )

    async def projects(self, request: RequestContext) -> ProjectsResult:
        """List the caller's own project, and then each other that is in the config or has workers, tasks or runs."""
        request.require_command("dashboard-projects")
        config = self._core.config_cache.config
        others = {_project_of(worker) for worker in recent_workers(self._store, config)}
        others |= {_folder_of(each.repository) for each in self._store.tasks.open()}
        others |= {_folder_of(each.repository) for each in self._store.jobs.open()}
        home = user_home(request.env)
        others |= {str(home / folder.removeprefix("~/")) for folder in config.projects}

        def existing() -> list[str]:
            own = find_repository(Path(request.cwd), home) if request.cwd else None
            folders = [*([str(own.root)] if own else []), *sorted(others)]
            return [folder for folder in dict.fromkeys(folders) if os.path.isdir(folder)]

        return ProjectsResult(projects=await asyncio.to_thread(existing), hosts=list(self._core.hosts.all()))

    async def worker_extras(self, request: RequestContext, worker_id: str) -> WorkerExtrasResult:
        """Return a worker's project, why it needs a person, its followed pull request and its artifact files."""
        request.require_command("dashboard-worker")
        worker = self._access.find_visible(request.principal, worker_id)
        sizes = await host_reads.read(self._core, worker, lambda runner: runner.artifact_sizes(worker))
        if sizes is None:  # The home has a copy of a remote worker's artifacts, as they were after its last turn.
            sizes = await self._core.runner.artifact_sizes(worker)
        followed = (each for each in self._pull_requests(worker.launch.repository) if each.worker == worker.id)
        return WorkerExtrasResult(
            project=_project_of(worker),
            need=self._need(worker),
            files=[ArtifactFileView(name=name, size=size) for name, size in list(sizes.items())[:_MOST_FILES]],
            pull_request=next(followed, None),
        )

    async def artifact_file(self, request: RequestContext, worker_id: str, name: str) -> ArtifactFileResult:
        """Return the content of one file in a worker's artifact folder."""
        request.require_command("dashboard-file")
        worker = self._access.find_visible(request.principal, worker_id)
        is_reachable = self._core.hosts.is_reachable(worker.runs_on or worker.host or "")
        runner = self._core.runner_of(worker) if is_reachable else self._core.runner
        try:
            async with asyncio.timeout(_FILE_SECONDS if is_reachable else None):
                content = await runner.read_artifact(worker, name)
        except TimeoutError:
            raise FleetError(ErrorCode.TIMEOUT, f"the host of {worker.id} has not sent the file", "try again") from None
        return ArtifactFileResult(base64=base64.b64encode(content).decode())

    def transcript_page(
        self, request: RequestContext, worker_id: str, *, before: int | None, after: int | None
    ) -> TranscriptPageResult:
        """Return the page of a transcript after the entry `after` or before `before`. By default, return the last."""
        request.require_command("dashboard-transcript")
        if before is not None and after is not None:
            raise FleetError(ErrorCode.USAGE, "`before` and `after` exclude each other", "give one of them")
        worker = self._access.find_visible(request.principal, worker_id)
        read_page = self._store.entries_before if after is None else self._store.entries_after
        page = read_page(worker.conversation.id, (before or _AFTER_EVERY_ENTRY) if after is None else after)
        views = [transcript_entry_view(entry, worker.id) for entry in sorted(page, key=lambda each: each.seq)]
        has_more = bool(page and read_page(worker.conversation.id, page[-1].seq))
        return TranscriptPageResult(entries=views, has_more=has_more)

    def comparison(self, request: RequestContext, run_id: str) -> BestOfResult:
        """Return the table of a finished `run --best-of`. For any other run, the result is empty."""
        request.require_command("dashboard-comparison")
        return BestOfResult(best_of=self._tracker.find(run_id).result.get("bestOf"))

    def _need(self, worker: Worker) -> Need | None:
        """Return why a worker needs a person, or None. A failure or unlanded work in an open job is left to the job."""
        if grant_requests.open_request(worker):
            return "grant"
        if worker.question and (worker.question.options or worker.manager == OPERATOR):
            return "question"
        if worker.stalled:
            return "stalled"
        job = self._store.jobs.get(worker.launch.job or "")
        if job and job.is_open:
            return None
        if worker.state in (State.FAILED, State.LOST):
            return "failure"
        checkout = worker.launch.checkout
        workspace = self._store.workspaces.get(checkout.id) if checkout and worker.owns_checkout else None
        is_between_turns = worker.state in ENDED or self._core.records.workers.is_at_rest(worker)
        return "review" if workspace and workspace.unlanded_work and is_between_turns else None

    def _budgets(self, jobs: list[Job]) -> Iterator[BudgetUseView]:
        """Yield the budget and the spending of each of these jobs, and of each live worker that is in no job."""
        for job in jobs:
            limits = {"cost": job.params.get("max_cost"), "tokens": job.params.get("max_tokens")}
            yield BudgetUseView(name=handle_of(job), used=usage_view(budget.total(self._store, job)), **limits)
        for worker in (each for each in self._store.live_workers() if not each.launch.job):
            used, own = usage_view(worker.spent + worker.spent_by_children), worker.launch.budget
            yield BudgetUseView(name=worker.id, cost=own.cost, tokens=own.tokens, used=used)

    def _pull_requests(self, repository: str) -> list[FollowedPullRequestView]:
        return [
            FollowedPullRequestView(**each.model_dump(include=set(FollowedPullRequestView.model_fields)))
            for each in pull_request_status.of_repository(self._store, repository)
            if each.state in _OPEN_PULL_REQUEST_STATES
        ]


def _run_view(job: Job) -> DashboardRun:
    summary = pipeline_run_summary(job)
    return DashboardRun(**dict(summary), project=_folder_of(job.repository), awaits_decision=job.awaits_decision)


def _project_of(worker: Worker) -> str:
    """Return the folder of the user's project that a worker works on."""
    launch = worker.launch
    if launch.repository.endswith("/.git"):
        return _folder_of(launch.repository)
    return launch.checkout.source if launch.checkout else launch.cwd


def _folder_of(repository: str) -> str:
    """Return the top folder of the project that has this git folder."""
    return repository.removesuffix("/.git")
