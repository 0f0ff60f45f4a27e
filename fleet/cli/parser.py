"""From a command line to a command and its arguments, by way of the registry."""

from __future__ import annotations

import argparse
import os
import sys
from typing import NamedTuple, NoReturn

from fleet.commands import COMMANDS
from fleet.commands.common import MAX_TEXT_BYTES
from fleet.commands.registry import COMMAND_ALIASES, REQUIRED, Command, Parameter
from fleet.errors import FleetError, did_you_mean
from fleet.paths import decode_file
from fleet.wire import Json

PROGRAM = "agent_fleet"
COMMON_FLAGS = {
    "--json": "Print one JSON object.",
    "--manager NAME": "Act as this manager. Also AGENT_FLEET_MANAGER.",
}


class Invocation(NamedTuple):
    command: Command | None
    arguments: Json
    manager: str | None = None
    wants_help: bool = False
    wants_version: bool = False
    # A family that is no command by itself.
    family: str | None = None


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise _usage(self.prog, message)


def split(argv: list[str]) -> tuple[list[str], list[str]]:
    """The words before `--`, and those after it, which are never flags."""
    cut = argv.index("--") if "--" in argv else len(argv)
    return argv[:cut], argv[cut + 1 :]


def parse(argv: list[str]) -> Invocation:
    words, literal = split(argv)
    first = next((n for n, word in enumerate(words) if word not in ("help", "--json")), None)
    if first is not None:
        words[first] = COMMAND_ALIASES.get(words[first], words[first])
    if words[1:3] == ["mcp", "stdio"] and words[0] != "help" and not words[0].startswith("-"):
        words = ["mcp", "stdio", f"--family={words[0]}", *words[3:]]
    names = [word for word in words if word not in ("help", "--help", "-h", "--json")]
    if len(names) == 1 and names[0] not in COMMANDS and any(name.startswith(f"{names[0]} ") for name in COMMANDS):
        return Invocation(None, {}, wants_help=True, family=names[0])
    command = _take_command(words)
    if "--help" in words or "-h" in words or (command is None and "--version" not in words):
        return Invocation(command, {}, wants_help=True)
    if command is None:
        return Invocation(None, {}, wants_version=True)

    parameters = command.parameters()
    parser = _flag_parser(command, parameters)
    flags, rest = parser.parse_known_args(words)
    for word in rest:
        if word.startswith("-") and len(word.split()) == 1:
            known = [p.flag for p in parameters if not p.positional] + [
                f"{p.flag}-file" for p in parameters if p.arg.from_file
            ]
            hint = did_you_mean(word.partition("=")[0], [*known, "--json", "--manager"])
            raise _usage(parser.prog, f"there is no flag {word}", hint or "put -- before a text that starts with -")
    given = {name: value for name, value in vars(flags).items() if value is not None}
    given |= {p.name: ",".join(given[p.name]) for p in parameters if p.arg.joins and p.name in given}
    _take_positionals(parser.prog, parameters, rest + literal, given)
    _take_files(parser.prog, parameters, given)
    for parameter in parameters:
        if parameter.default is REQUIRED and parameter.name not in given:
            other_way = f", or give {parameter.flag}-file" if parameter.arg.from_file else ""
            raise _usage(parser.prog, f"{metavar(parameter)} is missing{other_way}")
        _check_encoding(parameter, given.get(parameter.name))
    return Invocation(command, {p.key: given[p.name] for p in parameters if p.name in given}, flags.manager)


def metavar(parameter: Parameter) -> str:
    return parameter.arg.metavar or parameter.name.upper()


def _take_command(words: list[str]) -> Command | None:
    name = _take_word(words)
    if name == "help":
        words.append("--help")
        return _take_command(words)
    if name is not None and any(other.startswith(f"{name} ") for other in COMMANDS) and (member := _take_word(words)):
        name = f"{name} {member}"
    if name is not None and name not in COMMANDS:
        raise _usage(PROGRAM, f"there is no command {name!r}", did_you_mean(name, COMMANDS))
    return None if name is None else COMMANDS[name]


def _take_word(words: list[str]) -> str | None:
    for index, word in enumerate(words):
        if not word.startswith("-") and words[index - 1 : index] != ["--manager"]:
            return words.pop(index)
    return None


def _flag_parser(command: Command, parameters: list[Parameter]) -> _Parser:
    # Flags alone: argparse misplaces optional positionals that come after a flag.
    parser = _Parser(prog=f"{PROGRAM} {command.name}", add_help=False, allow_abbrev=False)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--manager")
    for parameter in parameters:
        if parameter.arg.from_file:
            parser.add_argument(f"{parameter.flag}-file")
        flags = [parameter.flag, *filter(None, [parameter.arg.short])]
        if parameter.kind is bool:
            parser.add_argument(*flags, action="store_true", default=None)
        elif not parameter.positional and (parameter.kind is list or parameter.arg.joins):
            parser.add_argument(*flags, action="append")
        elif not parameter.positional:
            parser.add_argument(*flags, type=parameter.kind)
    return parser


def _take_positionals(prog: str, parameters: list[Parameter], words: list[str], given: Json) -> None:
    for parameter in parameters:
        if parameter.positional and words:
            given[parameter.name], words = (words, []) if parameter.kind is list else (words[0], words[1:])
    if words:
        raise _usage(prog, f"unexpected argument {words[0]!r}", "put a text of several words in quotes")


def _take_files(prog: str, parameters: list[Parameter], given: Json) -> None:
    paths = {p: given[f"{p.name}_file"] for p in parameters if f"{p.name}_file" in given}
    if list(paths.values()).count("-") > 1:
        raise _usage(prog, "only one text can come from standard input")
    for parameter, path in paths.items():
        if parameter.name in given:
            raise _usage(prog, f"give the {parameter.name} itself or {parameter.flag}-file, not both")
        given[parameter.name] = _read_text(path)


def _read_text(path: str) -> str:
    name = "standard input" if path == "-" else path
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            raw = file.read(MAX_TEXT_BYTES + 1)
        if len(raw) > MAX_TEXT_BYTES:
            hint = "put it in the workspace, and name the file in a shorter text"
            raise FleetError("too_large", f"{name} is over the limit of {MAX_TEXT_BYTES:,} bytes", hint)
        return decode_file(raw)
    except OSError as error:
        raise FleetError("usage", f"cannot read {name}: {error.strerror}", "check the path") from error
    except UnicodeDecodeError as error:
        message = f"cannot read {name}: byte {error.start} is not valid {error.encoding.upper()}"
        raise FleetError("usage", message, "save it as UTF-8, or convert it with iconv") from error


def _check_encoding(parameter: Parameter, value: object) -> None:
    for text in value if isinstance(value, list) else [value]:
        if isinstance(text, str) and os.fsencode(text) != text.encode(errors="replace"):
            raise FleetError("usage", f"{metavar(parameter)} is not valid UTF-8", "convert it with iconv")


def _usage(prog: str, message: str, hint: str = "") -> FleetError:
    return FleetError("usage", message, hint or f"see `{prog} --help`")
