"""Pi as a manager: the extension has the single tool, and MCP the intercom tools beside it."""

from __future__ import annotations

from fleet.drivers.manager_setup import ManagerSetup, OwnFile, Setting
from fleet.wire import SERVER_NAME


def edits(setup: ManagerSetup) -> list[OwnFile | Setting]:
    program, *arguments = setup.server()  # Our progress notes keep it waiting.
    server = {"command": program, "args": [*arguments, "--single", "--family=intercom"], "exposure": "direct"}
    return [
        setup.file("extensions/agent-fleet.js", "pi-extension.js"),
        Setting(setup.folder / "mcp.json", ("mcpServers", SERVER_NAME), server),
        setup.skill(),
    ]
