"""Defines the command that starts the dashboard."""

from __future__ import annotations

from fleet.client import Client
from fleet.commands.registry import command
from fleet.terminal import check_terminal


@command("top", where="here", served="people")
def top(client: Client) -> None:
    """Watch every worker in a live dashboard, and control the workers from the keyboard."""
    check_terminal("top", "`agent_fleet list` and `agent_fleet events --follow` work in a pipe")
    from fleet.tui.app import Top  # Textual is slow to import, so the check above comes first.

    client.call("unread", {})  # A broken daemon is then reported as plain text, before the screen is taken.
    Top(client).run()
