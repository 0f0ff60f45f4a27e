"""stop and shutdown."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from fleet.commands import views
from fleet.commands.common import find_own, within
from fleet.commands.registry import Arg, Call, command
from fleet.errors import FleetError, unknown
from fleet.wire import OPERATOR, Json

if TYPE_CHECKING:
    from fleet.client import Client

_STOP_SECONDS = 60


def stop_through_systemd(client: Client, ids: list[str] | None = None, *, all: bool = False) -> Json:
    """The records catch up when the daemon next runs."""
    import asyncio

    from fleet.systemd.manager import Manager

    _check_choice(ids, all)
    if all and client.manager not in (None, OPERATOR):
        raise FleetError("daemon", "cannot tell which workers are yours without the records", "name them")
    home, seat = client.home, client.seat

    async def stop_units() -> list[str]:
        manager = await Manager.connect(seat.runtime, from_outside=seat.private)
        try:
            running = {home.worker_of_unit(unit).lower(): unit for unit in await manager.units(home.worker_units)}
            for worker_id in ids or []:
                if worker_id.lower() not in running:
                    raise unknown("worker", worker_id, running, "no unit of that worker is running")
            units = [running[worker_id.lower()] for worker_id in ids] if ids else list(running.values())
            await asyncio.gather(*map(manager.stop_and_wait, units))
            return units
        finally:
            manager.close()

    units = asyncio.run(stop_units())
    return {"workers": [{"id": home.worker_of_unit(unit), "unit": unit, "state": "stopped"} for unit in units]}


@command("stop", gives="workers", scope="controller", served="default", destroys=True, fallback=stop_through_systemd)
async def stop(
    call: Call,
    ids: Annotated[list[str] | None, Arg("The workers' ids.", "ID")] = None,
    *,
    all: Annotated[bool, Arg("All of yours; for the operator, all.")] = False,
) -> Json:
    """Stop workers, and all that they started.

    It checks that nothing is left, and is safe to repeat. Spawning the id again resumes the conversation.
    """
    from fleet.store.records import Reason
    from fleet.store.states import State
    from fleet.workers.authority import controllers_of

    _check_choice(ids, all)
    ledger = call.fleet.ledger
    live = ledger.store.live_workers()
    named = (find_own(call, worker_id, "stop") for worker_id in ids) if ids else filter(call.manages, live)
    chosen = {worker.id: worker for worker in named}
    below = [worker for worker in live if any(each.id in chosen for each in controllers_of(ledger.store, worker))]
    workers = list((chosen | {worker.id: worker for worker in below}).values())
    for worker in workers:
        ledger.begin_stop(worker, State.STOPPED, Reason(code="stopped", message=f"stopped by {call.caller.name}"))

    async def all_ended() -> list[Json]:
        ended = [await ledger.until_ended(worker) for worker in workers]
        for worker in ended:
            call.dismiss(worker, "interrupted", "question", "choice")
        return [views.worker(ledger.store, worker) for worker in ended]

    def late() -> FleetError:
        left = [worker.id for worker in map(ledger.current, workers) if worker.state is State.STOPPING]
        hint = f"a process may be stuck in the kernel; see `agent_fleet status {left[0]}`"
        return FleetError("not_empty", f"processes are still left in {', '.join(left)}", hint)

    return {"workers": await within(call, _STOP_SECONDS, all_ended(), late)}


@command("session-ended", where="here", hidden=True)
def session_ended(client: Client) -> Json:
    """A manager's session is ending. With no daemon it has no worker, and none is started to find that out."""
    return (client.daemon_is_running() and client.call("manager-leaves", {})) or {}


@command("manager-leaves", hidden=True)
async def manager_leaves(call: Call) -> Json:
    """Stop its workers, if the config says so. The operator's workers are everyone's, and so stay."""
    from fleet.routing import settings

    if settings.load(call.home.config, call.env).config.cleanup_on_shutdown and not call.caller.is_operator:
        return await stop(call, all=True)
    return {}


@command("shutdown", where="here", gives="workers wasRunning", served="people", destroys=True)
def shutdown(client: Client) -> Json:
    """Stop every worker and the daemon, and the private systemd if this fleet has one.

    Conversations are kept. The next command starts what it needs again.
    """
    from fleet.commands.dispatch import dispatch
    from fleet.commands.registry import COMMANDS

    if not client.is_set_up():
        return {"workers": [], "wasRunning": False}
    client.manager = OPERATOR
    stopped = dispatch(COMMANDS["stop"], {"all": True}, client)
    assert stopped
    client.take_down()
    return {**stopped, "wasRunning": True}


def _check_choice(ids: list[str] | None, everyone: bool) -> None:
    if bool(ids) == everyone:
        raise FleetError("usage", "name the workers to stop, or give --all, but not both", "see `agent_fleet list`")
