"""Sets up OpenCode as a manager."""

from __future__ import annotations

import json
from pathlib import Path

from fleet.drivers.manager_setup import WAIT_SECONDS, ManagerSetup, OwnFile, Setting
from fleet.wire import SERVER_NAME


def edits(setup: ManagerSetup) -> list[OwnFile | Setting]:
    """Return our MCP server, a plugin that announces workers' news, and the skill."""
    # OpenCode merges these files. We choose one without comments, since writing a file would drop them.
    files = [setup.folder / name for name in ("opencode.json", "config.json", "opencode.jsonc")]
    config_file = next(filter(_is_plain_json, files), files[0])
    server = {"type": "local", "command": setup.server(), "timeout": 2000 * WAIT_SECONDS}
    return [
        Setting(config_file, ("mcp", SERVER_NAME), server),
        setup.file("plugins/agent-fleet.js", "opencode-plugin.js"),
        setup.skill(),
    ]


def _is_plain_json(path: Path) -> bool:
    try:
        json.loads(path.read_bytes() if path.exists() else "{}")
    except ValueError:
        return False
    return True
