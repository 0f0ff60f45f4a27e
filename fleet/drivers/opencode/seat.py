"""OpenCode as a manager."""

from __future__ import annotations

import json
from pathlib import Path

from fleet.drivers.seat import WAIT_SECONDS, OwnFile, Seat, Setting
from fleet.wire import SERVER_NAME


def edits(seat: Seat) -> list[OwnFile | Setting]:
    # It merges these. One with comments would lose them if we wrote it.
    files = [seat.folder / name for name in ("opencode.json", "config.json", "opencode.jsonc")]
    server = {"type": "local", "command": seat.server(), "timeout": 2000 * WAIT_SECONDS}
    return [
        Setting(next(filter(_is_plain, files), files[0]), ("mcp", SERVER_NAME), server),
        seat.file("plugins/agent-fleet.js", "opencode-plugin.js"),
        seat.skill(),
    ]


def _is_plain(path: Path) -> bool:
    try:
        json.loads(path.read_bytes() if path.exists() else "{}")
    except ValueError:
        return False
    return True
