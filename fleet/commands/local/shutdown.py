"""Defines the commands `shutdown` and `uninstall`. They end the daemon, so they cannot run in it."""

from __future__ import annotations

import contextlib
from typing import TypeVar

from fleet.client import Client
from fleet.commands.registry import command
from fleet.errors import DAEMON_FAULTS, ErrorCode, FleetError
from fleet.hosts import registry
from fleet.results.stopping import ShutdownResult, StoppedHostView, StoppedUnitView, UninstallResult
from fleet.results.views import WorkerView
from fleet.wire import OPERATOR, Json

Outcome = TypeVar("Outcome", bound=ShutdownResult)


@command("shutdown", where="here", served="people", destroys=True)
def shutdown(client: Client) -> ShutdownResult:
    """Stop every worker, the daemon and the cleanup timer.

    If this fleet has a private systemd, that stops too, and so do Nomad's server and our units on other hosts.
    Conversations are kept, and the next command starts whatever it needs again.
    """
    return _unless_host_is_left(_take_down(client, with_timer=False), "shutdown")


@command("uninstall", where="here", served="people", destroys=True)
def uninstall(client: Client) -> UninstallResult:
    """Shut down, and remove all of agent-fleet's systemd units, here and on other hosts.

    Your config and the state folder are kept, and so are the workspaces on other hosts.
    """
    stopped = _take_down(client, with_timer=True)
    given = {name: value for name, value in stopped if name in stopped.model_fields_set}
    return _unless_host_is_left(UninstallResult(**given, state=str(client.paths.state)), "uninstall")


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
    result = ShutdownResult(workers=stopped, was_running=was_running)
    if registry.has_fleet_id(client.paths) and (hosts := _take_down_hosts(client, removes_units=with_timer)):
        result.hosts = hosts
    return result


def _take_down_hosts(client: Client, *, removes_units: bool) -> list[StoppedHostView]:
    """Stop what runs for other hosts, here and there. The daemon must be gone, or it would start Nomad again."""
    # A fleet that has never had another host need not wait for these imports.
    from fleet.maintenance.hosts import at_home, shutting_down

    if not client.user_manager.private:  # A private manager has already ended, with all of its units.
        at_home.stop_units(client, removes=removes_units)
    return shutting_down.stop_hosts(client, removes_units=removes_units)


def _unless_host_is_left(result: Outcome, command_name: str) -> Outcome:
    """Return the result, or raise an error that carries it if our units on some host may still be running."""
    problems = {host.name: host.problem for host in result.hosts if host.problem}
    if not problems:
        return result
    reasons = "".join(f"\n  {problem.message}" for problem in problems.values())
    message = f"everything has stopped here, but workers and units may still be running on {', '.join(problems)}:"
    hint = (
        f"when the host is back, repeat `agent_fleet {command_name}`. "
        f"If it is gone for good: agent_fleet host remove {next(iter(problems))} --force"
    )
    raise FleetError(ErrorCode.HOST_UNREACHABLE, message + reasons, hint, **result.to_json())


def _stop_all(client: Client) -> list[WorkerView] | list[StoppedUnitView]:
    try:
        answer = client.call("stop", {"all": True})
    except FleetError as error:
        if error.code == ErrorCode.HOST_UNREACHABLE:
            # The other workers have stopped. Each host is tried again over SSH, which works with any build.
            return _views(error.details.get("workers", []))
        if error.code not in DAEMON_FAULTS:
            raise
        # The D-Bus client is slow to import, and a working daemon makes it needless.
        from fleet.maintenance.stop_fallback import stop_through_systemd

        client.on_note({"warning": f"{error.message}\nThe command asks systemd directly instead."})
        return stop_through_systemd(client, all=True).workers
    return _views(answer["workers"] if answer else [])


def _views(workers: list[Json]) -> list[WorkerView] | list[StoppedUnitView]:
    try:
        return [WorkerView.model_validate(worker) for worker in workers]
    except TypeError:  # A daemon of a later release may send more fields, which must not prevent the shutdown.
        return [StoppedUnitView(id=each["id"], unit=each["unit"], state=each["state"]) for each in workers]
