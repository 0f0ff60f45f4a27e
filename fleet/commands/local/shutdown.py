"""Defines the commands `shutdown` and `uninstall`. They end the daemon, so they cannot run in it."""

from __future__ import annotations

import contextlib

from fleet.client import Client
from fleet.commands.registry import command
from fleet.errors import DAEMON_FAULTS, FleetError
from fleet.results.stopping import ShutdownResult, StoppedUnitView, UninstallResult
from fleet.results.views import WorkerView
from fleet.wire import OPERATOR


@command("shutdown", where="here", served="people", destroys=True)
def shutdown(client: Client) -> ShutdownResult:
    """Stop every worker, the daemon and the cleanup timer.

    If this fleet has a private systemd, that stops too. Conversations are kept, and the next command starts whatever it
    needs again.
    """
    return _take_down(client, with_timer=False)


@command("uninstall", where="here", served="people", destroys=True)
def uninstall(client: Client) -> UninstallResult:
    """Shut down, and remove all of agent-fleet's systemd units.

    Your config and the state folder are kept.
    """
    return UninstallResult(**dict(_take_down(client, with_timer=True)), state=str(client.paths.state))


def _take_down(client: Client, *, with_timer: bool) -> ShutdownResult:
    was_running = client.is_set_up()
    client.manager = OPERATOR
    # A hibernated worker needs nothing to be running.
    has_workers = was_running or any(client.paths.spawn_folder("").glob("*"))
    stopped = _stop_all(client) if has_workers else []
    with contextlib.suppress(FleetError):
        if client.daemon_is_running():
            client.call("wind-down", {})
    if has_workers or (with_timer and not client.user_manager.private):
        client.take_down(with_timer=with_timer)
    return ShutdownResult(workers=stopped, was_running=was_running)


def _stop_all(client: Client) -> list[WorkerView] | list[StoppedUnitView]:
    try:
        answer = client.call("stop", {"all": True})
    except FleetError as error:
        if error.code not in DAEMON_FAULTS:
            raise
        # The D-Bus client is slow to import, and a working daemon makes it needless.
        from fleet.maintenance.stop_fallback import stop_through_systemd

        client.on_note({"warning": f"{error.message}\nThe command asks systemd directly instead."})
        return stop_through_systemd(client, all=True).workers
    workers = answer["workers"] if answer else []
    try:
        return [WorkerView.model_validate(worker) for worker in workers]
    except TypeError:  # A daemon of a later release may show more, and that must not keep the fleet from ending.
        return [StoppedUnitView(id=each["id"], unit=each["unit"], state=each["state"]) for each in workers]
