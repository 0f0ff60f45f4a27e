"""Describes commands as MCP tools, with the JSON schemas of their arguments and results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from fleet.manifest.model import JSON_TYPES, REQUIRED, Command
from fleet.wire import Json

# If an action has more than `_MOST_NAMED_ARGUMENTS`, its description names only the first `_NAMED_OF_MANY`.
_MOST_NAMED_ARGUMENTS, _NAMED_OF_MANY = 6, 3


def command_tool(command: Command, prefix: str = "") -> Json:
    """Describe the tool that runs one command."""
    input_schema: Json = {"type": "object", "properties": _argument_schemas(command)}
    required = [parameter.key for parameter in command.parameters if parameter.default is REQUIRED]
    if required:
        input_schema["required"] = required
    return {
        "name": prefix + command.name.replace(" ", "_"),
        "description": command.tool_description,
        "inputSchema": input_schema,
        "outputSchema": output_schema(command),
        "annotations": {"readOnlyHint": True} if command.reads else {"destructiveHint": command.destroys},
    }


def alias_tool(name: str, command: Command, renamed: Mapping[str, str]) -> Json:
    """Describe a command's tool under another name. `renamed` maps that tool's argument names to ours."""
    ours = _argument_schemas(command)
    # The other product's tool takes one id, where our command takes a list.
    properties = {theirs: {"type": "string"} if key == "ids" else ours[key] for theirs, key in renamed.items()}
    return {**command_tool(command), "name": name, "inputSchema": {"type": "object", "properties": properties}}


def action_tool(name: str, summary: str, commands: list[Command], *, undescribed: Sequence[Command] = ()) -> Json:
    """Describe one tool that runs any of several commands, which its `action` argument chooses.

    The `undescribed` commands are valid actions too, but the definition has only their names.
    """
    actions = {command.name.removeprefix(f"{name} ").replace(" ", "_"): command for command in commands}
    names = [*actions, *(command.name.replace(" ", "_") for command in undescribed)]
    if "land" in names:
        names.append("reintegrate")  # A client may check the action against this list, and both names are valid.
    properties: Json = {"action": {"type": "string", "enum": names}}
    for command in commands:
        for key, schema in _argument_schemas(command).items():
            properties.setdefault(key, schema)
    if "subagents" in properties:
        properties["requiresSubagents"] = {"type": "boolean", "description": "Counts only where subagents is auto."}
    lines = [f"{action}({_signature(command)}): {command.tool_description}" for action, command in actions.items()]
    return {
        "name": name,
        "description": "\n".join([f"{summary} The actions:", *lines]),
        "inputSchema": {"type": "object", "properties": properties, "required": ["action"]},
        "outputSchema": {"type": "object", "properties": {"unread": {"type": "integer"}}},
        "annotations": {"readOnlyHint": False, "destructiveHint": True},
    }


def output_schema(command: Command) -> Json:
    """Return the schema of a command's result. No key is required, since a failed call may have only `error`."""
    return {"type": "object", "properties": {key: {"type": kind} for key, kind in command.result.items()}}


def _argument_schemas(command: Command) -> Json:
    """Return the schema of each argument that an agent may give a command."""
    schemas = {}
    for parameter in command.parameters:
        if parameter.arg.for_people:
            continue
        schema: Json = {"type": JSON_TYPES[parameter.kind]}
        if parameter.kind is list:
            schema["items"] = {"type": "string"}
        # `route` has the arguments of `spawn`, and a manager would pay for their descriptions twice.
        if command.name != "route" and parameter.arg.help:
            schema["description"] = parameter.arg.help
        schemas[parameter.key] = schema
    return schemas


def _signature(command: Command) -> str:
    names = list(_argument_schemas(command))
    return ", ".join([*names[:_NAMED_OF_MANY], "..."] if len(names) > _MOST_NAMED_ARGUMENTS else names)
