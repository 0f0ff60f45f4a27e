"""Finds a folder's repository and its metadata, and the variables with which git can safely run there.

Git itself is not run here: a worker may have written the config that git would obey.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.paths import read_small_file

_OF_ANOTHER_REPOSITORY = re.compile(r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|PREFIX|NAMESPACE|\w*OBJECT_DIRECTOR\w+)")
_BARE_METADATA = ("HEAD", "config", "hooks", "info", "modules", "objects", "packed-refs", "refs", "worktrees")


class Repository(NamedTuple):
    """Describes a git checkout, and where its metadata is."""

    root: Path
    # The git folder that all of its worktrees share.
    common: Path
    # Each `.git` folder or file that a worker must not change, including those of submodules.
    metadata: list[Path]


def find_repository(folder: Path, home: Path) -> Repository | None:
    """Return the repository that holds a folder, unless that repository holds the whole home."""
    # A repository of dotfiles doesn't make the home a project.
    roots = [root for root in (folder, *folder.parents) if not home.is_relative_to(root)]
    for root in roots:
        marker = root / ".git"
        if marker.is_dir() and not marker.is_symlink():
            return Repository(root, marker, [marker, *_submodule_markers(root), *_worktree_markers(root, marker)])
        if marker.exists():
            return _linked(root, marker)
    # This comes last, since a bare repository inside a checkout is only a part of that checkout's files.
    return next((_bare(root) for root in roots if _is_git_folder(root)), None)


def environment_in(folder: Path, caller_env: Mapping[str, str]) -> dict[str, str]:
    """Return the caller's variables for a git that runs outside a sandbox, on the repository of this folder."""
    env = {name: value for name, value in caller_env.items() if not _OF_ANOTHER_REPOSITORY.fullmatch(name)}
    env.pop("GIT_CONFIG", None)  # It would make `git config` use that file alone.
    return env | {"PATH": without_project_folders(caller_env.get("PATH", os.defpath), folder)}


def without_project_folders(path: str, folder: Path) -> str:
    """Return a PATH without its relative entries and its entries inside the project, such as those that direnv adds.

    A worker may have put programs in those folders.
    """
    project = next((each.parent for each in (folder, *folder.parents) if each.name == ".git"), folder)
    entries = [entry for entry in path.split(":") if entry.startswith("/")]
    return ":".join(entry for entry in entries if project == Path("/") or not is_inside(Path(entry), project))


def is_inside(path: Path, folder: Path) -> bool:
    """Return whether a path, or any of its parents, lies in this folder, either as written or with links resolved."""
    if path.is_relative_to(folder):
        return True
    if os.path.realpath(path) == str(path):
        return False
    return any(Path(os.path.realpath(each)).is_relative_to(folder) for each in (path, *path.parents))


def _is_git_folder(folder: Path) -> bool:
    return os.path.isfile(folder / "HEAD") and os.path.isdir(folder / "objects") and os.path.isdir(folder / "refs")


def _bare(root: Path) -> Repository:
    """Describe a bare repository. Its worktrees may lie inside it, so only git's own entries count as metadata."""
    entries = [root / name for name in _BARE_METADATA]
    metadata = [path for path in entries if path.exists() and not path.is_symlink()]
    return Repository(root, root, [*metadata, *_worktree_markers(root, root)])


def _worktree_markers(root: Path, common: Path) -> list[Path]:
    """Return the `.git` file of each linked worktree that lies inside `root`."""
    named = (file.parent / read_small_file(file).strip() for file in common.glob("worktrees/*/gitdir"))
    markers = (Path(os.path.normpath(marker)) for marker in named)
    inside = (marker for marker in markers if marker.name == ".git" and root in marker.parent.parents)
    return [marker for marker in inside if os.path.isfile(marker) and marker.resolve() == marker]


def _linked(root: Path, marker: Path) -> Repository:
    """Describe a worktree or a submodule, whose `.git` points to the real git folder."""
    pointer = read_small_file(marker).removeprefix("gitdir:").strip() if marker.is_file() else marker
    own = (root / pointer).resolve()
    # A worker could have written the pointer, so the git folder must point back here, or lie in this project.
    names_marker = (own / read_small_file(own / "gitdir").strip()).resolve() == marker
    points_back = names_marker or any((own / path).resolve() == root for path in _values("worktree", own / "config"))
    markers = [*([] if marker.is_symlink() else [marker]), *_submodule_markers(root)]
    if not (own / "HEAD").is_file() or not (points_back or own.is_relative_to(root)):
        return Repository(root, marker, markers)
    common = own.parent.parent if (own / "commondir").is_file() and own.parent.name == "worktrees" else own
    return Repository(root, common, [*markers, common, *_worktree_markers(root, common)])


def _submodule_markers(root: Path) -> list[Path]:
    """Return the `.git` of each submodule that is checked out, at any depth."""
    markers = []
    for name in _values("path", root / ".gitmodules"):
        submodule = (root / name).resolve()
        marker = submodule / ".git"
        if root in submodule.parents and marker.exists() and not marker.is_symlink():
            markers += [marker, *_submodule_markers(submodule)]
    return markers


def _values(key: str, config: Path) -> list[str]:
    """Return every value of a key in a file of git's config format, whatever its section."""
    return re.findall(rf'^\s*{key}\s*=\s*"?(.+?)"?\s*$', read_small_file(config), re.MULTILINE)
