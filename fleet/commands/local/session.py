"""Defines the command that a manager's harness runs when its session ends."""

from __future__ import annotations

from fleet.client import Client
from fleet.commands.registry import command
from fleet.wire import Json


@command("session-ended", where="here", hidden=True)
def session_ended(client: Client) -> Json:
    """Tell the daemon that a manager's session is ending. If no daemon is running, do nothing."""
    if not client.daemon_is_running():
        return {}
    return client.call("manager-leaves", {}) or {}
