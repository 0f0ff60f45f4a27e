"""Stops workers for callers."""

from __future__ import annotations

import asyncio
import contextlib

from fleet.errors import ErrorCode, FleetError
from fleet.jobs.engine import JobEngine
from fleet.model.principal import Principal
from fleet.model.reason import Reason
from fleet.model.states import State
from fleet.model.worker import Worker
from fleet.paths import FleetPaths
from fleet.results.stopping import OptionalStopResult, StopResult
from fleet.services.access import Access
from fleet.services.request import RequestContext
from fleet.services.views import worker_view
from fleet.settings import load as settings
from fleet.workers.changes import WORKSPACES
from fleet.workers.records import Records
from fleet.workers.stop_targets import check_stop_targets

_STOP_SECONDS = 60
_SNAPSHOT_SECONDS = 10


class StoppingService:
    """Stops workers together with their children, and waits until none of their processes is left."""

    def __init__(self, records: Records, access: Access, *, engine: JobEngine, paths: FleetPaths) -> None:
        self._records = records
        self._store = records.store
        self._access = access
        self._engine = engine
        self._paths = paths

    async def stop(self, request: RequestContext, ids: list[str] | None, *, everyone: bool = False) -> StopResult:
        """Stop the named workers or, with `everyone`, all of the caller's workers and active jobs."""
        request.require_command("stop")
        principal = request.principal
        check_stop_targets(ids, everyone=everyone)
        workers = self._with_descendants(self._chosen(principal, ids))
        reason = Reason(code=ErrorCode.STOPPED, message=f"stopped by {principal.name}")
        for worker in workers:
            self._records.workers.begin_stop(worker, State.STOPPED, reason)
        if everyone:
            self._cancel_jobs(principal)
        return await request.within(
            _STOP_SECONDS, self._until_ended(request, workers), lambda: self._not_empty_error(workers)
        )

    async def wind_down(self, request: RequestContext) -> OptionalStopResult:
        """After `stop --all`, let the last snapshots of workspaces finish, and then stop the utility sandboxes too."""
        request.require_command("wind-down")

        def find_all_saved() -> bool | None:
            return None if self._store.changed_workspace() else True

        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SNAPSHOT_SECONDS):
                await self._records.changes.until([WORKSPACES], find_all_saved)
        remaining = [worker.id for worker in self._store.live_workers()]
        if not remaining:
            return OptionalStopResult()
        stopped = await self.stop(request, remaining)
        return OptionalStopResult(workers=stopped.workers)

    async def end_session(self, request: RequestContext) -> OptionalStopResult:
        """Stop a departing manager's workers if the config says so. The operator's workers are shared, so they stay."""
        request.require_command("manager-leaves")
        config = settings.load(self._paths.config, request.env).config
        if not config.cleanup_on_shutdown or request.principal.is_operator:
            return OptionalStopResult()
        stopped = await self.stop(request, None, everyone=True)
        return OptionalStopResult(workers=stopped.workers)

    def _chosen(self, principal: Principal, ids: list[str] | None) -> list[Worker]:
        if ids:
            return [self._access.find_managed(principal, worker_id, "stop") for worker_id in ids]
        live = self._store.live_workers()
        return [worker for worker in live if self._access.manages(principal, worker) and not worker.launch.is_utility]

    def _with_descendants(self, chosen: list[Worker]) -> list[Worker]:
        by_id = {worker.id: worker for worker in chosen}
        workers = list(by_id.values())
        for worker in workers:  # The loop also reaches the children that it appends.
            workers += [child for child in self._store.workers_of(worker) if child.id not in by_id]
        return workers

    def _cancel_jobs(self, principal: Principal) -> None:
        """Cancel the caller's active jobs, which would otherwise start more workers."""
        for job in self._store.jobs.open():
            if job.state == "active" and (principal.is_operator or job.mailbox == principal.mailbox):
                self._engine.cancel(job, f"{principal.name} stopped all workers")

    async def _until_ended(self, request: RequestContext, workers: list[Worker]) -> StopResult:
        ended = [await self._records.workers.until_ended(worker) for worker in workers]
        for worker in ended:
            self._access.dismiss(request, worker.id, "interrupted", "question", "choice")
        return StopResult(workers=[worker_view(self._store, worker) for worker in ended])

    def _not_empty_error(self, workers: list[Worker]) -> FleetError:
        left = [worker.id for worker in map(self._records.workers.current, workers) if worker.state is State.STOPPING]
        hint = f"a process may be stuck in the kernel; see `agent_fleet status {left[0]}`"
        return FleetError(ErrorCode.NOT_EMPTY, f"processes are still left in {', '.join(left)}", hint)
