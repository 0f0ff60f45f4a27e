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

# These folders hold the files of every application, and so are never shown whole for one program.
_SHARED_IN_HOME = (".cache", ".config", ".local", ".local/share", ".local/state")
_FEW_PATHS = 32
_DOCUMENTATION = re.compile(r"(README|LICEN[CS]E|COPYING|NOTICE|CHANGELOG)(\.\w+)?")


class ShownPaths:
    """Collects the paths that programs need in a sandbox. It works on strings, since `Path` is slow in bulk.

    `covered` has the folders that the sandbox hides besides the home folders, such as the harnesses' own folders.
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
        """Add a file or a folder, and the links that lead to it. Skip a shared folder such as `~/.config`."""
        names = self.links.names(path)
        if names and names[-1] not in self.too_wide and os.path.exists(path):
            self.add_names(names)

    def add_names(self, names: list[str]) -> None:
        """Add a path and the links that lead to it, as `LinkFollower.names` returns them."""
        for name in names:
            found = self._shown if self.is_hidden(name) else self._elsewhere
            found[name] = None

    def needed(self) -> list[Path]:
        """Return the paths to mount, in the order in which they were added.

        A path inside another is left out. If there are many paths, a folder replaces its entries where it has no
        others.
        """
        paths = self.unmerged()
        # One mount is quicker to make than many.
        while len(paths) > _FEW_PATHS:
            whole = self._whole_folders(paths)
            if not whole:
                break
            parents = {path: os.path.dirname(path) for path in paths}
            paths = _outermost(parent if parent in whole else path for path, parent in parents.items())
        return list(map(Path, paths))

    def unmerged(self) -> list[str]:
        """Return the added paths that lie in hidden folders, without merging any into their parent folders.

        A path inside another is left out.
        """
        return _outermost(self._shown)

    def elsewhere(self) -> list[Path]:
        """Return the added paths that lie outside the hidden folders.

        Such a path needs no mount, unless it is another name for a hidden folder.
        """
        return list(map(Path, _outermost(self._elsewhere)))

    def _whole_folders(self, paths: list[str]) -> set[str]:
        """Return the folders whose every entry is one of these paths or a documentation file such as a README."""
        shown = set(paths)
        # Mounting a covered folder whole would not uncover it, so the paths inside it would be lost.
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
        # Paths below a link are kept, because the sandbox may turn out not to show the link itself.
        elif not os.path.islink(path[:-1]):
            outer = path
    return list(unique)
