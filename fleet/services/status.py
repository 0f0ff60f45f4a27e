"""Shows callers which workers there are, and what each is doing."""

from __future__ import annotations

import asyncio
import itertools
import time
from collections.abc import Iterator

from fleet.config.keys import Config
from fleet.model.states import Delivery
from fleet.model.worker import Worker
from fleet.reconcile import lease
from fleet.reconcile.budgets import total_used
from fleet.results.base import timestamp
from fleet.results.permissions import PromiseView
from fleet.results.status import (
    BudgetView,
    ChildrenUsageView,
    GrantsView,
    HistoryResult,
    ListedWorker,
    ListResult,
    ProcessView,
    QueuedMessageView,
    StatusResult,
    WorkerDetails,
    WorkerWithTask,
)
from fleet.results.views import MemberView
from fleet.services.access import Access
from fleet.services.request import RequestContext
from fleet.services.sandbox_views import denial_views, server_views
from fleet.services.views import fields_of, member_view, message_view, worker_view, worker_with_reply
from fleet.store.database import Store
from fleet.workers import hidden_paths, host_reads
from fleet.workers.core import Core
from fleet.workers.records import Records

_PREVIEW_CHARS = 200
_TASK_CHARS = 2000
# A process is shown indented by its depth, which another host could make up.
_MOST_DEPTH = 100
# A pipeline puts its own instructions between these two, before the task.
_STAGE_PROMPT_START = "You are the stage "
_STAGE_TASK_HEADING = "\n\n## The task\n\n"


class StatusService:
    """Lists workers, and describes one in detail. It changes nothing."""

    def __init__(self, core: Core, access: Access) -> None:
        self._core = core
        self._store = core.records.store
        self._access = access

    def list_workers(self, request: RequestContext, *, everyone: bool = False) -> ListResult:
        """List the caller's recent workers and the orphans that it could adopt. `everyone` lists all recent workers.

        Each worker is read only as the result is sent, so a long list takes little memory and lets other work run.
        """
        request.require_command("list")
        workers = recent_workers(self._store, self._core.config_cache.config)
        views = (self._listed(request, worker, everyone=everyone) for worker in workers)
        return ListResult(workers=(view for view in views if view))

    async def history(self, request: RequestContext, *, everyone: bool, limit: int) -> HistoryResult:
        """List the latest workers that have a record, oldest first. A controller sees only those that it manages."""
        principal = request.principal
        request.require_command("history")
        sees_all = everyone and not principal.worker
        latest: list[WorkerWithTask] = []
        for worker in self._store.newest_workers():
            if len(latest) >= limit:
                break
            if not worker.launch.is_utility and (sees_all or self._access.manages(principal, worker)):
                view = worker_view(self._store, worker)
                latest.append(
                    WorkerWithTask(**fields_of(view), task=start_of_task(self._core.records, worker, _PREVIEW_CHARS))
                )
            await asyncio.sleep(0)  # There may be thousands of records to read, so other work goes on meanwhile.
        return HistoryResult(workers=latest[::-1])

    async def status(self, request: RequestContext, worker_id: str) -> StatusResult:
        """Describe a worker with its queue, its limits, its sandbox and its processes."""
        request.require_command("status")
        worker = self._access.find_visible(request.principal, worker_id)
        launch, paths = worker.launch, self._core.paths
        processes, browser, hidden, servers = await asyncio.gather(
            self._processes(worker),
            self._browser_findings(worker),
            hidden_paths.of_worker(self._core, request.principal, worker),
            server_views(self._core, worker),
        )
        if processes is None and self._core.hosts.is_reachable(worker.runs_on or ""):
            request.warn(f"{worker.runs_on} has not answered in time, so the worker's processes are left out")
        processes = processes or []
        denials = [*worker.denials, *hidden]
        artifact_folder = paths.artifact_folder(worker.id, worker.conversation.id)
        lease_ends = lease_end(worker, self._core.config_cache.config)
        details = WorkerDetails(
            **fields_of(worker_with_reply(self._store, worker)),
            task=start_of_task(self._core.records, worker, _TASK_CHARS),
            lease_ends_at=timestamp(lease_ends) if lease_ends else None,
            handoff=worker.conversation.handoff,
            restart=launch.restart,
            budget=BudgetView(**dict(launch.budget), used=total_used(worker)),
            children_usage=ChildrenUsageView(**dict(worker.spent_by_children), turns=worker.turns_by_children),
            queue=self._queue(worker),
            processes=processes,
            rss_bytes=sum(process.rss_bytes for process in processes),
            artifact_folder=self._store.as_on_host(worker, str(artifact_folder)),
            cache_folder=self._cache_folder(worker) if launch.hardened else None,
            grants=GrantsView(**dict(launch.grants)),
            pending_grants=worker.pending_grant.flags if worker.pending_grant else [],
            blocked=denial_views(worker, denials),
            servers=servers,
            promises=[PromiseView.model_validate(finding) for finding in self._store.findings(worker.spawn_id)],
            browser=browser,
        )
        return StatusResult(worker=details)

    def _listed(self, request: RequestContext, worker: Worker, *, everyone: bool) -> ListedWorker | MemberView | None:
        """Return as much of a worker as `list` shows this caller, or None if it is left out."""
        controller = request.principal.worker
        is_managed = self._access.manages(request.principal, worker)
        if controller and not is_managed:
            own = controller.launch
            is_in_reach = own.scope == "cluster_controller" or worker.launch.repository == own.repository
            return member_view(worker) if everyone and is_in_reach else None
        is_adoptable = not is_managed and self._access.can_adopt(request, worker)
        if not (everyone or is_managed or is_adoptable):
            return None
        is_orphan = not worker.parent and self._access.manager_is_alive(request, worker) is False
        check = self._store.last_check(worker.spawn_id) if worker.ended_at else None
        return ListedWorker(
            **fields_of(worker_view(self._store, worker)),
            task=start_of_task(self._core.records, worker, _PREVIEW_CHARS),
            orphaned=is_orphan or is_adoptable,
            one_shot=not worker.is_long_lived,
            check_failed=bool(check and (check.exit_code or check.reason)),
        )

    def _queue(self, worker: Worker) -> list[QueuedMessageView]:
        messages = self._core.records.messages
        return [
            QueuedMessageView(**dict(message_view(message)), text=messages.shown_body(message)[:_PREVIEW_CHARS])
            for message in self._store.open_messages(worker.spawn_id)
            if message.state is Delivery.QUEUED
        ]

    def _cache_folder(self, worker: Worker) -> str:
        """Return the folder of a worker's package caches. On another host it is named after the mirror there."""
        repository = worker.launch.repository
        if host := self._core.hosts.all().get(worker.runs_on or worker.host or ""):
            repository = str(host.layout.mirror_of(repository))
        return self._store.as_on_host(worker, str(self._core.paths.cache_folder(repository)))

    async def _browser_findings(self, worker: Worker) -> list[PromiseView]:
        """Return what `permissions verify` has last found out about browsers under a worker's permission profile."""
        if worker.launch.placement:  # That command runs only at home.
            return []
        report = await self._core.runner.sandbox_report(worker.launch.permission_profile)
        return [PromiseView.model_validate(finding) for finding in report["browser"]]

    async def _processes(self, worker: Worker) -> list[ProcessView] | None:
        """Return a worker's processes, or None if its host does not answer."""
        cgroup = worker.cgroup
        if not cgroup or worker.ended_at:
            return []
        tree = await host_reads.read(self._core, worker, lambda runner: runner.process_tree(cgroup))
        if tree is None:
            return None
        return [
            ProcessView(
                pid=process.pid,
                parent_pid=process.parent,
                depth=min(process.depth, _MOST_DEPTH),
                name=process.name,
                rss_bytes=process.rss_bytes,
            )
            for process in tree
        ]


