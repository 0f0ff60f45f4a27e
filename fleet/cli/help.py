"""Writes the help from the manifest, as text for people and as JSON."""

from __future__ import annotations

import shutil
import textwrap

import fleet
from fleet.cli.parser import COMMON_FLAGS, PROGRAM, metavar
from fleet.manifest import public_commands
from fleet.manifest.model import JSON_TYPES, REQUIRED, Command, Parameter
from fleet.wire import Json

# The commands that are in none of these groups come last, under "Setting up".
_GROUPS = {
    "Everyday": "run spawn send ask wait list top status logs interrupt stop",
    "Their work": "diff land shell open",
    "Teams": "task pipeline boss schedule inbox broadcast intercom choices file link scratch adopt",
    "Choosing": "route role profiles permissions capabilities models variants",
    "Records": "history usage events renew hibernate forget prune cleanup",
    "Inside a worker": "complete memory skill",
}


def text(command: Command | None) -> str:
    """Return the help of one command, or without a command the list of them all."""
    if command:
        description = "\n\n".join(textwrap.fill(part, _width()) for part in command.description.split("\n\n"))
        parts = [f"usage: {usage(command)}", description, _columns(arguments(command) | COMMON_FLAGS)]
        if members := _family_summaries(command.name):
            parts.append(_columns(members))
        return "\n\n".join(parts)
    return "\n\n".join(
        [
            f"usage: {PROGRAM} COMMAND [ARGUMENTS] [--json]",
            fleet.__doc__ or "",
            *_groups(),
            f'Start with: {PROGRAM} run "fix the failing test"\nMore:       {PROGRAM} COMMAND --help',
        ]
    )


def of_family(family: str) -> str:
    """Return the help of a family that is no command by itself, which lists its commands."""
    return f"usage: {PROGRAM} {family} COMMAND [ARGUMENTS] [--json]\n\n{_columns(_family_summaries(family))}"


def _family_summaries(family: str) -> dict[str, str]:
    return {name: command.summary for name, command in public_commands().items() if name.startswith(f"{family} ")}


def _groups() -> list[str]:
    ungrouped = _first_words()
    groups = {title: {name: ungrouped.pop(name) for name in names.split()} for title, names in _GROUPS.items()}
    name_width = max(len(name) for group in groups.values() for name in group)
    groups["Setting up"] = ungrouped
    return [f"{title}:\n{_columns(rows, name_width)}" for title, rows in groups.items()]


def _first_words() -> dict[str, str]:
    """Return each word that a command line can start with, beside its summary or else its family's second words."""
    commands = {command.cli_name: command for command in public_commands().values()}
    second_words: dict[str, list[str]] = {}
    for name in commands:
        first, _, second = name.partition(" ")
        second_words.setdefault(first, []).append(second)
    return {
        first: commands[first].summary if first in commands else " | ".join(seconds)
        for first, seconds in second_words.items()
    }


def as_json(command: Command | None) -> Json:
    """Describe one command for a script, or without a command the version and every command."""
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
    """Return a command's usage line."""
    positionals = [parameter for parameter in command.parameters if parameter.positional]
    words = [_form(each) if each.default is REQUIRED else f"[{_form(each)}]" for each in positionals]
    return " ".join([PROGRAM, command.cli_name, *words, "[FLAGS]"])


def arguments(command: Command) -> dict[str, str]:
    """Return the description of each of a command's arguments, under the form in which it is typed."""
    rows = {}
    for parameter in command.parameters:
        description = parameter.arg.help
        if parameter.arg.joins or (parameter.kind is list and not parameter.positional):
            description += " May be repeated."
        if parameter.default not in (REQUIRED, None, False):
            description += f" Default: {parameter.default}."
        rows[_form(parameter)] = description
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


def _columns(rows: dict[str, str], name_width: int = 0) -> str:
    indent = max(name_width, *map(len, rows)) + 4
    return "\n".join(
        textwrap.fill(about, _width(), initial_indent=f"  {name}".ljust(indent), subsequent_indent=" " * indent)
        for name, about in rows.items()
    )


def _width() -> int:
    return max(60, min(shutil.get_terminal_size().columns, 110))
