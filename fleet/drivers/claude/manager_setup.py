"""Claude Code as a manager."""

from __future__ import annotations

import shlex

from fleet.drivers.manager_setup import ManagerSetup, OwnFile, Setting
from fleet.wire import SERVER_NAME, Json


def edits(setup: ManagerSetup) -> list[OwnFile | Setting]:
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
    """Workers get the user's hooks too, and have no team to be told of."""
    line = f'[ -n "$AGENT_FLEET_WORKER" ] || {shlex.join([*command, "greeting"])}'
    return {"hooks": [{"type": "command", "command": line}]}
