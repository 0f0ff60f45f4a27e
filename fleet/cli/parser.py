"""Turns a command line into a command of the manifest and its arguments."""

from collections.abc import Sequence
from types import ModuleType

from fleet.cli import flags, streams
from fleet.errors import ErrorCode, FleetError, shorten
from fleet.manifest import COMMAND_ALIASES, COMMANDS
from fleet.manifest.arguments import check_values, empty_flag_error, ineffective_flags, refuse_empty_flags
from fleet.manifest.model import PROGRAM, REQUIRED, Command, Parameter
from fleet.quick_typing import NamedTuple
from fleet.wire import MAX_TEXT_BYTES, Json

_STDIN_NAMES = ("-", "/dev/stdin", "/dev/fd/0")


class Invocation(NamedTuple):
    """Says what a command line asks for. Without a command or `wants_help`, it asks for the version."""

    command: Command | None
    arguments: Json
    manager: str | None = None
    wants_help: bool = False
    # Whether `--all` asks the help to list every command.
    wants_all: bool = False
    # This is set if help is wanted for a family that is no command by itself.
    family: str | None = None
    # These name the flags that were not applied.
    warnings: Sequence[str] = ()
    # Whether the command takes a text, but no flag asked for standard input.
    ignores_stdin: bool = False


def split(argv: list[str]) -> tuple[list[str], list[str]]:
    """Return the words before `--`, and the words after it, which are never flags."""
    cut = argv.index("--") if "--" in argv else len(argv)
    return argv[:cut], argv[cut + 1 :]


def parse(argv: list[str]) -> Invocation:
    """Parse a command line. This also reads any text that it asks for from a file or from standard input."""
    words, literal_words = split(argv)
    words = _without_aliases(words)
    names = [word for word in words if word not in ("help", "--help", "-h", "--json", "--all")]
    asks_for_help = not {"help", "--help", "-h"}.isdisjoint(words)
    is_bare_family = len(names) == 1 and names[0] not in COMMANDS and _is_family(names[0])
    if is_bare_family and (asks_for_help or "--all" not in words):
        return Invocation(None, {}, wants_help=True, family=names[0])
    command = _take_command(words)
    if "--help" in words or "-h" in words or (command is None and "--version" not in words):
        return Invocation(command, {}, wants_help=True, wants_all="--all" in words)
    if command is None:
        return Invocation(None, {})
    return _parse_arguments(command, words, literal_words)


def _without_aliases(words: list[str]) -> list[str]:
    """Return the words with a command's alias replaced, and `FAMILY mcp stdio` written with `--family`."""
    words = list(words)
    first = next((index for index in _name_positions(words) if words[index] != "help"), None)
    if first is not None:
        words[first] = COMMAND_ALIASES.get(words[first], words[first])
    if words[1:3] == ["mcp", "stdio"] and words[0] != "help" and not words[0].startswith("-"):
        return ["mcp", "stdio", f"--family={words[0]}", *words[3:]]
    return words


def _is_family(word: str) -> bool:
    return any(name.startswith(f"{word} ") for name in COMMANDS)


def _parse_arguments(command: Command, words: list[str], literal_words: list[str]) -> Invocation:
    parameters, main_text = command.parameters, command.main_text
    parsed, rest = flags.read(command, words)
    if rest and any(parameter.arg.after_dashes for parameter in parameters):
        hint = f"for example: {PROGRAM} {command.cli_name} -- make test"
        raise FleetError(ErrorCode.USAGE, "the command to run must come after `--`", hint)
    warnings = _check_unknown_flags(command, rest, literal_words)
    given = _flag_values(parameters, parsed, warnings)
    _take_positionals(command, rest + literal_words, given)
    if given.get("stages") and given.get("stdin") and "task" not in given and "name" in given:
        given["task"] = given.pop("name")  # With --stages there is no pipeline to name, so the one word is the task.
    reads_stdin = _take_files(command, given)
    if main_text and given.get("stdin"):
        _append_stdin(main_text, given, warnings)
    for parameter in parameters:
        if parameter.default is REQUIRED and parameter.name not in given:
            raise _hints().missing_argument(command, parameter)
    arguments = {parameter.key: given[parameter.name] for parameter in parameters if parameter.name in given}
    check_values(command, arguments)
    refuse_empty_flags(command, arguments)
    warnings += ineffective_flags(command, arguments)
    if given.get("manager") == "":  # Without a name, the caller may be taken for the operator.
        raise empty_flag_error("--manager")
    ignores_stdin = main_text is not None and not reads_stdin
    return Invocation(command, arguments, given.get("manager"), warnings=warnings, ignores_stdin=ignores_stdin)


def command_named(argv: list[str]) -> Command | None:
    """Return the command that a line names, if there is one, whatever is wrong with its arguments."""
    try:
        return _take_command(_without_aliases(split(argv)[0]))
    except FleetError:
        return None


def _check_unknown_flags(command: Command, words: list[str], literal_words: list[str]) -> list[str]:
    """Refuse a leftover word that looks like a flag. A text of several words may start with a dash.

    A word such as `--name=two words` could be either. It is taken as a text if the command has an argument left for
    it, and this returns a warning that says so.
    """
    positionals = words + literal_words
    warnings = []
    for index, word in enumerate(words):
        flag = word.partition("=")[0]
        if not flag.startswith("-") or len(flag.split()) > 1:
            continue
        if len(word.split()) == 1 or not _hints().has_room_for(command, positionals):
            raise _hints().unknown_flag(command, positionals, index)
        if "=" in word:
            warnings.append(f"there is no flag {flag}, so {shorten(word, 80)!r} is taken as an argument")
    return warnings


