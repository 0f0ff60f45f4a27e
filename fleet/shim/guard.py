"""Decides whether a guarded command may run. As a program, `guard.py RULES NAME ARGUMENT...` exits with 0 if it may.

A command guard only gives the agent a clear message. The user is protected by the mounts and by hidden credentials.
"""

from __future__ import annotations

import fnmatch
import json
import os
import re
import sys

# Importing `typing` for this would slow every git command.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from fleet.wire import Json
    from fleet.wire_types import Guards

REFUSED = 126


def refusal(guards: Guards, argv: list[str], cwd: str) -> str | None:
    """Return the message that refuses this command, or None if it may run."""
    name = os.path.basename(argv[0])
    arguments = argv[1:]
    program = guards["rules"].get(name)
    if program is None or _asks_for_help(arguments):
        return None
    words, flags = _split_arguments(arguments, program)
    if not words and ("bare" not in program or flags <= set(program["bare"])):
        return None
    if words and "commands" in program:
        words[0] = _full_command(words[0], program["commands"])
    line = " ".join(re.sub(r"\s", "_", word) for word in words)

    def has_any(patterns: list[str]) -> bool:
        return any(fnmatch.filter(flags, _normalise_flag(pattern)) for pattern in patterns)

    def applies(rule: Json) -> bool:
        if "with" in rule and not has_any(rule["with"]):
            return False
        if has_any(rule.get("without", [])):
            return False
        if not re.match(f"(?:{rule.get('allow') or rule['refuse']})( |$)", line):
            return False
        return "whereGitIsWritable" not in rule or _git_is_writable(guards, arguments, words=words, cwd=cwd)

    # The first rule that applies decides, and a command that none applies to is refused.
    rule: Json = next(filter(applies, program["rules"]), {})
    if "allow" in rule:
        return None
    words_shown = 1 if name in ("git", "npm") else 2
    command = " ".join([name, *line.split()[:words_shown]])[:80]
    alternative = (program | rule)["instead"]
    return f"agent-fleet: `{command}` is refused under {guards['profile']}. Instead, {alternative}."


def _full_command(typed: str, commands: dict[str, list[str]]) -> str:
    """Return the full name of a subcommand that was typed as an alias, in camel case, or as a unique prefix."""
    word = re.sub("[A-Z]", lambda capital: f"-{capital[0].lower()}", typed)
    by_name = {name: command for command, others in commands.items() for name in (command, *others)}
    meant = {by_name[word]} if word in by_name else {by_name[name] for name in by_name if name.startswith(word)}
    return meant.pop() if len(meant) == 1 else typed


def _asks_for_help(arguments: list[str]) -> bool:
    """Return whether a command only asks for its help text.

    A help flag does not count after another flag, whose value it may be. `-h` counts only at the end, since it may take
    a value itself.
    """
    own = arguments[: arguments.index("--")] if "--" in arguments else arguments
    for index, word in enumerate(own):
        follows_flag = index > 0 and own[index - 1].startswith("-")
        is_last = index == len(own) - 1
        if not follows_flag and (word == "--help" or (word == "-h" and is_last)):
            return True
    return False


def _split_arguments(arguments: list[str], program: Json) -> tuple[list[str], set[str]]:
    """Return a command's words and its flags. A flag with a value is there both as FLAG and as FLAG=VALUE."""
    words: list[str] = []
    values = {}
    valued = program.get("valued", [])
    aliases = program.get("aliases", {})
    rest = iter(arguments)
    for argument in rest:
        if argument == "--":
            words += rest
        elif argument.startswith("--"):
            flag, equals, value = argument.partition("=")
            flag = aliases.get(flag, flag)
            values[flag] = next(rest, "") if flag in valued and not equals else value
        elif argument.startswith("-") and len(argument) > 1:
            for index, character in enumerate(argument[1:], 2):
                flag = aliases.get(f"-{character}", f"-{character}")
                values[flag] = ""
                if f"-{character}" in valued:
                    values[flag] = argument[index:].removeprefix("=") or next(rest, "")
                    break
        else:
            words.append(argument)
    return words, {*values, *(_normalise_flag(f"{flag}={value}") for flag, value in values.items() if value)}


def _normalise_flag(flag: str) -> str:
    name, equals, value = flag.partition("=")
    return name + equals + value.lower()


def _git_is_writable(guards: Guards, arguments: list[str], *, words: list[str], cwd: str) -> bool:
    """Return whether the worker may change the repository that this git command acts on.

    It may always do so in caches and temp folders, where package managers and test suites make repositories of their
    own.
    """
    folder = cwd
    before = arguments[: arguments.index(words[0])]
    for flag, value in zip(before, [*before[1:], ""], strict=False):
        if flag in ("-C", "--git-dir") or flag.startswith("--git-dir="):
            folder = os.path.join(folder, flag.partition("=")[2] or value)
    if (words[0] == "init" and len(words) > 1) or (words[0] == "clone" and len(words) > 2):
        folder = os.path.join(folder, words[-1])

    def lies_in(roots: list[str]) -> bool:
        return any(f"{os.path.realpath(folder)}/".startswith(f"{root}/") for root in roots)

    return guards["gitIsWritable"] or (lies_in(guards["scratch"]) and not lies_in([guards["repository"]]))


def main(rules_file: str, name: str, *arguments: str) -> None:
    """Exit with a message if the rules in this file refuse the command."""
    with open(rules_file, "rb") as file:
        guards = json.load(file)
    if line := refusal(guards, [name, *arguments], os.readlink("/proc/self/cwd")):
        print(line, file=sys.stderr)
        sys.exit(REFUSED)


if __name__ == "__main__":
    main(*sys.argv[1:])
