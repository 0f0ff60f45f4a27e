"""Letting a person into a worker's sandbox. While they hold it, its run has no harness of ours, and its mail waits."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping

from fleet.errors import FleetError
from fleet.routing.route import Wishes
from fleet.store.records import Reason, Worker
from fleet.store.states import ENDED, READY, Delivery, State
from fleet.workers import admission
from fleet.workers.authority import Caller
from fleet.workers.supervisor import Supervisor


def check_can_open(fleet: Supervisor, worker: Worker) -> None:
    launch, shell = worker.launch, f"`agent_fleet shell {worker.id}` still works"
    if not launch.capabilities.opens:
        raise FleetError(
            "unsupported", f"{launch.title} cannot take up this conversation in an interface of its own", shell
        )
    if not worker.conversation.session_id:
        raise FleetError("unsupported", f"{worker.id} has no conversation yet", shell)
    if worker.ended_at is None and not worker.takes_letters and not worker.at_terminal:
        raise FleetError("busy", f"{worker.id} does one task, and then stops", f"open it when it has ended; {shell}")
    if any(message.state is not Delivery.QUEUED for message in fleet.ledger.store.open_messages(worker.spawn_id)):
        raise FleetError("busy", f"{worker.id} is in a turn", f"first: agent_fleet interrupt {worker.id}")


@contextlib.asynccontextmanager
async def held(
    fleet: Supervisor, worker: Worker, request_id: str, env: Mapping[str, str], *, needs_login: bool
) -> AsyncIterator[Worker]:
    ledger = fleet.ledger
    if worker.state is State.STOPPING and not worker.may_come_back:
        worker = await ledger.until_ended(worker)
    if worker.at_terminal not in (None, request_id) and worker.state not in ENDED:
        raise FleetError("busy", f"{worker.id} is open in another terminal", "leave it there first")
    if worker.state in ENDED:
        worker = _revive(fleet, worker, request_id, env)
    with ledger.changing(worker):
        worker.at_terminal = request_id
    with fleet.caller_present(worker.spawn_id):
        try:
            yield await _until_bare(fleet, worker, needs_login)
        finally:
            if ledger.store.is_live(worker.spawn_id):
                with ledger.changing(now := ledger.current(worker)):
                    now.at_terminal = None
            if worker.tethered:
                ledger.begin_stop(worker, State.STOPPED, Reason(code="stopped", message="its terminal was closed"))
                await ledger.until_ended(worker)


def _revive(fleet: Supervisor, worker: Worker, request_id: str, env: Mapping[str, str]) -> Worker:
    """Spawn an ended worker for one visit, under its own manager. Its settings are put back when the visit ends."""
    launch = worker.launch
    wishes = Wishes(harness=launch.harness, network=launch.network, cwd=launch.cwd)
    spawn = admission.Spawn(request_id, worker.id, None, wishes, False, True, Caller(worker.manager), launch.cwd, env)
    return admission.admit(fleet.ledger, fleet.home, spawn._replace(at_terminal=True))


async def _until_bare(fleet: Supervisor, worker: Worker, needs_login: bool) -> Worker:
    def arrived() -> Worker | None:
        now = fleet.ledger.current(worker)
        if now.state in ENDED and now.reason:
            raise FleetError(now.reason.code, f"cannot enter {now.id}: {now.reason.message}", now.reason.hint)
        lacks_login = needs_login and not now.token and fleet.logins.view(now)
        return now if now.is_bare and now.state in READY and not lacks_login else None

    while True:  # A login that is lost in its renewal changes no record, so nothing would wake us.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(1):
                return await fleet.ledger.until([worker.id], arrived)