def _take_command(words: list[str]) -> Command | None:
    """Remove a command's name from the words, and return the command. The word `help` becomes `--help`."""
    name = _take_word(words)
    if name == "help":
        words.append("--help")
        return _take_command(words)
    if name is None:
        return None
    if _is_family(name):
        member = _take_word(words, _flags_with_values(name))
        family, name = name, f"{name} {member}" if member else name
        if name not in COMMANDS:
            raise _hints().unknown_member(family, member)
    if name not in COMMANDS:
        raise _hints().unknown_command(name)
    return COMMANDS[name]


def _flags_with_values(family: str) -> list[str]:
    """Return the flags that take a value in a family that is also a command, as in `inbox --timeout 60`."""
    parameters = COMMANDS[family].parameters if family in COMMANDS else ()
    return [parameter.flag for parameter in parameters if parameter.kind is not bool]


def _take_word(words: list[str], flags_with_values: Sequence[str] = ()) -> str | None:
    """Remove and return the first word that could be part of a command's name."""
    positions = _name_positions(words, flags_with_values)
    return words.pop(positions[0]) if positions else None


def _name_positions(words: list[str], flags_with_values: Sequence[str] = ()) -> list[int]:
    """Return the index of each word that is neither a flag nor the value of `--manager` or of one of these flags."""
    values = {index + 1 for index, word in enumerate(words) if word == "--manager" or word in flags_with_values}
    return [index for index, word in enumerate(words) if not word.startswith("-") and index not in values]


def _flag_values(parameters: Sequence[Parameter], parsed: Json, warnings: list[str]) -> Json:
    """Return the value of each flag that was given. If a flag takes one value but got several, the last one counts."""
    by_name = {parameter.name: parameter for parameter in parameters}
    given: Json = {}
    for name, values in parsed.items():
        parameter = by_name.get(name)
        if not isinstance(values, list) or (parameter and parameter.kind is list):
            given[name] = values
        elif parameter and parameter.arg.joins:
            given[name] = ",".join(values)
        else:
            given[name] = values[-1]
            if dropped := [repr(shorten(str(value), 80)) for value in values if value != values[-1]]:
                flag = "--" + name.replace("_", "-")
                warnings.append(f"{flag} takes one value, so only the last is used, and not {' or '.join(dropped)}")
    return given


def _take_positionals(command: Command, words: list[str], given: Json) -> None:
    for parameter in command.parameters:
        if not parameter.positional or not words:
            continue
        if parameter.kind is list:
            given[parameter.name] = words
            return
        given[parameter.name], *words = words
    if words:
        raise _hints().unexpected_argument(command, words[0], given=set(given))


def _take_files(command: Command, given: Json) -> bool:
    """Read each text that a flag names a file for. Return whether any flag asks for standard input."""
    paths = {each: given[f"{each.name}_file"] for each in command.parameters if f"{each.name}_file" in given}
    stdin_readers = sum(path in _STDIN_NAMES for path in paths.values()) + bool(given.get("stdin"))
    if stdin_readers > 1:
        raise _hints().usage_error(
            command, "only one text can come from standard input", "name a file for the other text"
        )
    for parameter, path in paths.items():
        if parameter.name in given:
            raise _hints().usage_error(
                command, f"give the {parameter.name} itself or {parameter.flag}-file, not both", "leave one of them out"
            )
        given[parameter.name] = _read_text(path)
    return stdin_readers > 0 or given.get("path") in _STDIN_NAMES


def _append_stdin(parameter: Parameter, given: Json, warnings: list[str]) -> None:
    if piped := _read_text("-"):
        given[parameter.name] = f"{given[parameter.name]}\n\n{piped}" if given.get(parameter.name) else piped
    elif parameter.name in given:
        warnings.append("--stdin added nothing, because standard input is empty")
    else:
        raise FleetError(
            ErrorCode.USAGE, "standard input is empty", f"check the command that should write the {parameter.name}"
        )


def _read_text(path: str) -> str:
    from fleet.paths import decode_file  # Its imports would slow the start of every other command.

    name = "standard input" if path == "-" else path
    if path == "-" and streams.stdin_was_closed():
        raise FleetError(
            ErrorCode.USAGE, "cannot read standard input: it is closed", "pipe the text in, or name a file"
        )
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            raw = file.read(MAX_TEXT_BYTES + 1)
        if len(raw) > MAX_TEXT_BYTES:
            hint = "save it in a file that the worker can read, and give a shorter text that names that file"
            raise FleetError(ErrorCode.TOO_LARGE, f"{name} is over the limit of {MAX_TEXT_BYTES:,} bytes", hint)
        return decode_file(raw)
    except OSError as error:
        raise FleetError(ErrorCode.USAGE, f"cannot read {name}: {error.strerror}", "check the path") from error
    except UnicodeDecodeError as error:
        message = f"cannot read {name}: byte {error.start} is not valid {error.encoding.upper()}"
        raise FleetError(ErrorCode.USAGE, message, "save it as UTF-8, or convert it with iconv") from error


def _hints() -> ModuleType:
    """Return the module that explains mistakes. It is imported here so that a correct line does not wait for it."""
    from fleet.cli import hints

    return hints
