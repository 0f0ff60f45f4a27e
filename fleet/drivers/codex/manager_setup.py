"""Sets up Codex as a manager."""

from __future__ import annotations

from fleet.drivers.manager_setup import WAIT_SECONDS, ManagerSetup, OwnFile, Setting
from fleet.wire import SERVER_NAME


def edits(setup: ManagerSetup) -> list[OwnFile | Setting]:
    """Return our MCP server and the skill."""
    program, *arguments = setup.server()
    server = {
        "command": program,
        "args": arguments,
        # Codex passes a server little but HOME and PATH.
        "env_vars": setup.variables,
        # Otherwise the first turn would not wait for the server, and would have none of our tools.
        "required": True,
        "startup_timeout_sec": 60,
        "tool_timeout_sec": 2 * WAIT_SECONDS,
    }
    return [Setting(setup.folder / "config.toml", ("mcp_servers", SERVER_NAME), server), setup.skill()]
