"""Chooses the tools that a worker is offered, and reads its calls of the general tool.

A worker pays for its tools' definitions in every call to its model. It therefore gets short definitions of a few core
tools, and reaches every other command as an action of the general tool.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable
from typing import NamedTuple

from fleet.errors import ErrorCode, FleetError
from fleet.manifest import COMMAND_ALIASES
from fleet.manifest.model import Command
from fleet.mcp import schemas
from fleet.mcp.tool_arguments import ArgumentReader, spelling
from fleet.mcp.tools import SINGLE, Toolbox, ToolCall
from fleet.wire import Json, without_repeats

# The core tools and the general tool take at most this many characters of a request to the model.
MOST_CHARS = 3500
# A harness adds up to this many characters to each definition: its own prefix for the name, and its API's keys.
_HARNESS_CHARS = 70


class _CoreTool(NamedTuple):
    """Holds the short definition of a core tool. The tool still accepts the arguments that this leaves out."""

    description: str
    # This maps each argument that is shown to its description, which is empty if the name says enough.
    arguments: dict[str, str]


# A worker gets as many of these tools as it may use and as fit, in this order.
_CORE = {
    "complete": _CoreTool(
        "Hand in your finished work. Or set noChange or blocked, and say why in summary.",
        {"summary": "The commit message, or why.", "noChange": "", "blocked": ""},
    ),
    "pipeline verdict": _CoreTool(
        "Give the verdict of a checking stage.", {"verdict": "pass or fail", "notes": "", "flag": ""}
    ),
    "intercom ask": _CoreTool("Ask `manager` or a worker, and wait for the answer.", {"to": "", "message": ""}),
    "spawn": _CoreTool(
        "Start a worker, and give it its task. Give a worker that writes a worktree.",
        {"task": "", "id": "", "role": "", "worktree": ""},
    ),
    "wait": _CoreTool("Wait for your workers' replies or questions.", {"ids": ""}),
    "ask": _CoreTool("Send your worker a message, and wait for its reply.", {"id": "", "text": ""}),
    "stop": _CoreTool("Stop your workers.", {"ids": ""}),
    "intercom send": _CoreTool("Tell `manager` or a worker something.", {"to": "", "message": ""}),
    "memory recall": _CoreTool("Search your role's notes.", {"query": ""}),
    "memory store": _CoreTool("Save a short note for later workers of your role.", {"content": "", "key": ""}),
    "list": _CoreTool("List your workers.", {}),
    "intercom reply": _CoreTool("Answer a question that was put to you.", {"message": "", "to": ""}),
    "intercom team": _CoreTool("List your manager and your teammates.", {}),
    "intercom request": _CoreTool(
        "Ask a person for access that your sandbox lacks.",
        {"kind": "read, write, host, env, socket or mcp", "value": "", "reason": ""},
    ),
    "intercom status": _CoreTool("Set the line that tells your manager what you are doing.", {"text": ""}),
    "choices present": _CoreTool("Ask a person to choose, and wait.", {"question": "", "choices": ""}),
}
_GENERAL_KEYS = ("action", "arguments", "help")
_GENERAL_DESCRIPTION = (
    "Run any other agent-fleet action, or one of the other tools with more arguments. Set help to get an action's "
    "description and arguments instead. Actions: "
)


class GeneralCall(NamedTuple):
    """Holds a call of the general tool."""

    command: Command
    arguments: Json
    wants_help: bool


class WorkerToolbox(Toolbox):
    """Holds a worker's tools. The tool of each command answers by its own name, whether it is listed or not."""

    def __init__(self, commands: Iterable[Command], *, aliases: Iterable[str], named: Collection[str] | None) -> None:
        """Offer these commands. Those that are `named` are listed in full, and None stands for all of them."""
        super().__init__(commands, aliases=aliases)
        self._named = {name for name in self._commands if named is None or name in named}
        self._has_general_tool = self._named != set(self._commands) and not self._has_only_aliases()
        self._core = self._choose_core() if self._has_general_tool else {}

    def listing(self) -> list[Json]:
        """Return the definitions of the core tools, the named tools, the general tool and the aliases."""
        if not self._has_general_tool:
            return super().listing()
        listed = [command for name, command in self._commands.items() if name in self._named or name in self._core]
        own_tools = [schemas.command_tool(self._as_shown(command), f"{SINGLE}_") for command in listed]
        return [*own_tools, self._general_tool({*self._named, *self._core}), *self._alias_tools()]

    def general_call(self, tool: str, given: Json) -> GeneralCall | None:
        """Return the action and the arguments of a call of the general tool, or None for a call of another tool."""
        if tool != SINGLE:
            return None
        own = {spelling(key): value for key, value in given.items() if spelling(key) in _GENERAL_KEYS}
        if not isinstance(own.get("action"), str) or not own["action"].strip():
            raise FleetError(ErrorCode.USAGE, f"{SINGLE} needs `action`", f"choose from: {self._actions(())}")
        action = own["action"].strip().removeprefix(f"{SINGLE}_").replace("-", "_")
        command = self._find("action", COMMAND_ALIASES.get(action, action))
        # A model may also put the action's arguments beside `action`, as a manager's single tool takes them.
        beside = {key: value for key, value in given.items() if spelling(key) not in _GENERAL_KEYS}
        arguments = _as_object(own.get("arguments"))
        for key, value in beside.items():
            if arguments.setdefault(key, value) != value:
                raise FleetError(ErrorCode.USAGE, f"`{key}` is given twice, with different values", "give it once")
        if own.get("help") not in (None, "", True, False):
            raise FleetError(ErrorCode.USAGE, "`help` must be of type boolean", "give true, or leave it out")
        return GeneralCall(command, arguments, wants_help=bool(own.get("help")))

    def read_general_call(self, call: GeneralCall) -> ToolCall:
        """Turn a call of the general tool into a command and its arguments."""
        action = _action_name(call.command)
        if self._has_general_tool and call.command.name in self._named:
            # A role's hook knows a call by its tool's name, and would miss the same call as an action.
            raise FleetError(ErrorCode.USAGE, f"{action} has a tool of its own", f"call {SINGLE}_{action} instead")
        try:
            return self._read_with(ArgumentReader(action, call.command), call.command, call.arguments)
        except FleetError as error:
            error.add_hint(f"to see the arguments of {action}, repeat the call with `help: true`")
            raise

    def _as_shown(self, command: Command) -> Command:
        """Return a command with the description and the arguments that its tool's definition has."""
        return command if command.name in self._named else self._core.get(command.name, command)

    def _choose_core(self) -> dict[str, Command]:
        """Return the short forms of the core commands that fit beside the general tool, by their names."""
        core: dict[str, Command] = {}
        chars = 0
        for name in filter(self._commands.__contains__, _CORE):
            short = _shortened(self._commands[name])
            chars += _chars(schemas.command_tool(short, f"{SINGLE}_"))
            if chars + _chars(self._general_tool({*core, name})) > MOST_CHARS:
                break
            core[name] = short
        return core

    def _general_tool(self, listed: Collection[str]) -> Json:
        """Describe the general tool, whose description names each command that is not `listed`."""
        properties = {
            "action": {"type": "string"},
            "arguments": {"type": "object", "additionalProperties": True},
            "help": {"type": "boolean"},
        }
        return {
            "name": SINGLE,
            "description": _GENERAL_DESCRIPTION + self._actions(listed),
            "inputSchema": {"type": "object", "properties": properties, "required": ["action"]},
            "annotations": {"readOnlyHint": False, "destructiveHint": True},
        }

    def _actions(self, left_out: Collection[str]) -> str:
        """Return the names of the actions, with each family written once, as in `task_{list,show}`."""
        families: dict[str, list[str]] = {}
        for command in self._commands.values():
            if command.name not in left_out:
                first, _, rest = command.cli_name.partition(" ")
                families.setdefault(f"{first}_" if rest else first, []).append(rest)
        return " ".join(
            first + (f"{{{','.join(rests)}}}" if len(rests) > 1 else rests[0]) for first, rests in families.items()
        )


