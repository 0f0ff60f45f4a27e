"""Help, for people and as JSON, from the registry."""

from __future__ import annotations

import shutil
import textwrap

import fleet
from fleet.cli.parser import COMMON_FLAGS, PROGRAM, metavar
from fleet.commands import public_commands
from fleet.commands.registry import REQUIRED, Command, Parameter
from fleet.wire import Json

_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array"}


def text(command: Command | None) -> str:
    if command:
        description = "\n\n".join(textwrap.fill(part, _width()) for part in command.description.split("\n\n"))
        family = {name: each.summary for name, each in public_commands().items() if name.startswith(f"{command.name} ")}
        parts = [f"usage: {usage(command)}", description, _columns(arguments(command) | COMMON_FLAGS)]
        return "\n\n".join([*parts, *([_columns(family)] if family else [])])
    return "\n\n".join(
        [
            f"usage: {PROGRAM} COMMAND [ARGUMENTS] [--json]",
            fleet.__doc__ or "",
            _columns({name: command.summary for name, command in public_commands().items() if " " not in name}),
            f'Start with: {PROGRAM} run "fix the failing test"\nMore:       {PROGRAM} COMMAND --help',
        ]
    )


def as_json(command: Command | None) -> Json:
    if command is None:
        return {"version": fleet.__version__, "commands": [as_json(each) for each in public_commands().values()]}
    described = [
        {
            "name": parameter.key,
            "flag": None if parameter.positional else parameter.flag,
            "fileFlag": f"{parameter.flag}-file" if parameter.arg.from_file else None,
            "type": _JSON_TYPES[parameter.kind],
            "required": parameter.default is REQUIRED,
            "default": None if parameter.default is REQUIRED else parameter.default,
            "description": parameter.arg.help,
        }
        for parameter in command.parameters()
    ]
    return {"name": command.name, "description": command.description, "arguments": described}


def usage(command: Command) -> str:
    positionals = [p for p in command.parameters() if p.positional]
    words = [_form(p) if p.default is REQUIRED else f"[{_form(p)}]" for p in positionals]
    return " ".join([PROGRAM, command.name, *words, "[FLAGS]"])


def arguments(command: Command) -> dict[str, str]:
    rows = {}
    for parameter in command.parameters():
        has_default = parameter.default not in (REQUIRED, None, False)
        rows[_form(parameter)] = parameter.arg.help + (f" Default: {parameter.default}." if has_default else "")
        if parameter.arg.from_file:
            rows[f"{parameter.flag}-file FILE"] = f"Read the {parameter.name} from a file; - is standard input."
    return rows


def _form(parameter: Parameter) -> str:
    if parameter.positional:
        return metavar(parameter) + ("..." if parameter.kind is list else "")
    return parameter.flag if parameter.kind is bool else f"{parameter.flag} {metavar(parameter)}"


def _columns(rows: dict[str, str]) -> str:
    indent = max(map(len, rows)) + 4
    return "\n".join(
        textwrap.fill(about, _width(), initial_indent=f"  {name}".ljust(indent), subsequent_indent=" " * indent)
        for name, about in rows.items()
    )


def _width() -> int:
    return max(60, min(shutil.get_terminal_size().columns, 110))
