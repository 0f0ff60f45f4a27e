"""A command guard. As a program: `guard.py RULES NAME ARGUMENT...` exits with 0 if that may run.

Guards give an agent a clear answer. What protects the user is the mounts, and that credentials are hidden.
"""

from __future__ import annotations

import json
import os
import re
import sys

# Not typing's, whose import would be felt in every git command.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from fleet.wire import Json
    from fleet.wire_types import Guards

REFUSED = 126


def refusal(guards: Guards, argv: list[str], cwd: str) -> str | None:
    """The line that refuses this command, or None if it may run."""
    name, arguments = os.path.basename(argv[0]), argv[1:]
    if (program := guards["rules"].get(name)) is None or _asks_for_help(arguments):
        return None
    words, flags = _split(arguments, program)
    if not words and ("bare" not in program or flags <= set(program["bare"])):
        return None
    line = " ".join(re.sub(r"\s", "_", word) for word in words)
    for rule in [*program["rules"], {"refuse": ".*"}]:
        if (
            ("with" not in rule or flags & set(map(_normal, rule["with"])))
            and not flags & set(map(_normal, rule.get("without", [])))
            and re.match(f"(?:{rule.get('allow') or rule['refuse']})( |$)", line)
            and ("whereGitIsWritable" not in rule or _git_is_writable(guards, arguments, words, cwd))
        ):
            break
    if "allow" in rule:
        return None
    command = " ".join([name, *line.split()[: 1 if name in ("git", "npm") else 2]])[:80]
    return f"agent-fleet: `{command}` is refused under {guards['profile']}. Instead, {(program | rule)['instead']}."


def _asks_for_help(arguments: list[str]) -> bool:
    """Not after another flag, whose value it may be. And -h may take a value itself, unless it comes last."""
    own = arguments[: arguments.index("--")] if "--" in arguments else arguments
    return any(
        not before.startswith("-") and (word == "--help" or (word == "-h" and index == len(own) - 1))
        for index, (before, word) in enumerate(zip(["", *own], own, strict=False))
    )


def _split(arguments: list[str], program: Json) -> tuple[list[str], set[str]]:
    """The words, and the flags. A flag with a value is there both as FLAG and as FLAG=VALUE."""
    words: list[str] = []
    values = {}
    valued, rest = program.get("valued", []), iter(arguments)
    for argument in rest:
        if argument == "--":
            words += rest
        elif argument.startswith("--"):
            flag, equals, value = argument.partition("=")
            values[flag] = next(rest, "") if flag in valued and not equals else value
        elif argument.startswith("-") and len(argument) > 1:
            for index, letter in enumerate(argument[1:], 2):
                flag = program.get("aliases", {}).get(f"-{letter}", f"-{letter}")
                values[flag] = ""
                if f"-{letter}" in valued:
                    values[flag] = argument[index:].removeprefix("=") or next(rest, "")
                    break
        else:
            words.append(argument)
    return words, {*values, *(_normal(f"{flag}={value}") for flag, value in values.items() if value)}


def _normal(flag: str) -> str:
    name, equals, value = flag.partition("=")
    return name + equals + value.lower()


def _git_is_writable(guards: Guards, arguments: list[str], words: list[str], cwd: str) -> bool:
    """Package managers and test suites make repositories of their own, in caches and temp folders."""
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
    with open(rules_file, "rb") as file:
        guards = json.load(file)
    if line := refusal(guards, [name, *arguments], os.readlink("/proc/self/cwd")):
        print(line, file=sys.stderr)
        sys.exit(REFUSED)


if __name__ == "__main__":
    main(*sys.argv[1:])
