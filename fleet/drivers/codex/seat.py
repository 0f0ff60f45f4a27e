"""Codex as a manager."""

from __future__ import annotations

from fleet.drivers.seat import WAIT_SECONDS, OwnFile, Seat, Setting
from fleet.wire import SERVER_NAME


def edits(seat: Seat) -> list[OwnFile | Setting]:
    program, *arguments = seat.server()
    server = {
        "command": program,
        "args": arguments,
        # It passes a server little but HOME and PATH.
        "env_vars": seat.variables,
        # Or the first turn would not wait for it, and would have none of our tools.
        "required": True,
        "startup_timeout_sec": 60,
        "tool_timeout_sec": 2 * WAIT_SECONDS,
    }
    return [Setting(seat.folder / "config.toml", ("mcp_servers", SERVER_NAME), server), seat.skill()]
