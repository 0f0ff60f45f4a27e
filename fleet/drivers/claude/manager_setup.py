"""Sets up Claude Code as a manager."""

from __future__ import annotations

import shlex

from fleet.drivers.manager_setup import ManagerSetup, OwnFile, Setting
from fleet.wire import SERVER_NAME, Json


def edits(setup: ManagerSetup) -> list[OwnFile | Setting]:
    """Return our MCP server, a hook that describes the team when a session starts, and the skill."""
    account = (setup.folder if "CLAUDE_CONFIG_DIR" in setup.env else setup.home) / ".claude.json"
    program, *arguments = setup.server()
    return [
        Setting(account, ("mcpServers", SERVER_NAME), {"type": "stdio", "command": program, "args": arguments}),
        Setting(
            setup.folder / "settings.json", ("hooks", "SessionStart"), greeting(setup.command), "AGENT_FLEET_WORKER"
        ),
        setup.skill(),
    ]


def greeting(command: list[str]) -> Json:
    """Return the hook that tells a new session about its team. It skips workers, which get the user's hooks too."""
    line = f'[ -n "$AGENT_FLEET_WORKER" ] || {shlex.join([*command, "greeting"])}'
    return {"hooks": [{"type": "command", "command": line}]}
