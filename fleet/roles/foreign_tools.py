"""Names the tools of other products that agent-fleet provides, and the command behind each of them."""

from __future__ import annotations

import re
from collections.abc import Iterable

# CLI Agent Orchestrator's tools. A role's list of tools may name them one by one.
CAO_COMMANDS = {
    "handoff": "run",
    "assign": "spawn",
    "send_message": "intercom send",
    "delete_terminal": "stop",
    "memory_store": "memory store",
    "memory_recall": "memory recall",
    "load_skill": "skill",
}
# These tools start or stop another worker, so only a controller has them.
FOR_CONTROLLERS = ("handoff", "assign", "delete_terminal", "task", "delegate_task")
_SERVER_PREFIX = re.compile(r"^(@?cao-mcp-server/|mcp__cao-mcp-server__)")


def cao_tool(name: str) -> str | None:
    """Return the CAO tool that a name stands for, with or without its server's prefix, or None for any other name.

    The spelling must be exact, because Claude Code's `SendMessage` is a different tool.
    """
    bare = _SERVER_PREFIX.sub("", name)
    return bare if bare in CAO_COMMANDS else None


def is_unknown_cao_tool(name: str) -> bool:
    """Return whether a name has the prefix of CAO's server, and then a tool that agent-fleet does not provide."""
    bare = _SERVER_PREFIX.sub("", name)
    return bare not in (name, "", "*") and bare not in CAO_COMMANDS


def cao_tools(names: Iterable[str]) -> list[str]:
    """Return the CAO tools among these names."""
    return list(dict.fromkeys(filter(None, map(cao_tool, names))))


def called_in(prompt: str, names: Iterable[str]) -> list[str]:
    """Return those of the tools that a prompt tells its worker to call, as in `task(...)`."""
    return [name for name in names if re.search(rf"(?<![\w.]){name}\((?!s\))", prompt)]
