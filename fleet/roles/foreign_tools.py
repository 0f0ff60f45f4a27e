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


def cao_tool(name: str) -> str | None:
    """Return the CAO tool that a name stands for, with or without its server's prefix, or None for any other name.

    The spelling must be exact, because Claude Code's `SendMessage` is a different tool.
    """
    bare = re.sub(r"^(@?cao-mcp-server/|mcp__cao-mcp-server__)", "", name)
    return bare if bare in CAO_COMMANDS else None


def cao_tools(names: Iterable[str]) -> list[str]:
    """Return the CAO tools among these names."""
    return list(dict.fromkeys(filter(None, map(cao_tool, names))))


def called_in(prompt: str, names: Iterable[str]) -> list[str]:
    """Return those of the tools that a prompt tells its worker to call, as in `task(...)`."""
    return [name for name in names if re.search(rf"(?<![\w.]){name}\((?!s\))", prompt)]
