"""Separates a command's flags from the other words of its command line.

Importing and building an `argparse` parser takes a seventh of a whole command's time. A line whose flags are all
written plainly is therefore read directly, and `argparse` gets the other lines, including every line with a mistake.
"""

from __future__ import annotations

from fleet.manifest.model import PROGRAM, Command
from fleet.quick_typing import NoReturn
from fleet.wire import Json

# This maps each spelling of a flag to the flag's name and to the type of its values, which is bool if it takes none.
_Flags = dict[str, tuple[str, type]]


def read(command: Command, words: list[str]) -> tuple[Json, list[str]]:
    """Return the flags that were given, each with True or with the list of its values, and the words that are left."""
    return read_plain(command, words) or read_with_argparse(command, words)


def read_plain(command: Command, words: list[str]) -> tuple[Json, list[str]] | None:
    """Read a line whose flags have the forms `--flag`, `--flag VALUE` and `--flag=VALUE`, or else return None."""
    flags = _flags_of(command)
    given: Json = {}
    rest = []
    unread = iter(words)
    for word in unread:
        if not word.startswith("-"):
            rest.append(word)
            continue
        spelling, equals, value = word.partition("=")
        if spelling not in flags or not spelling.startswith("--"):
            return None
        name, kind = flags[spelling]
        if kind is bool:
            if equals:
                return None
            given[name] = True
            continue
        value = value if equals else next(unread, "-")
        if value.startswith("-"):
            return None
        try:
            given.setdefault(name, []).append(kind(value))
        except ValueError:
            return None
    return {name: given[name] for name, _ in flags.values() if name in given}, rest


def read_with_argparse(command: Command, words: list[str]) -> tuple[Json, list[str]]:
    """Read any line, and raise a usage error for a bad flag.

    The parser knows only the flags, because `argparse` misplaces an optional positional argument after a flag.
    """
    import argparse

    class Parser(argparse.ArgumentParser):
        """Reports a mistake as one of our errors, where argparse would print it and exit."""

        def error(self, message: str) -> NoReturn:
            """Raise a usage error."""
            from fleet.cli import hints

            raise hints.refused_flag(command, message)

    parser = Parser(prog=PROGRAM, add_help=False, allow_abbrev=False)
    flags = _flags_of(command)
    for name, kind in dict.fromkeys(flags.values()):
        spellings = [spelling for spelling in flags if flags[spelling][0] == name]
        if kind is bool:
            parser.add_argument(*spellings, dest=name, action="store_true", default=None)
        else:
            parser.add_argument(*spellings, dest=name, action="append", type=kind)
    parsed, rest = parser.parse_known_args(words)
    return {name: value for name, value in vars(parsed).items() if value is not None}, rest


def _flags_of(command: Command) -> _Flags:
    flags: _Flags = {"--json": ("json", bool), "--manager": ("manager", str)}
    if command.main_text:
        flags["--stdin"] = ("stdin", bool)
    for parameter in command.parameters:
        if parameter.arg.from_file:
            flags[f"{parameter.flag}-file"] = (f"{parameter.name}_file", str)
        if parameter.kind is bool or not parameter.positional:
            for spelling in filter(None, [parameter.flag, parameter.arg.short]):
                flags[spelling] = (parameter.name, str if parameter.kind is list else parameter.kind)
    return flags
