"""Offers a set of commands to an agent as tools, and turns each tool call into a command with its arguments."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fleet.errors import FleetError, unknown
from fleet.manifest import COMMAND_ALIASES, public_commands
from fleet.manifest.arguments import ineffective_flags
from fleet.manifest.model import Command
from fleet.mcp import schemas
from fleet.mcp.brief_tools import BRIEF_TOOLS, shortened
from fleet.mcp.tool_arguments import ArgumentReader, spelling
from fleet.wire import Json

# Each of these two tools stands for many commands.
SINGLE = "agent_fleet"
BOSS = "boss"
# This is under the timeout of the usual clients, which is a minute.
WAIT_SECONDS = 50.0


class _Alias(NamedTuple):
    """Describes a tool name from another product, and our command that handles calls to it."""

    command: str
    # Our name for each of its arguments.
    renamed: dict[str, str]


# Roles that were written for other products call our tools by these names.
_DELEGATION = {"agent_profile": "role", "message": "task", "working_directory": "cwd"}
_ALIASES = {
    "handoff": _Alias("run", {**_DELEGATION, "timeout": "timeout"}),
    "assign": _Alias("spawn", _DELEGATION),
    "send_message": _Alias("intercom send", {"receiver_id": "to", "message": "message"}),
    "delete_terminal": _Alias("stop", {"terminal_id": "ids"}),
    "memory_store": _Alias("memory store", {"content": "content", "key": "key"}),
    "memory_recall": _Alias("memory recall", {"query": "query"}),
    "load_skill": _Alias("skill", {"name": "name"}),
    "task": _Alias("run", {"subagent_type": "role", "description": "instructions", "prompt": "task"}),
    "delegate_task": _Alias("run", {"agent_profile": "role", "context": "instructions", "goal": "task"}),
}
# Prompts that were written for those tools may pass these too. We have no use for them.
_FOREIGN_ARGUMENTS = ("limit", "memory_type", "run_in_background", "scope", "sender_id", "tags")


class ToolCall(NamedTuple):
    """Holds the command that a tool call stands for, and its arguments under their camelCase keys."""

    command: Command
    arguments: Json
    # These name the arguments that were not applied.
    warnings: Sequence[str] = ()
    # Whether the call said `worktree: false`, which cannot override a project's default.
    declines_worktree: bool = False

    def with_warnings(self, result: Json | FleetError, notes: Iterable[Json]) -> Json | FleetError:
        """Add this call's warnings, and the notes that its command sent, to the result's `warnings`."""
        document = result.details if isinstance(result, FleetError) else result
        sent = [note[kind] for note in notes for kind in ("warning", "info") if kind in note]
        warnings = [*self.warnings, *sent, *document.get("warnings", [])]
        if self.declines_worktree and (document.get("worker") or {}).get("workspace"):
            warnings.append("`worktree: false` counts as not chosen, and this worker is in a private workspace")
        if warnings:
            document["warnings"] = list(dict.fromkeys(warnings))
        return result


class Toolbox:
    """Holds the tools of one agent. With `single`, most commands are actions of one tool."""

    def __init__(
        self,
        commands: Iterable[Command],
        *,
        single: bool = False,
        aliases: Iterable[str] = (),
        wait_seconds: float = WAIT_SECONDS,
        brief: bool = False,
        usual_set: bool = False,
    ) -> None:
        """Offer these commands. `brief` shortens the definitions and the results.

        `usual_set` says that the manager asked for no particular commands. Its tools then have their names from the
        command line, and with `brief` they show only their main arguments.
        """
        self.is_brief = brief
        self._is_usual_set = usual_set
        self._commands = {command.name: command for command in commands}
        self._single = single
        self._wait_seconds = wait_seconds
        self._aliases = {name: _ALIASES[name] for name in aliases if _ALIASES[name].command in self._commands}

    @classmethod
    def of_manager(
        cls, *, family: str | None, everything: bool, single: bool, wait_seconds: float, brief: bool = False
    ) -> Toolbox:
        """Return a manager's tools: one family of commands, every command for agents, or the default set."""
        commands = [command for command in public_commands().values() if command.served in ("default", "all")]
        usual_set = not (family or everything) and (brief or not single)
        if family:
            families = {command.family for command in commands}
            if family not in families:
                raise unknown("family", family, families)
            commands = [command for command in commands if command.family == family]
        elif usual_set and not single:
            commands = [each for each in commands if (each.name in BRIEF_TOOLS if brief else each.served == "default")]
        return cls(commands, single=single, wait_seconds=wait_seconds, brief=brief, usual_set=usual_set)

    def listing(self) -> list[Json]:
        """Return the description of each tool, as `tools/list` gives it."""
        boss_actions, actions, own_tools = [], [], []
        other_actions: list[Command] = []
        for command in () if self._has_only_aliases() else self._commands.values():
            if command.family == BOSS:
                boss_actions.append(command)
            elif not self._single or command.family == "intercom":
                own_tools.append(self._as_shown(command))
            elif self._is_usual_set and command.name not in BRIEF_TOOLS:
                other_actions.append(command)
            else:
                actions.append(self._as_shown(command))
        listed = []
        if actions:
            summary = "Run coding agents as sandboxed workers."
            listed.append(schemas.action_tool(SINGLE, summary, actions, undescribed=other_actions))
        prefix = "" if self._single else f"{SINGLE}_"
        listed += [schemas.command_tool(command, prefix) for command in own_tools]
        if boss_actions:
            listed.append(schemas.action_tool(BOSS, "Have a team work until it can prove a goal.", boss_actions))
        listed += self._alias_tools()
        if self.is_brief:
            for tool in listed:
                del tool["outputSchema"]  # A brief result has no structured content.
        return listed

    def _has_only_aliases(self) -> bool:
        """Return whether every command has an alias. In that case only the aliases are listed as tools."""
        return self._commands.keys() <= {alias.command for alias in self._aliases.values()}

    def _alias_tools(self) -> list[Json]:
        """Return the description of each tool that has another product's name."""
        return [
            schemas.alias_tool(name, self._commands[alias.command], alias.renamed)
            for name, alias in self._aliases.items()
        ]

    def _as_shown(self, command: Command) -> Command:
        """Return a command with the name and the arguments that its tool's definition has."""
        if not self._is_usual_set:
            return command
        return (shortened(command) if self.is_brief else command)._replace(name=command.cli_name)

    def read_call(self, tool: str, given: Json) -> ToolCall:
        """Turn a tool call into a command and its arguments. Each key is applied, refused or named in a warning."""
        if alias := self._aliases.get(tool):
            command = self._commands[alias.command]
            reader = ArgumentReader(tool, command, renamed=alias.renamed, foreign=_FOREIGN_ARGUMENTS)
            if command.name == "intercom send":
                reader.defaults["to"] = "manager"
        elif (tool == SINGLE and self._single) or tool == BOSS:
            given = dict(given)
            action_key = next((key for key in given if spelling(key) == "action"), "action")
            action = str(given.pop(action_key, None) or "").strip()
            command = self._find("action", f"{BOSS}_{action}" if tool == BOSS else COMMAND_ALIASES.get(action, action))
            reader = ArgumentReader(
                action, command, other_actions=self._commands.values(), shown=self._as_shown(command)
            )
        else:
            name = tool.removeprefix(f"{SINGLE}_")
            command = self._find("tool", COMMAND_ALIASES.get(name, name))
            reader = ArgumentReader(name, command, shown=self._as_shown(command))
        return self._read_with(reader, command, given)

    def _read_with(self, reader: ArgumentReader, command: Command, given: Json) -> ToolCall:
        """Read a command's arguments, and add the default timeout of a call that waits."""
        arguments = reader.read(given)
        warnings = [*reader.warnings, *ineffective_flags(command, arguments)]
        if command.can_wait_again:
            arguments.setdefault("timeout", self._wait_seconds)
        return ToolCall(command, arguments, warnings=warnings, declines_worktree=reader.declines_worktree)

    def command_of(self, tool: str) -> Command | None:
        """Return the command that a tool runs, or None if the tool is unknown or has several actions."""
        name = self._aliases[tool].command if tool in self._aliases else tool.removeprefix(f"{SINGLE}_")
        return self._commands.get(COMMAND_ALIASES.get(name, name).replace("_", " "))

    def _find(self, kind: str, name: str) -> Command:
        command = self._commands.get(name.replace("_", " "))
        if command is None:
            shown = (self._as_shown(each).name.replace(" ", "_") for each in self._commands.values())
            raise unknown(kind, name, shown)
        return command
