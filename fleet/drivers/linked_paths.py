"""Follows the links in and below a path of the user's, as stow, chezmoi and home-manager make them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

# In a harness's own folder, a file with such a name holds a login.
LOGIN_FILE = re.compile(r".*(auth|cred|token|secret|account).*\.json|\.env")
_MAX_HOPS = 40
# Their links stay inside them, and reading them would slow every spawn.
_UNSEARCHED_FOLDERS = frozenset({".git", "__pycache__", "node_modules", "site-packages"})
_MAX_ENTRIES = 50_000


def is_within(path: Path, folders: Iterable[Path]) -> bool:
    """Return whether a path is one of these folders, or lies below one."""
    return any(map(path.is_relative_to, folders))


def hops(path: Path, untrusted: Sequence[Path]) -> list[Path]:
    """Return each name that a path has on the way through its links. The last one has no link in it.

    The list is empty if the path leads nowhere, or through a link in an `untrusted` folder, which a worker may have
    made.
    """
    names = [path]
    real = Path("/")
    parts = list(path.parts[1:])
    while parts:
        part = parts.pop(0)
        step = real.parent if part == ".." else real / part
        if not os.path.islink(step):
            real = step
        elif is_within(step, untrusted) or len(names) > _MAX_HOPS:
            return []
        else:
            target = real / step.readlink()
            names.append(target.joinpath(*parts))
            real, parts = Path("/"), [*target.parts[1:], *parts]
    if not os.path.exists(real):
        return []
    # Dropping `..` from a name changes its meaning if a link comes before it.
    plain_names = (Path(os.path.normpath(name)) for name in names)
    return list(dict.fromkeys([*(name for name in plain_names if os.path.realpath(name) == str(real)), real]))


def with_link_targets(path: Path, untrusted: Sequence[Path], home: Path, *, is_deep: bool = True) -> list[Path]:
    """Return what a sandbox must show for a path to work. With `is_deep`, that includes the links at any depth in it.

    Sockets and devices are left out, and so is any folder that holds the whole home.
    """
    found: dict[Path, None] = {}
    searched: list[Path] = []
    pending = [path]
    while pending:
        names = hops(pending.pop(), untrusted)
        if not names or home.is_relative_to(names[-1]) or not (names[-1].is_file() or names[-1].is_dir()):
            continue
        found |= dict.fromkeys(names)
        if is_deep and names[-1].is_dir() and not is_within(names[-1], [*searched, *untrusted]):
            searched.append(names[-1])
            pending += _links_below(names[-1])
    return list(found)


def _links_below(folder: Path) -> Iterator[Path]:
    """Yield the links in a folder and its subfolders, from the shallowest down."""
    folders = [str(folder)]
    entry_count = 0
    for each in folders:
        try:
            entries = list(os.scandir(each))
        except OSError:
            continue  # The user's own harness cannot read it either.
        yield from (Path(entry) for entry in entries if entry.is_symlink())
        entry_count += len(entries)
        if entry_count < _MAX_ENTRIES:
            subfolders = (entry for entry in entries if entry.is_dir(follow_symlinks=False))
            folders += [entry.path for entry in subfolders if entry.name not in _UNSEARCHED_FOLDERS]
