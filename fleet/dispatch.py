"""Runs a command for a front end, either in the caller's process or in the daemon.

Most commands run in the daemon, so whatever only the others need is imported where it is used.
"""

from __future__ import annotations

from fleet.client import Client
from fleet.errors import DAEMON_FAULTS, ErrorCode, FleetError
from fleet.manifest.arguments import check_values
from fleet.manifest.model import Command
from fleet.quick_typing import TYPE_CHECKING, Any
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.commands.registry import Around


def dispatch(command: Command, arguments: Json, client: Client) -> Json | None:
    """Run a command in this process or in the daemon, as the command's definition says, and return its result.

    `arguments` has camelCase keys. The result is None for a command that only streams output.
    """
    check_values(command, arguments)
    in_worker = bool(client.worker_socket)
    if in_worker and command.where == "here" and not command.scope:
        raise FleetError(ErrorCode.FORBIDDEN, f"a worker may not use `{command.name}`", "ask your manager")
    if arguments.get("ephemeral") and not in_worker:
        return _in_a_temporary_fleet(command, arguments, client)
    if command.where == "here":
        return _run_here(command, client, arguments)
    if command.where == "either" and not in_worker and not client.daemon_is_running():
        from fleet.services.local_context import CallerContext

        caller = CallerContext(paths=client.paths, cwd=client.cwd, env=client.env, worker=None)
        return _run_here(command, caller, arguments)
    if command.around:
        return _call_around(command, arguments, client)
    try:
        return _call_daemon(command, arguments, client)
    except FleetError as error:
        if in_worker or not command.fallback or error.code not in DAEMON_FAULTS:
            raise
        client.on_note({"warning": f"{error.message}\nThe command asks systemd directly instead."})
        return _run_here(command, client, arguments, function=command.fallback)


def _run_here(command: Command, caller: object, arguments: Json, *, function: str | None = None) -> Json | None:
    """Run a command in this process, with its own function unless `function` names another."""
    from fleet.commands.registry import function_of, result_json

    keywords = {each.name: arguments[each.key] for each in command.parameters if each.key in arguments}
    return result_json((_load(function) if function else function_of(command))(caller, **keywords))


def _call_around(command: Command, arguments: Json, client: Client) -> Json | None:
    """Call the daemon through the command's `around` function, if it has one."""
    if not command.around:
        return _call_daemon(command, arguments, client)
    around: Around = _load(command.around)
    return around(arguments, lambda sent: _call_daemon(command, sent, client) or {})


def _call_daemon(command: Command, arguments: Json, client: Client) -> Json | None:
    return client.call(command.name, arguments, is_open_ended=command.is_open_ended)


def _load(reference: str) -> Any:
    """Import and return the function that the manifest names as "module:name"."""
    module, _, name = reference.partition(":")
    return getattr(__import__(module, fromlist=[name]), name)


def _in_a_temporary_fleet(command: Command, arguments: Json, own_fleet: Client) -> Json | None:
    import signal

    from fleet.maintenance.temporary_fleet import correct_hint, temporary_fleet

    # The fleet must be removed after a SIGTERM too, as when a CI job is cancelled.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with temporary_fleet(own_fleet) as client:
        try:
            return _call_around(command, arguments, client)
        except FleetError as error:
            correct_hint(error)
            raise
