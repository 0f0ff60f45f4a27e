"""stop, shutdown and uninstall."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Annotated

from fleet.commands import views
from fleet.commands.call import Call
from fleet.commands.registry import Arg, command
from fleet.commands.transitional import find_own, within
from fleet.errors import DAEMON_FAULTS, ErrorCode, FleetError, unknown
from fleet.wire import OPERATOR, Json

if TYPE_CHECKING:
    from fleet.client import Client

_STOP_SECONDS = 60


def stop_through_systemd(client: Client, ids: list[str] | None = None, *, all: bool = False) -> Json:
    """The records catch up when the daemon next runs."""
    import asyncio

    from fleet.credentials import environment
    from fleet.systemd.manager import SystemdClient
    from fleet.workers import record_backup

    _check_choice(ids, all)
    if all and client.manager not in (None, OPERATOR):
        raise FleetError(ErrorCode.DAEMON, "cannot tell which workers are yours without the records", "name them")
    paths, user_manager = client.paths, client.user_manager

    def is_wanted(worker_id: str) -> bool:
        return not ids or worker_id.lower() in map(str.lower, ids)

    # So that none of them restarts, or wakes.
    spares = [worker for worker in record_backup.saved_records(paths) if is_wanted(worker.id)]
    for worker in spares:
        environment.revoke(paths, worker.spawn_id)

    async def stop_units() -> list[str]:
        with contextlib.closing(
            await SystemdClient.connect(user_manager.runtime, from_outside=user_manager.private)
        ) as manager:
            units = [*(worker.unit for worker in spares), *await manager.units(paths.worker_units)]
            known = {paths.worker_of_unit(unit).lower(): unit for unit in units}
            chosen = [unit for worker_id, unit in known.items() if is_wanted(worker_id)]
            await asyncio.gather(*map(manager.stop_and_wait, chosen))
            if missing := [worker_id for worker_id in ids or [] if worker_id.lower() not in known]:
                raise unknown("worker", missing[0], known, "no unit of that worker is running")
            return chosen

    units = asyncio.run(stop_units())
    return {"workers": [{"id": paths.worker_of_unit(unit), "unit": unit, "state": "stopped"} for unit in units]}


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
    from fleet.model.reason import Reason
    from fleet.model.states import State

    _check_choice(ids, all)
    records = call.core.records
    named = (
        (find_own(call, worker_id, "stop") for worker_id in ids)
        if ids
        else (
            worker for worker in records.store.live_workers() if call.manages(worker) and not worker.launch.is_utility
        )
    )
    chosen = {worker.id: worker for worker in named}
    workers = list(chosen.values())
    for worker in workers:
        workers += [child for child in records.store.workers_of(worker) if child.id not in chosen]
    for worker in workers:
        records.workers.begin_stop(
            worker, State.STOPPED, Reason(code=ErrorCode.STOPPED, message=f"stopped by {call.caller.name}")
        )
    for job in records.store.jobs.open() if all else []:  # Or they would start more.
        if job.state == "active" and (call.caller.is_operator or job.mailbox == call.caller.mailbox):
            call.engine.cancel(job, f"{call.caller.name} stopped all workers")

    async def all_ended() -> list[Json]:
        ended = [await records.workers.until_ended(worker) for worker in workers]
        for worker in ended:
            call.dismiss(worker.id, "interrupted", "question", "choice")
        return [views.worker(records.store, worker) for worker in ended]

    def late() -> FleetError:
        left = [worker.id for worker in map(records.workers.current, workers) if worker.state is State.STOPPING]
        hint = f"a process may be stuck in the kernel; see `agent_fleet status {left[0]}`"
        return FleetError(ErrorCode.NOT_EMPTY, f"processes are still left in {', '.join(left)}", hint)

    return {"workers": await within(call, _STOP_SECONDS, all_ended(), late)}


@command("wind-down", hidden=True)
async def wind_down(call: Call) -> Json:
    """After `stop --all`: let the last looks at workspaces finish, and then stop our own workers too."""
    import asyncio

    from fleet.workers.changes import WORKSPACES

    records = call.core.records
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(10):
            await records.changes.until([WORKSPACES], lambda: None if records.store.changed_workspace() else True)
    trials = [worker.id for worker in records.store.live_workers()]
    return await stop(call, trials) if trials else {}


@command("session-ended", where="here", hidden=True)
def session_ended(client: Client) -> Json:
    """A manager's session is ending. With no daemon it has no worker, and none is started to find that out."""
    return (client.daemon_is_running() and client.call("manager-leaves", {})) or {}


@command("manager-leaves", hidden=True)
async def manager_leaves(call: Call) -> Json:
    """Stop its workers, if the config says so. The operator's workers are everyone's, and so stay."""
    from fleet.settings import load as settings

    if settings.load(call.paths.config, call.env).config.cleanup_on_shutdown and not call.caller.is_operator:
        return await stop(call, all=True)
    return {}


@command("shutdown", where="here", gives="workers wasRunning", served="people", destroys=True)
def shutdown(client: Client) -> Json:
    """Stop every worker, the daemon and the timer, and the private systemd if this fleet has one.

    Conversations are kept. The next command starts what it needs again.
    """
    return _take_down(client, with_timer=False)


@command("uninstall", where="here", gives="workers wasRunning state", served="people", destroys=True)
def uninstall(client: Client) -> Json:
    """Shut down, and remove every unit of ours. Your config and the state folder are kept."""
    return {**_take_down(client, with_timer=True), "state": str(client.paths.state)}


def _take_down(client: Client, *, with_timer: bool) -> Json:
    was_running, client.manager = client.is_set_up(), OPERATOR
    # A hibernated worker needs nothing to be running.
    has_workers = was_running or any(client.paths.spawn_folder("").glob("*"))
    stopped = (has_workers and _stop_all(client)) or {"workers": []}
    with contextlib.suppress(FleetError):
        if client.daemon_is_running():
            client.call("wind-down", {})
    if has_workers or (with_timer and not client.user_manager.private):
        client.take_down(with_timer=with_timer)
    return {**stopped, "wasRunning": was_running}


def _stop_all(client: Client) -> Json | None:
    try:
        return client.call("stop", {"all": True})
    except FleetError as error:
        if error.code not in DAEMON_FAULTS:
            raise
        client.on_note({"warning": f"{error.message}\nGoing straight to systemd."})
        return stop_through_systemd(client, all=True)


def _check_choice(ids: list[str] | None, everyone: bool) -> None:
    if bool(ids) == everyone:
        raise FleetError(
            ErrorCode.USAGE, "name the workers to stop, or give --all, but not both", "see `agent_fleet list`"
        )
