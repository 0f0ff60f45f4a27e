"""Help, for people and as JSON, from the registry."""

from __future__ import annotations

import shutil
import textwrap

import fleet
from fleet.cli.parser import COMMON_FLAGS, PROGRAM, metavar
from fleet.manifest import public_commands
from fleet.manifest.model import JSON_TYPES, REQUIRED, Command, Parameter
from fleet.wire import Json

# What is in none of these comes last.
_GROUPS = {
    "Everyday": "run spawn send ask wait list top status logs interrupt stop",
    "Their work": "diff reintegrate shell open",
    "Teams": "task pipeline boss schedule inbox broadcast intercom choices file link scratch adopt",
    "Choosing": "route role profiles permissions capabilities models variants",
    "Records": "history usage events renew hibernate forget prune cleanup",
    "Inside a worker": "complete memory skill",
}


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
            *_groups(),
            f'Start with: {PROGRAM} run "fix the failing test"\nMore:       {PROGRAM} COMMAND --help',
        ]
    )


def of_family(family: str) -> str:
    members = {name: each.summary for name, each in public_commands().items() if name.startswith(f"{family} ")}
    return f"usage: {PROGRAM} {family} COMMAND [ARGUMENTS] [--json]\n\n{_columns(members)}"


def _groups() -> list[str]:
    left = _first_words()
    groups = {title: {name: left.pop(name) for name in names.split()} for title, names in _GROUPS.items()}
    indent = max(len(name) for group in groups.values() for name in group)
    return [f"{title}:\n{_columns(rows, indent)}" for title, rows in {**groups, "Setting up": left}.items()]


def _first_words() -> dict[str, str]:
    members: dict[str, list[str]] = {}
    for first, _, rest in (name.partition(" ") for name in public_commands()):
        members.setdefault(first, []).append(rest)
    commands = public_commands()
    return {name: commands[name].summary if name in commands else " | ".join(rest) for name, rest in members.items()}


def as_json(command: Command | None) -> Json:
    if command is None:
        return {"version": fleet.__version__, "commands": [as_json(each) for each in public_commands().values()]}
    described = [
        {
            "name": parameter.key,
            "flag": None if parameter.positional else parameter.flag,
            "fileFlag": f"{parameter.flag}-file" if parameter.arg.from_file else None,
            "stdinFlag": "--stdin" if parameter is command.main_text else None,
            "type": JSON_TYPES[parameter.kind],
            "required": parameter.default is REQUIRED,
            "default": None if parameter.default is REQUIRED else parameter.default,
            "description": parameter.arg.help,
            "forPeople": parameter.arg.for_people,
        }
        for parameter in command.parameters
    ]
    return {
        "name": command.name,
        "family": command.family,
        "description": command.description,
        "arguments": described,
        "result": list(command.result),
        "served": command.served,
        "readOnly": command.reads,
        "destructive": command.destroys,
    }


def usage(command: Command) -> str:
    positionals = [p for p in command.parameters if p.positional]
    words = [_form(p) if p.default is REQUIRED else f"[{_form(p)}]" for p in positionals]
    return " ".join([PROGRAM, command.name, *words, "[FLAGS]"])


def arguments(command: Command) -> dict[str, str]:
    rows = {}
    for parameter in command.parameters:
        has_default = parameter.default not in (REQUIRED, None, False)
        repeats = (
            " May be repeated." if parameter.arg.joins or (parameter.kind is list and not parameter.positional) else ""
        )
        rows[_form(parameter)] = (
            parameter.arg.help + repeats + (f" Default: {parameter.default}." if has_default else "")
        )
        if parameter.arg.from_file:
            rows[f"{parameter.flag}-file FILE"] = f"Read the {parameter.name} from a file; - is standard input."
        if parameter is command.main_text:
            rows["--stdin"] = f"Append standard input to the {parameter.name}."
    return rows


def _form(parameter: Parameter) -> str:
    if parameter.positional:
        return metavar(parameter) + ("..." if parameter.kind is list else "")
    flag = ", ".join(filter(None, [parameter.arg.short, parameter.flag]))
    return flag if parameter.kind is bool else f"{flag} {metavar(parameter)}"


def _columns(rows: dict[str, str], least: int = 0) -> str:
    indent = max(least, *map(len, rows)) + 4
    return "\n".join(
        textwrap.fill(about, _width(), initial_indent=f"  {name}".ljust(indent), subsequent_indent=" " * indent)
        for name, about in rows.items()
    )


def _width() -> int:
    return max(60, min(shutil.get_terminal_size().columns, 110))
