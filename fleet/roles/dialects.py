"""Lists what differs between the products whose agent files load as roles, such as their folders and their keys."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from fleet.roles import foreign_tools, tools
from fleet.roles.reading import is_toml

# Where the other products keep agent files and skills, under the home. The first folder that has a name wins.
# Each folder of agent files has the word that selects it in a role's name, as in `cao:reviewer`.
ROLE_FOLDERS = {
    ".claude/agents": "claude",
    ".config/opencode/agent": "opencode",
    ".config/opencode/agents": "opencode",
    ".aws/cli-agent-orchestrator/agent-store": "cao",
    ".aws/cli-agent-orchestrator/agent-context": "cao",
    ".hermes/agents": "hermes",
    ".pi/agent/agents": "pi",
    ".codex/agents": "codex",
}
SKILL_FOLDERS = (
    ".agents/skills",
    ".claude/skills",
    ".codex/skills",
    ".pi/agent/skills",
    ".config/opencode/skills",
    ".config/opencode/skill",
    ".hermes/skills",
    ".aws/cli-agent-orchestrator/skills",
)
# The other products keep a project's own agent files in these folders.
REPOSITORY_FOLDERS = (
    ".claude/agents",
    ".opencode/agent",
    ".opencode/agents",
    ".hermes/agents",
    ".pi/agents",
    ".codex/agents",
)
# The other products' names for our harnesses, and for our hook phases.
HARNESS_NAMES = {
    "claude_code": "claude",
    "opencode_cli": "opencode",
    "gemini_cli": "gemini",
    "codex_cli": "codex",
    "copilot_cli": "copilot",
    "cursor_cli": "cursor",
    "kiro_cli": "kiro",
    "qwen_code": "qwen",
}
PHASE_NAMES = {"pretooluse": "before_tool", "posttooluse": "post_tool_use", "stop": "on_stop"}
_CAO_TOOLS = tuple(foreign_tools.CAO_COMMANDS)
# Outside a Hermes file, only these arguments show that `task(` is a call of Hermes's tool.
_HERMES_CALL = re.compile(r"\b(task)\(\s*subagent_type|\b(delegate_task)\(")

Fields = dict[str, Any]


class Dialect(NamedTuple):
    """Describes one product's way of writing an agent file."""

    name: str
    # Whether a file's keys, in their normal spelling, show that it is in this dialect.
    is_shown_by: Callable[[Fields], object] = lambda _: False
    # A part of a file's path that decides when its keys show no dialect.
    path_part: str | None = None
    # This maps each key that has a special meaning in this dialect to the role's field that it sets.
    own_keys: dict[str, str] = {}
    # Adds to a role's fields what the product would assume without being told.
    add_implied: Callable[[Fields], None] = lambda _: None


def detect(given: Fields, source: str) -> Dialect:
    """Guess a file's dialect. Tool names mean the same in every dialect, so a wrong guess cannot widen a role."""
    if is_toml(source):
        return _CODEX
    by_keys = (dialect for dialect in _DIALECTS if dialect.is_shown_by(given))
    by_path = (dialect for dialect in _DIALECTS if dialect.path_part and dialect.path_part in source)
    return next(by_keys, None) or next(by_path, _CLAUDE)


def add_implied_by_prompt(fields: Fields) -> None:
    """Give a role, in any dialect, the tools of CLI Agent Orchestrator that its prompt tells it to call."""
    prompt = fields["prompt"]
    add_aliases(fields, [name for name in _CAO_TOOLS if re.search(rf"\b{name}\(|`{name}`", prompt)])
    if "memory_store" in prompt:
        fields.setdefault("memory", "project")


def add_aliases(fields: Fields, names: Iterable[str]) -> None:
    """Add to a role's `tool_aliases`, which are other products' names for our tools, such as CAO's `handoff`."""
    if aliases := list(dict.fromkeys([*fields.get("tool_aliases", []), *names])):
        fields["tool_aliases"] = aliases


def dialect_variables(dialect_name: str, worker_id: str) -> dict[str, str]:
    """Return the variables that the prompts and scripts of a dialect expect a worker to have."""
    return {"CAO_TERMINAL_ID": worker_id} if dialect_name == "cao" else {}


def _shows_cao(given: Fields) -> object:
    return (
        re.fullmatch("[a-z_]+", str(given.get("role", "")))
        or re.search(
            "cao-mcp-server|fs_|execute_bash|handoff|send_message",
            f"{given.get('mcpservers')} {given.get('allowedtools')}",
        )
        or re.fullmatch(r"\w+_(cli|code)|codex|hermes", str(given.get("provider")))
    )


def _shows_cacophony(given: Fields) -> object:
    own_keys = {"composes", "authorization", "reintegration", "hookmixins", "agenttypes", "shellrc"}
    return given.keys() & own_keys or given.get("type") in ("claude", "claude_code", "codex", "pi", "opencode")


def _shows_opencode(given: Fields) -> object:
    return (
        given.get("mode") in ("primary", "subagent", "all")
        or isinstance(given.get("tools"), dict)
        or given.keys() & {"permission", "permissions"}
    )


def _shows_pi(given: Fields) -> object:
    lists_its_tools = re.fullmatch(r"((read|write|edit|bash|grep|find|ls)[, ]*)+", str(given.get("tools", "")))
    return given.keys() & {"thinking", "systempromptmode", "inheritskills"} or lists_its_tools


def _add_cao_tools(fields: Fields) -> None:
    add_aliases(fields, _CAO_TOOLS)


def _add_hermes_delegation(fields: Fields) -> None:
    if called := foreign_tools.called_in(fields["prompt"], ["task", "delegate_task"]):
        add_aliases(fields, called)
        if fields.get("tools") and tools.OURS not in fields["tools"]:
            fields["tools"] = [*fields["tools"], tools.OURS]


def _add_called_hermes_tools(fields: Fields) -> None:
    """Give Hermes's tools to a file that calls them, and has no key that shows it to be a Hermes file."""
    add_aliases(fields, [found[1] or found[2] for found in _HERMES_CALL.finditer(fields["prompt"])])


def _add_cacophony_restart(fields: Fields) -> None:
    if fields.get("persistent"):
        fields.setdefault("restart", "failure")


_CLAUDE = Dialect("claude", add_implied=_add_called_hermes_tools)
_CODEX = Dialect("codex")
# A file's dialect is the first of these whose `is_shown_by` accepts the file's keys.
_DIALECTS = (
    Dialect("hermes", lambda given: "toolsets" in given, path_part=".hermes", add_implied=_add_hermes_delegation),
    Dialect(
        "cao",
        _shows_cao,
        path_part="cli-agent-orchestrator",
        own_keys={"provider": "harness", "role": "cao_role"},
        add_implied=_add_cao_tools,
    ),
    Dialect(
        "agent-fleet",
        lambda given: given.keys() & {"harness", "permissionprofile", "tier"},
        add_implied=_add_called_hermes_tools,
    ),
    Dialect("cacophony", _shows_cacophony, own_keys={"type": "harness"}, add_implied=_add_cacophony_restart),
    Dialect("opencode", _shows_opencode, path_part="opencode/agent"),
    Dialect("pi", _shows_pi, path_part=".pi/"),
)
