"""Writes the help from the manifest, as text for people and as JSON."""

from __future__ import annotations

import os
import textwrap

import fleet
from fleet.cli.examples import EXAMPLES
from fleet.cli.help_groups import COMMAND_GROUPS, EVERYDAY, FLAG_GROUPS
from fleet.manifest import public_commands
from fleet.manifest.model import JSON_TYPES, PROGRAM, REQUIRED, Command, Parameter
from fleet.wire import Json

# Each row is something that can be typed, with its explanation.
Rows = dict[str, str]

COMMON_FLAGS = {
    "--json": "Print the result as JSON.",
    "--manager NAME": "Act as the manager with this name. The variable AGENT_FLEET_MANAGER does the same.",
}
# A longer name gets a line of its own, so that it does not narrow every explanation.
_WIDEST_NAME = 24


def overview(*, everything: bool = False) -> str:
    """Return the list of the everyday commands, or with `everything` the list of them all."""
    next_steps = {f"{PROGRAM} COMMAND --help": "Show a command's flags and examples."}
    if everything:
        sections = {heading: _summaries(commands) for heading, commands in command_groups().items()}
    else:
        sections = EVERYDAY
        next_steps[f"{PROGRAM} --help --all"] = "List every command."
    footer = [f'To start, try: {PROGRAM} run "fix the failing test"']
    footer += [f"{line:<28}{about}" for line, about in next_steps.items()]
    heading = f"usage: {PROGRAM} COMMAND [ARGUMENTS] [--json]"
    return "\n\n".join([heading, fleet.__doc__ or "", *_sections(sections), "\n".join(footer)])


def text(command: Command) -> str:
    """Return the help of one command."""
    paragraphs = [_fill(part) for part in command.description.split("\n\n")]
    sections = {**argument_groups(command), "Flags of every command": COMMON_FLAGS}
    if members := _members(command.name):
        sections["Related commands"] = _summaries(members)
    return "\n\n".join([f"usage: {usage(command)}", *paragraphs, _examples(examples(command)), *_sections(sections)])


def of_family(family: str) -> str:
    """Return the help of a family that is no command by itself, which lists its commands with an example of each."""
    members = _members(family)
    return "\n\n".join(
        [
            f"usage: {PROGRAM} {family} COMMAND [ARGUMENTS] [--json]",
            *_sections({"Commands": _summaries(members)}),
            _examples([examples(command)[0] for command in members]),
            f"To see a command's flags, run: {PROGRAM} {family} COMMAND --help",
        ]
    )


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
            "description": parameter.arg.full_help,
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


def examples(command: Command) -> list[str]:
    """Return a command's examples, as lines for a shell."""
    return EXAMPLES[command.cli_name]


def command_groups() -> dict[str, list[Command]]:
    """Return every public command, under the heading of its group."""
    commands = public_commands().values()
    return {
        heading: [each for word in words.split() for each in commands if each.cli_name.split()[0] == word]
        for heading, words in COMMAND_GROUPS.items()
    }


def argument_groups(command: Command) -> dict[str, Rows]:
    """Return the explanations of a command's arguments and flags, under their headings."""
    flags = {parameter.name: parameter for parameter in command.parameters if not parameter.positional}
    groups = {"Arguments": [parameter for parameter in command.parameters if parameter.positional]}
    for heading, names in FLAG_GROUPS.get(command.cli_name, {}).items():
        groups[heading] = [flags.pop(name) for name in names.split()]
    groups["Flags"] = list(flags.values())
    return {heading: _explanations(command, parameters) for heading, parameters in groups.items() if parameters}


def _explanations(command: Command, parameters: list[Parameter]) -> Rows:
    rows = {}
    for parameter in parameters:
        explanation = parameter.arg.full_help
        if parameter.arg.joins or (parameter.kind is list and not parameter.positional):
            explanation += " You can repeat this flag."
        if parameter.default not in (REQUIRED, None, False):
            explanation += f" The default is {parameter.default}."
        rows[_form(parameter)] = explanation
        if parameter.arg.from_file:
            from_file = f"Read the {parameter.name} from this file, or from standard input if FILE is `-`."
            rows[f"{parameter.flag}-file FILE"] = from_file
        if parameter is command.main_text:
            rows["--stdin"] = f"Append standard input to the {parameter.name}."
    return rows


def _form(parameter: Parameter) -> str:
    """Return a parameter in the form in which it is typed, such as `-c, --command CMD`."""
    if parameter.positional:
        dashes = "-- " if parameter.arg.after_dashes else ""
        return dashes + parameter.metavar + ("..." if parameter.kind is list else "")
    flag = ", ".join(filter(None, [parameter.arg.short, parameter.flag]))
    return flag if parameter.kind is bool else f"{flag} {parameter.metavar}"


def _members(family: str) -> list[Command]:
    return [command for name, command in public_commands().items() if name.startswith(f"{family} ")]


def _summaries(commands: list[Command]) -> Rows:
    return {command.cli_name: command.summary for command in commands}


def _examples(lines: list[str]) -> str:
    # An example is never wrapped, so that it can be pasted into a shell.
    return "\n".join(["Examples:" if len(lines) > 1 else "Example:", *(f"  {line}" for line in lines)])


def _sections(sections: dict[str, Rows]) -> list[str]:
    """Lay out each heading with its rows. The explanations of all the sections start in the same column."""
    name_width = max(len(name) for rows in sections.values() for name in rows if len(name) <= _WIDEST_NAME)
    return [
        "\n".join([f"{heading}:", *(_row(name, about, name_width) for name, about in rows.items())])
        for heading, rows in sections.items()
    ]


def _row(name: str, explanation: str, name_width: int) -> str:
    indent = " " * (name_width + 4)
    if len(name) > name_width:
        return f"  {name}\n{_fill(explanation, indent, indent)}"
    return _fill(explanation, f"  {name}".ljust(len(indent)), indent)


def _fill(paragraph: str, first_indent: str = "", indent: str = "") -> str:
    width = max(60, min(_terminal_columns(), 110))
    # A break at a hyphen would split the name of a flag.
    return textwrap.fill(
        paragraph, width, initial_indent=first_indent, subsequent_indent=indent, break_on_hyphens=False
    )


def _terminal_columns() -> int:
    """Return what `shutil.get_terminal_size` would. Importing `shutil` loads three compression libraries."""
    named = os.environ.get("COLUMNS", "")
    if named.isdecimal() and int(named):
        return int(named)
    return (os.get_terminal_size(1).columns if os.isatty(1) else 0) or 80
