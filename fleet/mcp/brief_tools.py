"""Chooses the tools of `mcp stdio --brief`, and the arguments that their schemas show.

A manager pays for these definitions in every request, and a test keeps them within 3,000 tokens. A tool still accepts
the arguments that its schema leaves out.
"""

from __future__ import annotations

from fleet.manifest.model import Command

# This maps each command to the arguments that its schema shows, or to None if the schema shows them all.
BRIEF_TOOLS: dict[str, str | None] = {
    "spawn": "task attach id role harness model effort permissionProfile cwd worktree base review read write env "
    "network allowHost maxCost",
    "send": None,
    "ask": "id text attach timeout",
    "broadcast": "text",
    "wait": None,
    "interrupt": None,
    "list": None,
    "status": None,
    "logs": None,
    "stop": None,
    "inbox": "wait all",
    "inbox read": None,
    "intercom reply": None,
    "adopt": None,
    "diff": "id paths stat offset",
    "sync": None,
    "reintegrate": "id mode strategy summary target check dryRun",
    "grant": "id read write env allowHost network port force",
    "task create": "title body needs",
    "task list": "all",
    "task show": None,
    "task claim": None,
    "task update": "id note reopen approve",
    "task close": None,
    "task drain": "workers mode check",
    "role list": None,
    "route": "role harness",
}
# The names of these arguments say enough.
_SELF_EXPLAINING = ("body", "cwd", "ids", "message", "model", "note", "offset", "paths", "task", "text", "title")


def shortened(command: Command) -> Command:
    """Return a command as its brief tool shows it, with fewer arguments and no help for the obvious ones."""
    keys = BRIEF_TOOLS.get(command.name)
    parameters = []
    for parameter in command.parameters:
        if keys is not None and parameter.key not in keys.split():
            continue
        is_obvious = parameter.key in _SELF_EXPLAINING or (parameter.key == "id" and parameter.positional)
        parameters.append(parameter._replace(arg=parameter.arg._replace(help="")) if is_obvious else parameter)
    return command._replace(parameters=tuple(parameters))
