"""The commands `renew`, `hibernate` and `history`."""

from __future__ import annotations

from typing import Annotated

from fleet.commands import views
from fleet.commands.call import Call
from fleet.commands.common import WorkerId
from fleet.commands.registry import Arg, command
from fleet.commands.transitional import find_own
from fleet.errors import ErrorCode, FleetError
from fleet.wire import Json

Ids = Annotated[list[str] | None, Arg("By default, all of yours. For the operator, that is every worker.", "ID")]


@command("renew", gives="workers", scope="controller")
async def renew(call: Call, ids: Ids = None) -> Json:
    """Start workers' leases afresh."""
    records = call.core.records
    workers = (
        [find_own(call, each, "renew") for each in ids]
        if ids
        else list(filter(call.manages, records.store.live_workers()))
    )
    for worker in workers:
        records.workers.check_is_live(worker, "renew")
    for worker in workers:
        with records.workers.changing(worker):
            records.renew_lease(worker)
    return {"workers": [views.worker(records.store, worker) for worker in workers]}


@command("hibernate", gives="worker", scope="controller")
async def hibernate(
    call: Call,
    id: WorkerId,
    *,
    force: Annotated[bool, Arg("Even if that ends processes which it left running.")] = False,
) -> Json:
    """End an idle worker's processes. Its next message wakes it, with its whole conversation."""
    from fleet.model.states import State
    from fleet.reconcile import actions
    from fleet.workers import lifecycle

    records, worker = call.core.records, find_own(call, id, "hibernate")
    left = [] if force else await call.core.runner.leftover_processes(worker)
    worker = records.workers.current(worker)
    records.workers.check_is_live(worker, "hibernate")
    if worker.state is not State.HIBERNATED and worker.ending is not State.HIBERNATED:
        if not worker.is_long_lived or not worker.resumable:
            raise FleetError(
                ErrorCode.UNSUPPORTED, f"cannot hibernate {worker.id}: it could not be woken", "stop it instead"
            )
        if not records.workers.is_at_rest(worker):
            raise FleetError(
                ErrorCode.BUSY, f"cannot hibernate {worker.id}: it is not idle", f"first: agent_fleet wait {worker.id}"
            )
        if left:
            message = f"cannot hibernate {worker.id}: it has left {', '.join(left)} running"
            raise FleetError(ErrorCode.BUSY, message, "to end those too, add --force")
        lifecycle.apply(records, call.paths, actions.Hibernate(worker))
    return {"worker": views.worker(records.store, await records.workers.until_left(worker, [State.STOPPING]))}


@command("history", gives="workers", scope="controller", reads=True)
async def history(
    call: Call,
    *,
    all: Annotated[bool, Arg("Every manager's, not only yours.")] = False,
    limit: Annotated[int, Arg("How many of the latest to show.", "N")] = 200,
) -> Json:
    """List the workers that still have a record, live or ended."""
    import itertools

    store = call.core.records.store
    shown = (
        w
        for w in store.newest_workers()
        if not w.launch.is_utility and ((all and not call.caller.worker) or call.manages(w))
    )
    return {"workers": [views.worker(store, worker) for worker in itertools.islice(shown, max(0, limit))][::-1]}
