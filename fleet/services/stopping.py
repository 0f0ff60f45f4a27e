"""Stops workers for callers."""

from __future__ import annotations

import asyncio
import contextlib

from fleet.errors import ErrorCode, FleetError
from fleet.jobs.engine import JobEngine
from fleet.model.principal import Principal
from fleet.model.reason import Reason
from fleet.model.states import ENDED, State
from fleet.model.worker import Worker
from fleet.reconcile.watchdog import GRACE_SECONDS
from fleet.results.stopping import OptionalStopResult, StopResult
from fleet.services.access import Access
from fleet.services.request import RequestContext
from fleet.services.unreachable import UnreachableHosts
from fleet.services.views import worker_view
from fleet.settings import load as settings
from fleet.workers import run_ending
from fleet.workers.changes import WORKSPACES
from fleet.workers.core import Core
from fleet.workers.stop_targets import check_stop_targets
from fleet.workspaces import moving

_STOP_SECONDS = 60
_SNAPSHOT_SECONDS = 10


class StoppingService:
    """Stops workers together with their children, and waits until none of their processes is left."""

    def __init__(self, core: Core, access: Access, *, engine: JobEngine) -> None:
        self._core = core
        self._records = core.records
        self._store = core.records.store
        self._unreachable = UnreachableHosts(core)
        self._access = access
        self._engine = engine
        self._paths = core.paths

    async def stop(
        self, request: RequestContext, ids: list[str] | None, *, everyone: bool = False, force: bool = False
    ) -> StopResult:
        """Stop the named workers or, with `everyone`, all of the caller's workers and active jobs.

        A worker on an unreachable host is stopped when that host returns. With `force`, it is given up at once.
        """
        request.require_command("stop")
        principal = request.principal
        check_stop_targets(ids, everyone=everyone)
        workers = self._with_descendants(self._chosen(principal, ids))
        reason = Reason(code=ErrorCode.STOPPED, message=f"stopped by {principal.name}")
        for worker in workers:
            self._records.workers.begin_stop(worker, State.STOPPED, reason)
        if everyone:
            self._cancel_jobs(principal)
        ending = self._until_ended(request, workers, give_up_for=reason if force else None)
        return await request.within(_STOP_SECONDS, ending, lambda: self._not_empty_error(workers))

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

    async def _until_ended(
        self, request: RequestContext, workers: list[Worker], *, give_up_for: Reason | None
    ) -> StopResult:
        records = self._records
        grace = 0 if give_up_for else GRACE_SECONDS
        for worker in workers:
            await self._unreachable.has_ended(worker, grace=grace)
        if give_up_for:
            await self._give_up(request, workers, give_up_for)
        current = [records.workers.current(worker) for worker in workers]
        for worker in current:
            self._access.dismiss(request, worker.id, "interrupted", "question", "choice")
        result = StopResult(workers=[worker_view(self._store, worker) for worker in current])
        if left := [worker for worker in current if worker.state not in ENDED]:
            raise self._unreachable_error(left, result)
        return result

    async def _give_up(self, request: RequestContext, workers: list[Worker], reason: Reason) -> None:
        """Give up those of the workers whose hosts are unreachable, and say what that means."""
        await self._unreachable.until_known(workers)
        hosts = {worker.id: self._unreachable.host_of(worker) for worker in workers}
        cut_off = [self._records.workers.current(worker) for worker in workers if hosts[worker.id]]
        for worker in cut_off:
            if worker.runs_on:
                until = "its watchdog ends them" if worker.watchdog_seconds else f"{worker.runs_on} returns"
                request.warn(f"{worker.id} is given up, but its processes may go on until {until}")
            run_ending.give_up_run(self._core, worker, reason)
        for worker in cut_off:
            host = hosts[worker.id] or ""
            await self._records.workers.until_ended(worker)
            if staying := await moving.abandon_workspace_of(self._core, worker, host):
                request.warn(f"the workspace of {worker.id} stays on {host}, where {', '.join(staying)} use it too")
            else:
                request.warn(
                    f"{worker.id} keeps only the work and the conversation that the home had saved from {host}"
                )

    def _unreachable_error(self, left: list[Worker], result: StopResult) -> FleetError:
        ids = [worker.id for worker in left]
        hosts = ", ".join(dict.fromkeys(worker.runs_on or "its host" for worker in left))
        problem = (
            f"cannot stop {', '.join(ids)} now, because the home cannot reach {hosts}. "
            "The stop is recorded, and is carried out when the host returns"
        )
        hint = f"to give up at once, and lose what is not saved at home: agent_fleet stop --force {' '.join(ids)}"
        return FleetError(ErrorCode.HOST_UNREACHABLE, problem, hint, unreachable=ids, **result.to_json())

    def _not_empty_error(self, workers: list[Worker]) -> FleetError:
        left = [worker.id for worker in map(self._records.workers.current, workers) if worker.state is State.STOPPING]
        hint = f"a process may be stuck in the kernel; see `agent_fleet status {left[0]}`"
        return FleetError(ErrorCode.NOT_EMPTY, f"processes are still left in {', '.join(left)}", hint)