def action_help(command: Command) -> Json:
    """Return the answer to `help`, which has an action's description and the JSON schema of its arguments."""
    tool = schemas.command_tool(command)
    return {"action": _action_name(command), "description": tool["description"], "arguments": tool["inputSchema"]}


def _action_name(command: Command) -> str:
    return command.name.replace(" ", "_")


def _shortened(command: Command) -> Command:
    """Return a core command with its short description, and with only the arguments that its tool shows."""
    tool = _CORE[command.name]
    parameters = tuple(
        parameter._replace(arg=parameter.arg._replace(help=tool.arguments[parameter.key]))
        for parameter in command.parameters
        if parameter.key in tool.arguments
    )
    return command._replace(description=tool.description, advice="", parameters=parameters)


def _chars(tool: Json) -> int:
    """Return the most characters that a tool's definition takes in a request to the model."""
    sent = {key: tool[key] for key in ("name", "description", "inputSchema")}
    return len(json.dumps(sent, separators=(",", ":"))) + _HARNESS_CHARS


def _as_object(arguments: object) -> Json:
    """Return a copy of the general tool's `arguments`. Some models write the object as a string of JSON."""
    if isinstance(arguments, str) and arguments.strip():
        try:
            arguments = json.loads(arguments, object_pairs_hook=without_repeats)
        except (ValueError, RecursionError) as error:
            raise FleetError(ErrorCode.USAGE, f"cannot read `arguments`: {error}", "give a JSON object") from None
    if arguments in (None, "", []):
        return {}
    if not isinstance(arguments, dict):
        raise FleetError(ErrorCode.USAGE, "`arguments` is not an object", "give each argument under its name")
    return dict(arguments)
