"""The command that starts the dashboard."""

from __future__ import annotations

from fleet.client import Client
from fleet.commands.registry import command
from fleet.terminal import check_terminal


@command("top", where="here", served="people")
def top(client: Client) -> None:
    """Watch every worker live, and steer them by key."""
    check_terminal("top", "`agent_fleet list` and `agent_fleet events --follow` work in a pipe")
    from fleet.tui.app import Top

    client.call("unread", {})  # So that a fault is told in plain text.
    Top(client).run()
