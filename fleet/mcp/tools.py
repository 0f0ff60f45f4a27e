"""The commands as an agent's tools: their schemas, and what is done to arguments and results on the way."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from fleet.errors import FleetError, unknown
from fleet.manifest import COMMAND_ALIASES, public_commands
from fleet.manifest.arguments import ineffective_flags
from fleet.manifest.model import JSON_TYPES, REQUIRED, Command
from fleet.mcp.tool_arguments import ArgumentReader, spelling
from fleet.wire import Json

# The tools that each stand for many commands.
SINGLE, BOSS = "agent_fleet", "boss"
# Under the time-out of the usual clients, which is a minute.
WAIT_SECONDS = 50.0
_TEXT_CHARS = 12_000
# CAO's and Hermes's names for our tools, and for their arguments.
_DELEGATION = {"agent_profile": "role", "message": "task", "working_directory": "cwd"}
_OTHER_NAMES = {
    "handoff": ("run", {**_DELEGATION, "timeout": "timeout"}),
    "assign": ("spawn", _DELEGATION),
    "send_message": ("intercom send", {"receiver_id": "to", "message": "message"}),
    "delete_terminal": ("stop", {"terminal_id": "ids"}),
    "memory_store": ("memory store", {"content": "content", "key": "key"}),
    "memory_recall": ("memory recall", {"query": "query"}),
    "load_skill": ("skill", {"name": "name"}),
    "task": ("run", {"subagent_type": "role", "description": "instructions", "prompt": "task"}),
}
# Prompts that were written for those tools may pass these too. We have no use for them.
_FOREIGN_ARGUMENTS = ("limit", "memory_type", "run_in_background", "scope", "sender_id", "tags")


class Use(NamedTuple):
    command: Command
    arguments: Json
    # About arguments that were not applied.
    warnings: Sequence[str] = ()
    # Whether the call said `worktree: false`, which cannot override a project's default.
    declines_worktree: bool = False

    def with_warnings(self, result: Json | FleetError, notes: Iterable[Json]) -> Json | FleetError:
        """Add this call's warnings, and the notes that its command sent, to the result's `warnings`."""
        document = result.details if isinstance(result, FleetError) else result
        told = [note[kind] for note in notes for kind in ("warning", "info") if kind in note]
        warnings = [*self.warnings, *told, *document.get("warnings", [])]
        if self.declines_worktree and (document.get("worker") or {}).get("workspace"):
            warnings.append("`worktree: false` counts as not chosen, and this worker is in a private workspace")
        if warnings:
            document["warnings"] = list(dict.fromkeys(warnings))
        return result


class Toolbox:
    def __init__(
        self,
        commands: Iterable[Command],
        *,
        single: bool = False,
        aliases: Iterable[str] = (),
        wait_seconds: float = WAIT_SECONDS,
    ) -> None:
        self._commands = {command.name: command for command in commands}
        self._single, self._wait_seconds = single, wait_seconds
        self._aliases = {name: _OTHER_NAMES[name] for name in aliases if _OTHER_NAMES[name][0] in self._commands}

    @classmethod
    def of_manager(cls, *, family: str | None, everything: bool, single: bool, wait_seconds: float) -> Toolbox:
        served = [command for command in public_commands().values() if command.served in ("default", "all")]
        if family and family not in (families := {command.family for command in served}):
            raise unknown("family", family, families)
        wanted = (
            c for c in served if (c.family == family if family else everything or single or c.served == "default")
        )
        return cls(wanted, single=single, wait_seconds=wait_seconds)

    def listing(self) -> list[Json]:
        boss = [command for command in self._commands.values() if command.family == BOSS]
        rest = [command for command in self._commands.values() if command.family != BOSS]
        beside = [command for command in rest if command.family == "intercom"] if self._single else rest
        actions = [command for command in rest if command not in beside]
        return [
            *([_with_actions(SINGLE, "Run coding agents as sandboxed workers.", actions)] if actions else []),
            *(_tool(command, "" if self._single else f"{SINGLE}_") for command in beside),
            *([_with_actions(BOSS, "Have a team work until it can prove a goal.", boss)] if boss else []),
            *map(self._alias, self._aliases),
        ]

    def use(self, tool: str, given: Json) -> Use:
        """Turn a tool call into a command and its arguments. Each key is applied, refused or named in a warning."""
        if tool in self._aliases:
            name, renamed = self._aliases[tool]
            command = self._commands[name]
            reader = ArgumentReader(tool, command, renamed=renamed, foreign=_FOREIGN_ARGUMENTS)
            if name == "intercom send":
                reader.defaults["to"] = "manager"
        elif (tool == SINGLE and self._single) or tool == BOSS:
            given = dict(given)
            action_key = next((key for key in given if spelling(key) == "action"), "action")
            action = str(given.pop(action_key, None) or "").strip()
            command = self._find("action", f"{BOSS}_{action}" if tool == BOSS else COMMAND_ALIASES.get(action, action))
            reader = ArgumentReader(action, command, other_actions=self._commands.values())
        else:
            name = tool.removeprefix(f"{SINGLE}_")
            command = self._find("tool", COMMAND_ALIASES.get(name, name))
            reader = ArgumentReader(name, command)
        arguments = reader.read(given)
        warnings = [*reader.warnings, *ineffective_flags(command, arguments)]
        takes_timeout = any(parameter.key == "timeout" for parameter in command.parameters)
        if takes_timeout and command.name != "run":  # There, running out of time stops the worker.
            arguments.setdefault("timeout", self._wait_seconds)
        return Use(command, arguments, warnings, reader.declines_worktree)

    def _find(self, kind: str, name: str) -> Command:
        if (command := self._commands.get(name.replace("_", " "))) is None:
            raise unknown(kind, name, (each.replace(" ", "_") for each in self._commands))
        return command

    def _alias(self, name: str) -> Json:
        command, renamed = self._commands[self._aliases[name][0]], self._aliases[name][1]
        ours = _properties(command)
        properties = {theirs: {"type": "string"} if key == "ids" else ours[key] for theirs, key in renamed.items()}
        return {**_tool(command, ""), "name": name, "inputSchema": {"type": "object", "properties": properties}}


def _with_actions(name: str, about: str, commands: list[Command]) -> Json:
    actions = {command.name.removeprefix(f"{name} ").replace(" ", "_"): command for command in commands}
    properties: Json = {"action": {"type": "string", "enum": list(actions)}}
    for command in commands:
        properties = properties | _properties(command) | properties
    if "subagents" in properties:
        properties["requiresSubagents"] = {"type": "boolean", "description": "Counts only where subagents is auto."}
    lines = (f"{action}({', '.join(_named(command))}): {command.summary}" for action, command in actions.items())
    return {
        "name": name,
        "description": "\n".join([f"{about} The actions:", *lines]),
        "inputSchema": {"type": "object", "properties": properties, "required": ["action"]},
        "outputSchema": {"type": "object", "properties": {"unread": {"type": "integer"}}},
        "annotations": {"readOnlyHint": False, "destructiveHint": True},
    }


def outcome(result: Json | FleetError) -> Json:
    """An MCP tool result."""
    document = cut(result.to_json() if isinstance(result, FleetError) else result)
    text = json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode(errors="replace").decode()
    content = [{"type": "text", "text": text}]
    return {"content": content, "structuredContent": json.loads(text), "isError": isinstance(result, FleetError)}


def cut(value: Any, limit: int = _TEXT_CHARS) -> Any:
    """Shorten long texts, and say how to read the rest. Several share the room that one would have."""
    if isinstance(value, list):
        return [cut(item, max(1000, limit // len(value))) for item in value]
    if not isinstance(value, dict):
        return value
    shortened = {key: cut(each, limit) for key, each in value.items()}
    for key in ("reply", "text"):
        if isinstance(text := value.get(key), str) and len(text) > limit:
            source = (value.get("message") or value.get("lastMessage") or value).get("id")
            how = f"; for them, call inbox_read with id {source} and offset {value.get('offset', 0) + limit}"
            shortened[key] = f"{text[:limit]}\n[{len(text) - limit:,} more characters{how if source else ''}]"
    for key in ("diff", "content"):
        if isinstance(text := value.get(key), str) and len(text) > limit and (key == "diff" or "artifact" in value):
            how = "see the tool diff" if "digest" in value else f"for them, add {limit} to offset"
            shortened[key] = f"{text[:limit]}\n[{len(text) - limit:,} more characters; {how}]"
    return shortened


def output_schema(command: Command) -> Json:
    """A failure has `error` beside some of these, so none is required."""
    return {"type": "object", "properties": {key: {"type": kind} for key, kind in command.result.items()}}


def _tool(command: Command, prefix: str) -> Json:
    required = [parameter.key for parameter in command.parameters if parameter.default is REQUIRED]
    return {
        "name": prefix + command.name.replace(" ", "_"),
        "description": command.summary,
        "inputSchema": {
            "type": "object",
            "properties": _properties(command),
            **({"required": required} if required else {}),
        },
        "outputSchema": output_schema(command),
        "annotations": {"readOnlyHint": True} if command.reads else {"destructiveHint": command.destroys},
    }


def _properties(command: Command) -> Json:
    properties = {}
    for parameter in command.parameters:
        schema: Json = {
            "type": JSON_TYPES[parameter.kind],
            **({"items": {"type": "string"}} if parameter.kind is list else {}),
        }
        # A manager would pay for spawn's descriptions twice.
        schema |= {} if command.name == "route" else {"description": parameter.arg.help}
        if not parameter.arg.for_people:
            properties[parameter.key] = schema
    return properties


def _named(command: Command) -> list[str]:
    names = list(_properties(command))
    return [*names[:3], "..."] if len(names) > 6 else names
