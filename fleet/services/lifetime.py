"""Lets a manager renew a worker's lease, or hibernate the worker early."""

from __future__ import annotations

from fleet.errors import ErrorCode, FleetError
from fleet.model.states import READY, State
from fleet.model.worker import Worker
from fleet.reconcile import actions
from fleet.results.spawning import WorkerResult
from fleet.results.status import WorkersResult
from fleet.services.access import Access
from fleet.services.request import RequestContext
from fleet.services.unreachable import UnreachableHosts
from fleet.services.views import worker_view
from fleet.workers import lifecycle
from fleet.workers.core import Core


class LifetimeService:
    """Renews workers' leases, and hibernates workers on request."""

    def __init__(self, core: Core, access: Access) -> None:
        self._core = core
        self._records = core.records
        self._store = core.records.store
        self._access = access
        self._unreachable = UnreachableHosts(core)

    def renew(self, request: RequestContext, ids: list[str] | None) -> WorkersResult:
        """Restart the leases of the named workers, or of all the caller's. If one has ended, none is renewed."""
        request.require_command("renew")
        principal = request.principal
        if ids:
            workers = [self._access.find_managed(principal, worker_id, "renew") for worker_id in ids]
        else:
            workers = [worker for worker in self._store.live_workers() if self._access.manages(principal, worker)]
        for worker in workers:
            self._records.workers.check_is_live(worker, "renew")
        for worker in workers:
            with self._records.workers.changing(worker):
                self._records.renew_lease(worker)
        return WorkersResult(workers=[worker_view(self._store, worker) for worker in workers])

    async def hibernate(self, request: RequestContext, worker_id: str, *, force: bool) -> WorkerResult:
        """End an idle worker's run. Only with `force` does that end processes which its tool calls left running."""
        request.require_command("hibernate")
        worker = self._access.find_managed(request.principal, worker_id, "hibernate")
        leftovers = (
            [] if force or worker.state not in READY else await self._core.runner_of(worker).leftover_processes(worker)
        )
        worker = self._records.workers.current(worker)
        self._records.workers.check_is_live(worker, "hibernate")
        if State.HIBERNATED not in (worker.state, worker.ending):
            self._check_can_hibernate(worker, leftovers)
            lifecycle.apply(self._records, self._core.paths, actions.Hibernate(worker))
        stopping = self._records.workers.until_left(worker, [State.STOPPING])
        worker = await self._unreachable.unless_cut_off(worker, stopping, f"{worker.id} has not hibernated yet")
        return WorkerResult(worker=worker_view(self._store, worker))

    def _check_can_hibernate(self, worker: Worker, leftovers: list[str]) -> None:
        refusal = f"cannot hibernate {worker.id}"
        if not worker.is_long_lived or not worker.resumable:
            raise FleetError(
                ErrorCode.UNSUPPORTED,
                f"{refusal}: it could not be woken",
                f"stop it instead: agent_fleet stop {worker.id}",
            )
        if not self._records.workers.is_at_rest(worker):
            raise FleetError(
                ErrorCode.BUSY,
                f"{refusal}: it is not idle",
                f"wait for its turn to end first: agent_fleet wait {worker.id}",
            )
        if leftovers:
            problem = f"{refusal}: it has left {', '.join(leftovers)} running"
            raise FleetError(ErrorCode.BUSY, problem, "to end those processes too, add --force")
