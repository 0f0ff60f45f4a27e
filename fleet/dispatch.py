"""Running a command for a front end: here, or in the daemon."""

from __future__ import annotations

import importlib
from typing import Any

from fleet.client import Client
from fleet.commands.registry import Around, function_of, result_json
from fleet.errors import DAEMON_FAULTS, ErrorCode, FleetError
from fleet.manifest.arguments import check_values
from fleet.manifest.model import Command
from fleet.wire import Json


def dispatch(command: Command, arguments: Json, client: Client) -> Json | None:
    """`arguments` has camelCase keys. A command that only streams has no result."""
    check_values(command, arguments)
    by_name = {p.name: arguments[p.key] for p in command.parameters if p.key in arguments}
    if client.worker_socket and command.where == "here" and not command.scope:
        raise FleetError(ErrorCode.FORBIDDEN, f"a worker may not use `{command.name}`", "ask your manager")
    if arguments.get("ephemeral") and not client.worker_socket:
        return _in_a_temporary_fleet(command, arguments, client)
    if command.where == "here" or (
        command.where == "either" and not client.worker_socket and not client.daemon_is_running()
    ):
        return result_json(function_of(command)(client, **by_name))
    if command.around:
        around: Around = _load(command.around)
        return around(
            arguments, lambda sent: client.call(command.name, sent, is_open_ended=command.is_open_ended) or {}
        )
    try:
        return client.call(command.name, arguments, is_open_ended=command.is_open_ended)
    except FleetError as error:
        if client.worker_socket or not command.fallback or error.code not in DAEMON_FAULTS:
            raise
        client.on_note({"warning": f"{error.message}\nGoing straight to systemd."})
        return result_json(_load(command.fallback)(client, **by_name))


def _load(reference: str) -> Any:
    module, _, name = reference.partition(":")
    return getattr(importlib.import_module(module), name)


def _in_a_temporary_fleet(command: Command, arguments: Json, user: Client) -> Json | None:
    import signal

    from fleet.maintenance.probe import temporary_fleet

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # As when a CI job is cancelled.
    with temporary_fleet(user) as client:
        return client.call(command.name, arguments, is_open_ended=command.is_open_ended)
