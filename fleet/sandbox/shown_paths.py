"""Collects the paths that a sandbox shows for programs, and reduces them to few mounts."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

from fleet.paths import account_home
from fleet.sandbox.links import LinkFollower
from fleet.sandbox.plan import ALWAYS_HIDDEN, SCRATCH

# These hold the files of every application, and so are never shown for one program.
_SHARED_IN_HOME = (".cache", ".config", ".local", ".local/share", ".local/state")
_FEW_PATHS = 32
_DOCUMENTATION = re.compile(r"(README|LICEN[CS]E|COPYING|NOTICE|CHANGELOG)(\.\w+)?")


class ShownPaths:
    """Holds the paths that have been found so far. It works on strings, since `Path` is slow in bulk.

    `covered` has the folders that the sandbox hides besides the homes, such as those of the harnesses.
    """

    def __init__(self, home: Path, writable: list[Path], covered: Iterable[Path]) -> None:
        self.links = LinkFollower(writable)
        homes = [home, account_home()]
        self._hidden = tuple(f"{folder}/" for folder in (*ALWAYS_HIDDEN, *SCRATCH, *homes))
        too_wide = [*writable, *(each / name for each in homes for name in _SHARED_IN_HOME)]
        # These folders hold far more than one program's files.
        self.too_wide = {str(folder) for each in too_wide for folder in (each, *each.parents)}
        self.too_wide |= {os.path.realpath(home / name) for name in _SHARED_IN_HOME}
        self._covered = list(covered)
        self._shown: dict[str, None] = {}
        self._elsewhere: dict[str, None] = {}

    def is_hidden(self, path: str) -> bool:
        """Return whether a path is in a folder that every sandbox hides."""
        return path.startswith(self._hidden)

    def has_folder_above(self, path: str) -> bool:
        """Return whether a path is in a folder that has been added."""
        folder = os.path.dirname(os.path.normpath(path))
        while self.is_hidden(folder) and folder not in self._shown:
            folder = os.path.dirname(folder)
        return folder in self._shown

    def add(self, path: str) -> None:
        """Add a file or a folder under each of its names, unless it holds far more than one program's files."""
        names = self.links.names(path)
        if names and names[-1] not in self.too_wide and os.path.exists(path):
            self.add_names(names)

    def add_names(self, names: list[str]) -> None:
        """Add a path whose links have been followed, given its names."""
        for name in names:
            found = self._shown if self.is_hidden(name) else self._elsewhere
            found[name] = None

    def needed(self) -> list[Path]:
        """Return all that was found, in that order, without the paths that lie in another of them."""
        paths = self.unmerged()
        # One mount is quicker to make than many.
        while len(paths) > _FEW_PATHS and (whole := self._whole_folders(paths)):
            paths = _outermost(parent if (parent := os.path.dirname(path)) in whole else path for path in paths)
        return list(map(Path, paths))

    def unmerged(self) -> list[str]:
        """Return what was found in the hidden folders, before `needed` merges it. A path in another is left out."""
        return _outermost(self._shown)

    def elsewhere(self) -> list[Path]:
        """Return what was found outside the hidden folders. It needs no mount, unless it is a second name of one."""
        return list(map(Path, _outermost(self._elsewhere)))

    def _whole_folders(self, paths: list[str]) -> set[str]:
        """Return the folders that have nothing in them but these paths and documentation."""
        shown = set(paths)
        # A folder that the sandbox covers stays covered if it is shown whole, and what is in it would be lost.
        covered = set(map(os.path.realpath, self._covered))
        whole = set()
        for folder in set(map(os.path.dirname, paths)) - self.too_wide - covered:
            with contextlib.suppress(OSError):
                if all(f"{folder}/{name}" in shown or _DOCUMENTATION.fullmatch(name) for name in os.listdir(folder)):
                    whole.add(folder)
        return whole


def _outermost(paths: Iterable[str]) -> list[str]:
    """Return these paths in their order, without repeats and without those that lie in another of them."""
    unique = dict.fromkeys(paths)
    outer = None
    for path in sorted(f"{each}/" for each in unique):
        if outer and path.startswith(outer):
            del unique[path[:-1]]
        # What lies behind a link is kept, because the link's own name may turn out not to be shown.
        elif not os.path.islink(path[:-1]):
            outer = path
    return list(unique)