def start_of_task(records: Records, worker: Worker, most_chars: int) -> str | None:
    """Return the start of the first message of a worker's conversation, or None if it has had no message."""
    # A role's `initialPrompt` comes before the task. Asking for a message that is missing reads a whole transcript.
    count = 2 if records.store.message(f"{worker.conversation.id}-first") else 1
    texts = list(itertools.islice(_first_messages(records, worker, count), count))
    if not texts:
        return None
    text = texts[-1]
    if text.startswith(_STAGE_PROMPT_START):
        text = text.partition(_STAGE_TASK_HEADING)[2] or text
    return text if len(text) <= most_chars else f"{text[: most_chars - 1]}…"


def _first_messages(records: Records, worker: Worker, count: int) -> Iterator[str]:
    """Yield the texts at the start of a worker's conversation, and then the queued ones, without secrets.

    The stored text of a message has its secrets, which are known only while the worker is live. The transcript's
    copy has had them removed already.
    """
    yield from records.store.first_messages(worker.conversation.id, count)
    for message in records.store.open_messages(worker.spawn_id):
        if message.state is Delivery.QUEUED and message.kind == "text":
            yield records.messages.shown_body(message)


def recent_workers(store: Store, config: Config) -> Iterator[Worker]:
    """Yield the workers that are live, ended lately, or have unread replies or unlanded work, oldest first."""
    since = time.time() - 3600 * config.recent_stopped_worker_hours
    wanted = store.mail.senders_of_unread() | {workspace.checkout.owner for workspace in store.workspaces.open()}
    return (worker for worker in store.workers_since(since, also=wanted) if not worker.launch.is_utility)


def lease_end(worker: Worker, config: Config) -> float | None:
    """Return the Unix time at which a worker's lease ends, or None if it has no lease that is running."""
    expiry = lease.expiry(worker, config)
    return time.time() + expiry - time.monotonic() if expiry else None
