"""Chooses which worktree of a bare repository supplies the files that the repository itself lacks."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from fleet.paths import user_home
from fleet.sandbox.git import find_repository
from fleet.workspaces.git import Git


def checkout_for(source: Git, ref: str) -> Git:
    """Return the linked worktree that has this branch checked out, or else the one that has the default branch.

    Files to copy, submodules and the project's settings come from there. Without either worktree, return `source`.
    """
    common = (source.folder / source("rev-parse", "--git-common-dir")).resolve()
    for each in filter(None, [ref, source.maybe("symbolic-ref", "--quiet", "HEAD")]):
        worktree = source.worktree_of(each)
        # A worker that may commit could have named any folder as a worktree.
        found = find_repository(worktree.folder, user_home(source.env)) if worktree else None
        if worktree and found and (found.root, found.common) == (worktree.folder, common):
            return worktree
    return source


def folder_with_settings(folder: Path, env: Mapping[str, str]) -> Path:
    """Return the folder to read a project's settings from.

    That is `folder`, unless it is the top of a bare repository. Then it is the default branch's worktree.
    """
    repository = find_repository(folder, user_home(env))
    if repository is None:
        return folder
    source = Git(repository.root, env)
    return folder if source.has_working_tree() else checkout_for(source, "").folder
