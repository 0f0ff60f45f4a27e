"""Checks the arguments of any command, whichever front end they came through."""

from __future__ import annotations

import math

from fleet.errors import ErrorCode, FleetError
from fleet.manifest.model import Command, Parameter
from fleet.wire import Json

# No path is longer, and no name needs to be.
_LONGEST_NAME = 4096
# JSON carries whole numbers exactly up to here, and the database can store them.
_LARGEST_INTEGER = 2**53
# Arguments that hold prose, a shell command or data. The commands that take them set their own limits.
_FREE_TEXTS = frozenset(
    """attach base64 check choice choices command config content env note notes output_schema query question text value
    words""".split()  # noqa: SIM905
)
# Flags that choose a worker's rights, or what a command acts on. Without one, either may be wider than was meant.
_NEVER_EMPTY = frozenset(
    """allow_host base check cwd env harness id mode network output_schema permission_profile pipeline port profile
    read review role scope stages target to tools tree worker write""".split()  # noqa: SIM905
)

# Each row is a flag, and another flag without which it has no effect. A row holds for every command that has both.
_NEEDS = (("timeout", "wait"),)
# Each row is a flag, another flag that takes away its effect, and the one command for which that holds, if only one.
_OVERRIDDEN = (
    ("timeout", "detach", None),
    ("offset", "output", None),
    ("detach", "dry_run", None),
    ("timeout", "dry_run", "pipeline run"),
    ("all", "ready", "task list"),
    ("all", "family", "mcp stdio"),
    ("max_wait", "schema", "call"),
)


def check_values(command: Command, arguments: Json) -> None:
    """Refuse a value that no command could store or pass to the system. `arguments` has camelCase keys."""
    for parameter in command.parameters:
        value = arguments.get(parameter.key)
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, str):
                _check_text(parameter, item)
            elif isinstance(item, int | float):
                _check_number(parameter, item)


def refuse_empty_flags(command: Command, arguments: Json) -> None:
    """Refuse an empty value for a flag that chooses rights or a target, since it is usually an unset shell variable.

    The command line and the library use this. In a tool call, an empty string stands for an argument that is not set.
    """
    for parameter in command.parameters:
        value = arguments.get(parameter.key)
        if value is None or parameter.positional or parameter.name not in _NEVER_EMPTY:
            continue
        if value == "" and _clears_with_empty(command):
            continue
        items = value.split(",") if parameter.arg.joins else value
        if not all(str(item).strip() for item in (items if isinstance(items, list) else [items])):
            raise empty_flag_error(parameter.flag)


def empty_flag_error(flag: str) -> FleetError:
    """Return the error for a flag that was given an empty value."""
    hint = "give it a value, or leave the flag out; if the value is a shell variable, check that it is set"
    return FleetError(ErrorCode.USAGE, f"{flag} is empty", hint)


def ineffective_flags(command: Command, arguments: Json) -> list[str]:
    """Return a warning for each given flag that does nothing in this combination."""
    parameters = {parameter.name: parameter for parameter in command.parameters}
    values = {name: arguments.get(parameter.key) for name, parameter in parameters.items()}
    given = {name for name, value in values.items() if value is not None and value is not False}
    warnings = []
    for name, needed in _NEEDS:
        if name in given and needed in parameters and needed not in given:
            warnings.append(f"{parameters[name].flag} has no effect without {parameters[needed].flag}")
    for name, other, only_for in _OVERRIDDEN:
        if {name, other} <= given and only_for in (None, command.name):
            warnings.append(f"{parameters[name].flag} has no effect with {parameters[other].flag}")
    for name, parameter in parameters.items():
        # This is usually an unset shell variable.
        if values[name] == "" and not parameter.positional and not _clears_with_empty(command):
            warnings.append(f"{parameter.flag} is empty")
    return warnings


def _clears_with_empty(command: Command) -> bool:
    """Return whether an empty value has a meaning for a command. In an update, it clears the field."""
    return command.name.endswith(" update")


def _check_text(parameter: Parameter, text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise FleetError(ErrorCode.USAGE, f"{_label(parameter)} is not valid UTF-8", "convert it with iconv") from None
    if parameter.arg.from_file:
        return  # A task or a message is passed on verbatim.
    if "\0" in text:
        raise FleetError(ErrorCode.USAGE, f"{_label(parameter)} contains a NUL character", "remove that character")
    is_free_text = parameter.name in _FREE_TEXTS or parameter.arg.metavar in ("TEXT", "CMD")
    if len(text) > _LONGEST_NAME and not is_free_text:
        message = f"{_label(parameter)} has {len(text):,} characters, and the limit is {_LONGEST_NAME:,}"
        raise FleetError(ErrorCode.USAGE, message, "check that this value was meant for this argument")


def _check_number(parameter: Parameter, number: float) -> None:
    if isinstance(number, float) and not math.isfinite(number):
        raise FleetError(ErrorCode.USAGE, f"{_label(parameter)} is {number}", "give a finite number, or leave it out")
    if isinstance(number, int) and abs(number) > _LARGEST_INTEGER:
        raise FleetError(ErrorCode.USAGE, f"{_label(parameter)} is out of range", "give a number of at most 15 digits")
    if number < 0 and parameter.name in ("limit", "offset"):
        raise FleetError(ErrorCode.USAGE, f"{_label(parameter)} is {number}", "give 0 or more")


def _label(parameter: Parameter) -> str:
    return parameter.metavar if parameter.positional else parameter.flag
