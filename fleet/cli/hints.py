"""Explains a mistake in a command line, and says how to correct it."""

from __future__ import annotations

from fleet.errors import ErrorCode, FleetError, did_you_mean
from fleet.manifest import first_words, public_commands
from fleet.manifest.model import PROGRAM, Command, Parameter

# These arguments hold the user's own words, which may contain spaces or start with a dash.
_TEXTS = frozenset("calendar check choice choices command content query question text title value".split())  # noqa: SIM905


def usage_error(command: Command, message: str, hint: str = "") -> FleetError:
    """Return a usage error. Without a better hint, it points to the command's help."""
    return FleetError(ErrorCode.USAGE, message, hint or _see_help(command))


def unknown_command(name: str) -> FleetError:
    """Return the error for a first word that is not a command. Hidden commands are never suggested."""
    hint = did_you_mean(name, first_words()) or f"`{PROGRAM} --help --all` lists every command"
    # The user may have left out the family's name, as in `drain` for `task drain`.
    if members := [each for each in public_commands() if each.endswith(f" {name}")]:
        hint = f"did you mean {' or '.join(members)}?"
    return FleetError(ErrorCode.USAGE, f"there is no command {name!r}", hint)


def unknown_member(family: str, member: str | None) -> FleetError:
    """Return the error for a family's name that is followed by an unknown word, or by none."""
    members = [name.partition(" ")[2] for name in public_commands() if name.startswith(f"{family} ")]
    choices = f"after `{family}`, choose from: {', '.join(members)}"
    if member is None:
        return FleetError(ErrorCode.USAGE, f"`{family}` is not a command by itself", choices)
    name = f"{family} {member}"
    return FleetError(ErrorCode.USAGE, f"there is no command {name!r}", _near(member, members, f"{family} ") or choices)


def unknown_flag(command: Command, words: list[str], index: int) -> FleetError:
    """Return the error for the word at `index`, which looks like a flag. `words` are those that no flag has taken."""
    flag = words[index].partition("=")[0]
    if flag == "-" and command.main_text:
        hint = f"to read the {command.main_text.name} from standard input, write --stdin in place of the -"
        return usage_error(command, "there is no flag -", hint)
    hints = [_near(flag.lstrip("-"), _flag_names(command), "--")]
    parameter = _positional_at(command, index)
    if parameter and _is_text(parameter) and has_room_for(command, words):
        hints.append(f"if {flag} belongs to {parameter.metavar}, put -- before {parameter.metavar}, after all flags")
    return usage_error(command, f"there is no flag {flag}", " ".join(filter(None, hints)))


def unexpected_argument(command: Command, word: str, given: set[str]) -> FleetError:
    """Return the error for one positional argument too many. `given` names the parameters that have a value."""
    positionals = [parameter.metavar for parameter in command.parameters if parameter.positional]
    limit = f"this command takes only {' '.join(positionals) or 'flags'}"
    has_text = any(_is_text(parameter) and parameter.name in given for parameter in command.parameters)
    id_flags = [each.flag for each in command.parameters if each.name in ("id", "to") and not each.positional]
    if has_text and id_flags:
        hint = f"{limit}, so put a text of several words in quotes, and put {id_flags[0]} before a worker's id"
    elif has_text:
        hint = f"{limit}, so put a text of several words in quotes"
    elif command.main_text and not command.main_text.positional:
        hint = f"{limit}; to give the {command.main_text.name}, put {command.main_text.flag} before it"
    else:
        hint = f"{limit}; {_see_help(command)}"
    return usage_error(command, f"unexpected argument {word!r}", hint)


def missing_argument(command: Command, parameter: Parameter) -> FleetError:
    """Return the error for a required argument that was not given."""
    hint = ""
    if parameter is command.main_text:
        hint = f"give it in quotes, name a file with {parameter.flag}-file, or pipe it in and add --stdin"
    return usage_error(command, f"{parameter.metavar} is missing", hint)


def refused_flag(command: Command, message: str) -> FleetError:
    """Return the error for a flag's value that argparse refused with this message."""
    subject, _, problem = message.partition(": ")
    flag = max(subject.removeprefix("argument ").split("/"), key=len)
    if problem == "expected one argument":
        hint = f"put the value after it; if the value starts with a dash, write {flag}=VALUE"
        return usage_error(command, f"{flag} needs a value", hint)
    if problem.startswith("ignored explicit argument"):
        return usage_error(command, f"{flag} takes no value", f"write {flag} by itself, or leave it out")
    if problem.startswith(("invalid int value", "invalid float value")):
        wanted = "a whole number" if problem.startswith("invalid int") else "a number"
        return usage_error(command, f"{flag} needs {wanted}, and not {problem.partition(': ')[2]}")
    return usage_error(command, message)


def has_room_for(command: Command, words: list[str]) -> bool:
    """Return whether the command has a positional argument for each of these words."""
    return not words or _positional_at(command, len(words) - 1) is not None


def _positional_at(command: Command, index: int) -> Parameter | None:
    positionals = [parameter for parameter in command.parameters if parameter.positional]
    if index < len(positionals):
        return positionals[index]
    return positionals[-1] if positionals and positionals[-1].kind is list else None


def _is_text(parameter: Parameter) -> bool:
    return parameter.arg.from_file or parameter.name in _TEXTS or parameter.metavar == "TEXT"


def _flag_names(command: Command) -> list[str]:
    """Return the name of each flag that the command takes, without its dashes."""
    flags = [parameter.flag for parameter in command.parameters if not parameter.positional]
    flags += [f"{parameter.flag}-file" for parameter in command.parameters if parameter.arg.from_file]
    flags += ["--stdin"] if command.main_text else []
    return [*(flag.removeprefix("--") for flag in flags), "json", "manager", "help"]


def _near(word: str, known: list[str], prefix: str) -> str:
    """Suggest the known words that are near this one. They are compared without the prefix, which they all share."""
    near = [prefix + each for each in known if word and did_you_mean(word, [each])]
    return did_you_mean(prefix + word, near)


def _see_help(command: Command) -> str:
    return f"see `{PROGRAM} {command.cli_name} --help`"
