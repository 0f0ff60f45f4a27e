"""Finds how a private workspace differs from the user's own checkout, in ways that may explain a failed command."""

from __future__ import annotations

import fnmatch
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from fleet.errors import FleetError
from fleet.launch.caller_setup import find_program
from fleet.workspaces.git import Git

NO_CAUSE = "no difference from your checkout was found that explains this; see whether the command passes there"
_NOT_FOUND = re.compile(r"([\w.+-]+): (?:command )?not found$", re.MULTILINE)
_WORD = re.compile(r"[\w.@+/-]+")
_MOST_CAUSES = 5
# The project's `setup` should create these folders, since a copy would not work or would soon be stale.
_INSTALLED = ("node_modules", ".venv", "venv", "target", "build", "dist", "vendor")
# Programs mention these folders in their output even when the folders are not the cause of a failure.
_CACHES = re.compile(r"__pycache__|\.\w+_cache|\.agent-fleet")
# These variables are never suggested, since a worker has its own values for them or has no use for them.
_NEVER_MISSED = re.compile(r"HOME|PATH|PWD|OLDPWD|SHELL|USER|LOGNAME|TERM|LANG|LC_\w+|XDG_\w+|AGENT_FLEET_\w+")
_SETTING_OF_FLAG = {"--read": "read", "--write": "write", "--socket": "sockets", "--allow-host": "allowHosts"}


def causes(command: str, output: str, *, source: Path, copied: list[str], env: Mapping[str, str]) -> list[str]:
    """Return advice for each program, file or variable that a failed command mentions and a workspace lacks."""
    text = f"{command}\n{output}"
    found = [*_missing_programs(output, env), *_missing_files(text, source, copied, env), *_neighbours(text, source)]
    return [*found, *_missing_variables(output, env)][:_MOST_CAUSES]


def as_setting(flag_hint: str) -> str:
    """Extend a hint such as `--read PATH` with the project setting that has the same effect."""
    flag, _, value = flag_hint.partition(" ")
    if flag not in _SETTING_OF_FLAG:
        return flag_hint
    return f"{flag_hint}, or `{_SETTING_OF_FLAG[flag]}: [{value}]` in the project's settings"


def _missing_programs(output: str, env: Mapping[str, str]) -> Iterator[str]:
    for name in dict.fromkeys(_NOT_FOUND.findall(output)):
        if program := find_program(name, env):
            yield f"`{name}` is {program} for you, which a private workspace cannot run; have `setup` install it"
        else:
            yield f"`{name}` is not on your PATH: install it, or have `setup` install it (see `agent_fleet init`)"


def _missing_files(text: str, source: Path, copied: list[str], env: Mapping[str, str]) -> Iterator[str]:
    """Yield advice for each file that the text mentions, and that only the user's checkout has."""
    words = {word.rstrip(".") for word in _WORD.findall(text)}

    def is_mentioned(path: str) -> bool:
        return not _CACHES.search(path) and any(f"/{path}/" in f"/{word}/" for word in words)

    for path in filter(is_mentioned, _listed(source, env, "--others", "--exclude-standard")):
        yield f"{path} is not committed, so a private workspace lacks it: git add {shlex.quote(path)}, and commit"
    for path in filter(is_mentioned, _listed(source, env, "--others", "--exclude-standard", "--ignored")):
        if any(fnmatch.fnmatchcase(path, pattern.rstrip("/")) for pattern in copied):
            if os.path.islink(source / path):
                yield f"{path} is a link, and `copy` does not bring what it leads to: {(source / path).resolve()}"
        elif os.path.basename(path) in _INSTALLED:
            yield f"git ignores {path}, so a private workspace has it only if `setup` makes it"
        else:
            yield f"git ignores {path}, so a private workspace lacks it: add `copy: [{path}]`, or have `setup` make it"
    for path in filter(is_mentioned, _listed(source, env, "--modified")):
        yield f"your changes to {path} are not committed, so a private workspace lacks them"


def _neighbours(text: str, source: Path) -> Iterator[str]:
    """Yield advice for each `../` path in the text that exists beside the user's checkout, but not a workspace."""
    for word in dict.fromkeys(word for word in _WORD.findall(text) if word.startswith("../")):
        path = os.path.normpath(source / word)
        if os.path.exists(path):
            yield f"a private workspace is in another folder, so {word} is not there: write {path}, and grant `read`"


def _listed(source: Path, env: Mapping[str, str], *flags: str) -> list[str]:
    try:
        listing = Git(source, env)("ls-files", "-z", "--directory", "--no-empty-directory", *flags)
    except FleetError:
        return []  # A bare repository has no files of its own.
    return [path.rstrip("/") for path in listing.split("\0") if path]


def _missing_variables(output: str, env: Mapping[str, str]) -> Iterator[str]:
    for name in dict.fromkeys(re.findall(r"\b[A-Z][A-Z0-9_]{2,}\b", output)):
        if name in env and not _NEVER_MISSED.fullmatch(name):
            yield f"you have set {name}, and a worker may lack it: --env {name}, or `env: [{name}]` in the settings"
