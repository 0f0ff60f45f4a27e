"""Sets up Pi as a manager."""

from __future__ import annotations

from fleet.drivers.manager_setup import ManagerSetup, OwnFile, Setting
from fleet.wire import SERVER_NAME


def edits(setup: ManagerSetup) -> list[OwnFile | Setting]:
    """Return the extension that has our single tool, an MCP server for the intercom tools, and the skill."""
    program, *arguments = setup.server()  # Pi needs no longer timeout, as our progress notes keep it waiting.
    server = {"command": program, "args": [*arguments, "--single", "--family=intercom"], "exposure": "direct"}
    return [
        setup.file("extensions/agent-fleet.js", "pi-extension.js"),
        Setting(setup.folder / "mcp.json", ("mcpServers", SERVER_NAME), server),
        setup.skill(),
    ]
