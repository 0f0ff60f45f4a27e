"""Follows the symbolic links in and below a user's path, such as those that stow, chezmoi and home-manager make."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fleet.drivers.private_names import KEY_FILE
from fleet.sandbox.links import LinkFollower

# The links in these folders stay inside them, and reading them would slow every spawn.
_UNSEARCHED_FOLDERS = frozenset({".git", "__pycache__", "node_modules", "site-packages"})
_MAX_ENTRIES = 50_000


class LinkedPaths(NamedTuple):
    """Holds the result of following the links in and below one path."""

    # A sandbox must show these paths for the original path to work.
    needed: list[Path]
    # These links were not followed: they name key files, or lead out of a repository whose author chose the target.
    unfollowed: list[Path]
    # The files in the needed folders whose names say that they hold keys.
    key_files: list[Path]


def is_within(path: Path, folders: Iterable[Path]) -> bool:
    """Return whether a path is one of these folders, or lies below one."""
    return any(map(path.is_relative_to, folders))


def link_chain(path: Path, untrusted: Sequence[Path]) -> list[Path]:
    """Follow a path's links one by one, and return the path at each step. The last is the real path.

    The list is empty if the path leads nowhere, or if a link takes it out of the `untrusted` folders, where a worker
    may have made that link.
    """
    names = LinkFollower(untrusted).names(str(path))
    if not names or not os.path.exists(names[-1]):
        return []
    real = names[-1]
    # Dropping `..` from a name changes its meaning if a link comes before it.
    return [Path(name) for name in names if name == real or os.path.realpath(name) == real]


def follow_links(path: Path, untrusted: Sequence[Path], home: Path, *, is_deep: bool = True) -> LinkedPaths:
    """Return the paths that a sandbox must show for `path` to work.

    With `is_deep`, the links at any depth inside a folder are followed too.

    Sockets and devices are left out, and so is any folder that holds the whole home.
    """
    found: dict[Path, None] = {}
    unfollowed, key_files = [], []
    searched: list[Path] = []
    pending = [path]
    while pending:
        names = link_chain(pending.pop(), untrusted)
        if not names or home.is_relative_to(names[-1]) or not (names[-1].is_file() or names[-1].is_dir()):
            continue
        found |= dict.fromkeys(names)
        if is_deep and names[-1].is_dir() and not is_within(names[-1], [*searched, *untrusted]):
            searched.append(names[-1])
            for entry, repository in _entries_below(names[-1]):
                if not entry.is_symlink():
                    if KEY_FILE.fullmatch(entry.name) and entry.is_file():
                        key_files.append(Path(entry))
                elif repository is None and not KEY_FILE.fullmatch(entry.name):
                    pending.append(Path(entry))
                elif repository is None or not Path(os.path.realpath(entry)).is_relative_to(repository):
                    unfollowed.append(Path(entry))
    return LinkedPaths(list(found), unfollowed, key_files)


def _entries_below(folder: Path) -> Iterator[tuple[os.DirEntry[str], str | None]]:
    """Yield every entry below a folder, each with the root of the repository that holds it, or with None.

    Only a repository whose root is the folder, or is below the folder, counts.
    """
    folders: list[tuple[str, str | None]] = [(str(folder), None)]
    entry_count = 0
    for each, outer_repository in folders:
        try:
            entries = list(os.scandir(each))
        except OSError:
            continue  # The user's own harness cannot read it either.
        repository = outer_repository or (each if any(entry.name == ".git" for entry in entries) else None)
        yield from ((entry, repository) for entry in entries)
        entry_count += len(entries)
        if entry_count < _MAX_ENTRIES:
            subfolders = (entry for entry in entries if entry.is_dir(follow_symlinks=False))
            folders += [(entry.path, repository) for entry in subfolders if entry.name not in _UNSEARCHED_FOLDERS]
