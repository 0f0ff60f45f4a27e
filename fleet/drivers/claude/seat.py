"""Claude Code as a manager."""

from __future__ import annotations

import shlex

from fleet.drivers.seat import OwnFile, Seat, Setting
from fleet.wire import SERVER_NAME, Json


def edits(seat: Seat) -> list[OwnFile | Setting]:
    account = (seat.folder if "CLAUDE_CONFIG_DIR" in seat.env else seat.home) / ".claude.json"
    program, *arguments = seat.server()
    return [
        Setting(account, ("mcpServers", SERVER_NAME), {"type": "stdio", "command": program, "args": arguments}),
        Setting(seat.folder / "settings.json", ("hooks", "SessionStart"), greeting(seat.command), "AGENT_FLEET_WORKER"),
        seat.skill(),
    ]


def greeting(command: list[str]) -> Json:
    """Workers get the user's hooks too, and have no team to be told of."""
    line = f'[ -n "$AGENT_FLEET_WORKER" ] || {shlex.join([*command, "greeting"])}'
    return {"hooks": [{"type": "command", "command": line}]}
