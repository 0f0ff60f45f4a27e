"""Finding a folder's repository and its metadata.

Git itself is not run: a worker may have written the config that git would obey.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from fleet.paths import read_small_file


class Repository(NamedTuple):
    root: Path
    # The folder that all of its worktrees share.
    common: Path
    metadata: list[Path]


def find_repository(folder: Path, home: Path) -> Repository | None:
    for root in (folder, *folder.parents):
        if home.is_relative_to(root):
            return None  # A repository of dotfiles doesn't make the home a project.
        marker = root / ".git"
        if marker.is_dir() and not marker.is_symlink():
            return Repository(root, marker, [marker, *_submodule_markers(root)])
        if marker.exists():
            return _linked(root, marker)
    return None


def _linked(root: Path, marker: Path) -> Repository:
    """A worktree or a submodule, whose `.git` points to the real folder."""
    own = (
        (root / read_small_file(marker).removeprefix("gitdir:").strip()).resolve()
        if marker.is_file()
        else marker.resolve()
    )
    # A worker could have written that pointer, so the other end must point back, or lie in this project.
    points_back = (own / read_small_file(own / "gitdir").strip()).resolve() == marker or any(
        (own / worktree).resolve() == root for worktree in _values("worktree", own / "config")
    )
    markers = [*([] if marker.is_symlink() else [marker]), *_submodule_markers(root)]
    if not (own / "HEAD").is_file() or not (points_back or own.is_relative_to(root)):
        return Repository(root, marker, markers)
    common = own.parent.parent if (own / "commondir").is_file() and own.parent.name == "worktrees" else own
    return Repository(root, common, [*markers, common])


def _submodule_markers(root: Path) -> list[Path]:
    markers = []
    for name in _values("path", root / ".gitmodules"):
        submodule = (root / name).resolve()
        marker = submodule / ".git"
        if root in submodule.parents and marker.exists() and not marker.is_symlink():
            markers += [marker, *_submodule_markers(submodule)]
    return markers


def _values(key: str, config: Path) -> list[str]:
    return re.findall(rf'^\s*{key}\s*=\s*"?(.+?)"?\s*$', read_small_file(config), re.MULTILINE)
