"""Checks that apply to the arguments of every command, whichever front end they came through."""

from __future__ import annotations

import math

from fleet.commands.registry import Command, Parameter
from fleet.errors import FleetError
from fleet.wire import Json

# No path is longer, and no name needs to be.
_LONGEST_NAME = 4096
# JSON carries whole numbers exactly up to here, and the database can store them.
_LARGEST_INTEGER = 2**53
# Arguments that hold prose, a shell command or data. The commands that take them set their own limits.
_FREE_TEXTS = frozenset(
    "base64 check choice choices command config content env note notes query question text value words".split()  # noqa: SIM905
)

# A flag that has no effect unless one of these others is given too.
_NEEDS = {
    ("inbox", "timeout"): ("wait",),
    ("pipeline status", "timeout"): ("wait",),
    ("boss status", "timeout"): ("wait",),
}
# A flag that has no effect if the other is given too, on any command that has both.
_OVERRIDDEN_BY = {
    "timeout": ("detach",),
    "offset": ("output",),
}


def check_values(command: Command, arguments: Json) -> None:
    """Refuse a value that no command could store or pass to the system. `arguments` has camelCase keys."""
    for parameter in command.parameters():
        value = arguments.get(parameter.key)
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, str):
                _check_text(parameter, item)
            elif isinstance(item, int | float):
                _check_number(parameter, item)


def ineffective_flags(command: Command, arguments: Json) -> list[str]:
    """Return a warning for each given flag that does nothing in this combination."""
    values = {p: arguments.get(p.key) for p in command.parameters()}
    given = {p.name: p for p, value in values.items() if value is not None and value is not False}
    warnings = []
    for name, parameter in given.items():
        needed = _NEEDS.get((command.name, name))
        if needed and not given.keys() & needed:
            warnings.append(f"{parameter.flag} has no effect without --{needed[0]}")
        for other in given.keys() & _OVERRIDDEN_BY.get(name, ()):
            warnings.append(f"{parameter.flag} has no effect with {given[other].flag}")
    return warnings


def _check_text(parameter: Parameter, text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise FleetError("usage", f"{_label(parameter)} is not valid UTF-8", "convert it with iconv") from None
    if parameter.arg.from_file:
        return  # A task or a message is passed on verbatim.
    if "\0" in text:
        raise FleetError("usage", f"{_label(parameter)} contains a NUL character", "remove that character")
    is_free_text = parameter.name in _FREE_TEXTS or parameter.arg.metavar in ("TEXT", "CMD")
    if len(text) > _LONGEST_NAME and not is_free_text:
        message = f"{_label(parameter)} has {len(text):,} characters, and the limit is {_LONGEST_NAME:,}"
        raise FleetError("usage", message, "check that this value was meant for this argument")


def _check_number(parameter: Parameter, number: float) -> None:
    if isinstance(number, float) and not math.isfinite(number):
        raise FleetError("usage", f"{_label(parameter)} is {number}", "give a finite number, or leave it out")
    if isinstance(number, int) and abs(number) > _LARGEST_INTEGER:
        raise FleetError("usage", f"{_label(parameter)} is out of range", "give a number of at most 15 digits")


def _label(parameter: Parameter) -> str:
    return parameter.name.upper() if parameter.positional else parameter.flag
