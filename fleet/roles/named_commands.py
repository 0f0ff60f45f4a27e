"""Finds the agent-fleet commands that a role names. A worker gets a tool of its own for each of those commands."""

from __future__ import annotations

import re

from fleet.manifest import COMMAND_ALIASES, worker_commands
from fleet.roles.model import Role

# Each harness puts its own prefix before a tool's name, as in `mcp__fleet__agent_fleet_task_list`.
_FULL_NAME = re.compile(r"agent_fleet_([a-z]+(?:_[a-z]+)?)")
# A name of one word, such as `list`, is ordinary English unless it has the prefix.
_SHORT_NAME = re.compile(r"\b[a-z]+_[a-z]+\b")


def in_text(text: str) -> list[str]:
    """Return the commands whose tools a text names, as `agent_fleet_task_list` or as `task_list`."""
    names = [*_FULL_NAME.findall(text), *_SHORT_NAME.findall(text)]
    named = {COMMAND_ALIASES.get(name, name).replace("_", " ") for name in names}
    return [command for command in worker_commands() if command in named]


def of_role(role: Role, *instructions: str) -> list[str]:
    """Return the commands that a role names in its lists, prompts and hooks, or that these instructions name."""
    texts = [role.prompt, role.initial_prompt or "", role.stop_nudge_text or "", *instructions]
    texts += [nudge.text for nudge in role.nudges.values()]
    texts += [tool for hooks in role.hooks.values() for hook in hooks for tool in hook.tools]
    return list(dict.fromkeys([*role.named_commands, *in_text("\n".join(texts))]))
