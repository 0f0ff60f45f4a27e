"""OpenCode as a manager."""

from __future__ import annotations

import json
from pathlib import Path

from fleet.drivers.manager_setup import WAIT_SECONDS, ManagerSetup, OwnFile, Setting
from fleet.wire import SERVER_NAME


def edits(setup: ManagerSetup) -> list[OwnFile | Setting]:
    # It merges these. One with comments would lose them if we wrote it.
    files = [setup.folder / name for name in ("opencode.json", "config.json", "opencode.jsonc")]
    server = {"type": "local", "command": setup.server(), "timeout": 2000 * WAIT_SECONDS}
    return [
        Setting(next(filter(_is_plain, files), files[0]), ("mcp", SERVER_NAME), server),
        setup.file("plugins/agent-fleet.js", "opencode-plugin.js"),
        setup.skill(),
    ]


def _is_plain(path: Path) -> bool:
    try:
        json.loads(path.read_bytes() if path.exists() else "{}")
    except ValueError:
        return False
    return True
