"""Running a command for a front end: here, or in the daemon."""

from __future__ import annotations

from fleet.client import Client
from fleet.commands.registry import Command
from fleet.errors import FleetError
from fleet.wire import Json


def dispatch(command: Command, arguments: Json, client: Client) -> Json | None:
    """`arguments` has camelCase keys. A command that only streams has no result."""
    by_name = {p.name: arguments[p.key] for p in command.parameters() if p.key in arguments}
    if command.where == "here" or (command.where == "either" and not client.daemon_is_running()):
        return dict(command.function(client, **by_name))
    try:
        return client.call(command.name, arguments)
    except FleetError as error:
        if not command.fallback or error.code not in ("daemon", "database", "state_in_use"):
            raise
        client.on_note({"warning": f"{error.message}\nGoing straight to systemd."})
        return dict(command.fallback(client, **by_name))
