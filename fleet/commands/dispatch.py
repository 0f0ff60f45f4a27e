"""Running a command for a front end: here, or in the daemon."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from fleet.client import Client
from fleet.commands.arguments import check_values
from fleet.commands.registry import Command
from fleet.errors import FleetError
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.commands.tools import Use


def use_tool(client: Client, use: Use) -> Json | FleetError:
    """Run a tool call. Its result or error includes every warning, and the count of unread mail."""
    notes: list[Json] = []
    client.as_tool, client.on_note = True, notes.append
    try:
        outcome: Json | FleetError = dispatch(use.command, use.arguments, client) or {}
    except FleetError as error:
        outcome = error
    except OSError as error:
        outcome = FleetError("system", str(error), "check that path, and its permissions")
    document = outcome.details if isinstance(outcome, FleetError) else outcome
    if "unread" not in document:
        document["unread"] = 0
        # A daemon that did not answer the call would only keep the caller waiting past its deadline.
        if client.home.database.exists() and "mayBeCarriedOut" not in document:
            with contextlib.suppress(FleetError):  # The count is an extra, and must not hide the call's own result.
                document |= client.call("unread", {}) or {}
    return use.with_warnings(outcome, notes)


def dispatch(command: Command, arguments: Json, client: Client) -> Json | None:
    """`arguments` has camelCase keys. A command that only streams has no result."""
    check_values(command, arguments)
    by_name = {p.name: arguments[p.key] for p in command.parameters() if p.key in arguments}
    if client.gateway and command.where == "here" and not command.scope:
        raise FleetError("forbidden", f"a worker may not use `{command.name}`", "ask your manager")
    if arguments.get("ephemeral") and not client.gateway:
        return _in_a_temporary_fleet(command, arguments, client)
    if command.where == "here" or (command.where == "either" and not client.gateway and not client.daemon_is_running()):
        result: Json | None = command.function(client, **by_name)
        return result
    if command.around:
        return command.around(
            arguments, lambda sent: client.call(command.name, sent, is_open_ended=command.is_open_ended) or {}
        )
    try:
        return client.call(command.name, arguments, is_open_ended=command.is_open_ended)
    except FleetError as error:
        if client.gateway or not command.fallback or error.code not in ("daemon", "database", "state_in_use", "system"):
            raise
        client.on_note({"warning": f"{error.message}\nGoing straight to systemd."})
        return dict(command.fallback(client, **by_name))


def _in_a_temporary_fleet(command: Command, arguments: Json, user: Client) -> Json | None:
    import signal

    from fleet.upkeep.trial import temporary_fleet

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # As when a CI job is cancelled.
    with temporary_fleet(user) as client:
        return client.call(command.name, arguments, is_open_ended=command.is_open_ended)
