"""Follows symbolic links, and refuses those that a worker may have made to reach files outside its own folders."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from fleet.errors import ErrorCode, FleetError
from fleet.sandbox.git import find_repository

_MAX_LINKS = 40


def refuse_link_out_of_project(path: Path, target: Path, *, workspace: Path, home: Path, action: str) -> None:
    """Raise an error if `path` is in the worker's project, but its real path, `target`, is outside the project."""
    repository = find_repository(workspace, home)
    root = repository.root if repository else workspace
    if path.is_relative_to(root) and not target.is_relative_to(root):
        raise link_error(action, leaves="the project", target=target)


def link_error(action: str, *, leaves: str, target: Path) -> FleetError:
    """Return the error for a grant whose path is a link out of a folder. `action` follows the word "cannot"."""
    message = f"cannot {action}: it is a link out of {leaves}, which a worker may have made"
    return FleetError(ErrorCode.BAD_PATH, message, f"name {target} itself")


class LinkFollower:
    """Resolves paths, and remembers each link that it reads. It works on strings, since `Path` is slow in bulk."""

    def __init__(self, writable: Iterable[Path] = ()) -> None:
        self._writable = tuple(f"{folder}/" for folder in writable)
        self._targets: dict[str, str | None] = {}
        # These paths were not followed, because a link led out of a folder that a worker may have written to.
        self.refused: list[str] = []

    def is_writable(self, path: str) -> bool:
        """Return whether a worker may have made this path."""
        return f"{path}/".startswith(self._writable)

    def names(self, path: str) -> list[str]:
        """Follow the links in an absolute path one by one, and return the path at each step. The real path comes last.

        Return an empty list if the links form a loop, or lead out of a folder that a worker can write to.
        """
        names = [os.path.normpath(path)]
        resolved = ""
        remaining = path.split("/")[::-1]
        is_confined = False
        while remaining:
            part = remaining.pop()
            if part in ("", "."):
                continue
            step = resolved.rpartition("/")[0] if part == ".." else f"{resolved}/{part}"
            target = self._target_of(step)
            if target is None:
                resolved = step
                continue
            is_confined = is_confined or self.is_writable(step)
            resolved = "" if target.startswith("/") else resolved
            remaining += target.split("/")[::-1]
            names.append(os.path.normpath("/" + "/".join([resolved, *reversed(remaining)]).lstrip("/")))
            if len(names) > _MAX_LINKS:
                return []
        names.append(resolved or "/")
        if is_confined and not all(map(self.is_writable, names[self._first_writable(names) :])):
            self.refused.append(path)
            return []
        # Of a repeated name the last copy is kept, so that the real path stays at the end.
        last_first = list(dict.fromkeys(reversed(names)))
        return last_first[::-1]

    def _first_writable(self, names: list[str]) -> int:
        return next((number for number, name in enumerate(names) if self.is_writable(name)), 0)

    def _target_of(self, path: str) -> str | None:
        if path not in self._targets:
            try:
                self._targets[path] = os.readlink(path)
            except (OSError, ValueError):
                self._targets[path] = None
        return self._targets[path]
