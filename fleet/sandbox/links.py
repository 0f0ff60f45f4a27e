"""Follows symbolic links, except those by which a worker could have a path outside its own folders shown."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

_MAX_LINKS = 40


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
        """Return each name that an absolute path has on the way to its real one, which comes last.

        Return nothing if its links form a loop or must not be followed.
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
        return list(dict.fromkeys(reversed(names)))[::-1]

    def _first_writable(self, names: list[str]) -> int:
        return next((number for number, name in enumerate(names) if self.is_writable(name)), 0)

    def _target_of(self, path: str) -> str | None:
        if path not in self._targets:
            try:
                self._targets[path] = os.readlink(path)
            except (OSError, ValueError):
                self._targets[path] = None
        return self._targets[path]
