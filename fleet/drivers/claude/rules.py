"""Rewrites Claude Code's permission rules for a worker, whose home and checkout are not where the user's are."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from fleet.drivers.project_folders import ProjectFolders

_RULE = re.compile(r"(\w+)\((.+)\)", re.DOTALL)
_PATH_TOOLS = frozenset({"Edit", "Glob", "Grep", "MultiEdit", "NotebookEdit", "Read", "Write"})


def for_worker(rules: Iterable[object], *, bases: Sequence[Path], home: Path, project: ProjectFolders) -> list[str]:
    """Rewrite permission rules so that they refuse the same things in a worker as they do for the user.

    A pattern that starts with one slash is relative to the folder of its settings file, and `bases` lists the
    candidates for that folder. The returned rules work in any settings file.
    """
    found = []
    for rule in (rule for rule in rules if isinstance(rule, str)):
        parts = _RULE.fullmatch(rule.strip())
        if not parts:
            found.append(rule)
        elif parts[1] in _PATH_TOOLS:
            found += [f"{parts[1]}({pattern})" for pattern in _patterns(parts[2], bases, home, project)]
        else:
            found += [rule, project.text_for_worker(rule, home)]
    return list(dict.fromkeys(found))


def _patterns(pattern: str, bases: Sequence[Path], home: Path, project: ProjectFolders) -> Iterator[str]:
    """Yield every spelling of a rule's path pattern that a worker needs. An absolute pattern starts with `//`."""
    if pattern.startswith("//"):
        anchored = [(Path("/"), pattern[2:])]
    elif pattern.startswith("~/"):
        yield pattern
        anchored = [(home, pattern[2:])]
    elif pattern.startswith("/"):
        anchored = [(base, pattern[1:]) for base in bases]
    else:
        yield pattern
        return
    for base, rest in anchored:
        # The worker knows the user's files by their real paths.
        plain = re.match(r"(?:[^/*?\[\\]+/)*", rest)
        folder = plain[0] if plain else ""
        real_folder = Path(os.path.realpath(base / folder))
        for start, tail in dict.fromkeys([(base, rest), (real_folder, rest.removeprefix(folder))]):
            yield _absolute(start, tail)
            if project.is_private and project.users_root.is_relative_to(start):
                tails = _below(tail.split("/"), project.users_root.relative_to(start).parts)
                yield from (_absolute(project.root, each) for each in tails)
            elif project.for_worker(start) != start:
                yield _absolute(project.for_worker(start), tail)


def _below(pattern: Sequence[str], folder: Sequence[str]) -> Iterator[str]:
    """Yield the patterns that, relative to `folder`, match the same files there as `pattern` does.

    Both arguments are relative to the same parent folder, and are split at their slashes.
    """
    if not any(pattern):  # A rule for a folder covers all that is in it.
        yield "**"
    elif not folder:
        yield "/".join(pattern)
    elif pattern[0] == "**":
        yield from _below(pattern, folder[1:])
        yield from _below(pattern[1:], folder)
    elif fnmatchcase(folder[0], pattern[0]):
        yield from _below(pattern[1:], folder[1:])


def _absolute(folder: Path, pattern: str) -> str:
    escaped = re.sub(r"[*?\[\]\\]", r"\\\g<0>", str(folder))
    return f"/{escaped.rstrip('/')}/{pattern}"
