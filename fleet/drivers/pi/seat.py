"""Pi as a manager: the extension has the single tool, and MCP the intercom tools beside it."""

from __future__ import annotations

from fleet.drivers.seat import OwnFile, Seat, Setting
from fleet.wire import SERVER_NAME


def edits(seat: Seat) -> list[OwnFile | Setting]:
    program, *arguments = seat.server()  # Our progress notes keep it waiting.
    server = {"command": program, "args": [*arguments, "--single", "--family=intercom"], "exposure": "direct"}
    return [
        seat.file("extensions/agent-fleet.js", "pi-extension.js"),
        Setting(seat.folder / "mcp.json", ("mcpServers", SERVER_NAME), server),
        seat.skill(),
    ]
