"""Finds the git objects that a workspace borrows but that no pinned commit protects, and copies them into it.

A worker can use any object of the user's repository, as when it merges one of the user's other branches. Git copies
nothing then, so the user's `git gc` would damage the workspace once that branch had been deleted.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator

from fleet.shim.snapshot.files import GITLINK
from fleet.shim.snapshot.repository import WorkspaceRepository


def has_unpinned_objects(bases: list[str]) -> bool:
    """Say whether the workspace in the current folder, or a submodule, borrows an object that `bases` do not reach."""
    return any(_unpinned_objects(git, pinned) for git, pinned in _clones(WorkspaceRepository(".", ".git"), bases))


def copy_unpinned_objects(bases: list[str]) -> None:
    """Give the workspace in the current folder, and each submodule, a pack of the unpinned objects that it borrows."""
    for git, pinned in _clones(WorkspaceRepository(".", ".git"), bases):
        if names := _unpinned_objects(git, pinned):
            prefix = f"{git.metadata}/objects/pack/pack"
            for pack in git("pack-objects", "--quiet", prefix, stdin=_lines(names)).split():
                # Without this file, the worker's own `git gc` would drop every object that it can borrow.
                with open(f"{prefix}-{pack}.keep", "w") as file:
                    file.write("agent-fleet copied these objects from the repository that this clone borrows from.\n")


def _clones(git: WorkspaceRepository, bases: list[str]) -> Iterator[tuple[WorkspaceRepository, list[str]]]:
    """Yield a repository and its submodules that borrow objects, each with its pinned commits."""
    if os.path.exists(f"{git.metadata}/objects/info/alternates"):
        yield git, bases
    if not os.path.exists(f"{git.folder}/.gitmodules"):
        return
    for record in (git.maybe("ls-files", "-z", "--stage") or "").split("\0"):
        if record.startswith(GITLINK):
            folder = os.path.join(git.folder, record.partition("\t")[2])
            metadata = git.maybe("rev-parse", "--resolve-git-dir", f"{folder}/.git")
            if metadata and os.path.realpath(folder).startswith(f"{os.path.realpath(git.folder)}/"):
                submodule = WorkspaceRepository(folder, metadata)
                base = submodule.maybe("rev-parse", "--quiet", "--verify", "refs/agent-fleet/base")
                yield from _clones(submodule, [base] if base else [])


def _unpinned_objects(git: WorkspaceRepository, bases: list[str]) -> list[str]:
    """Return the objects that a repository's refs, reflogs or index need, and that it neither stores nor has pinned."""
    starts = ("--all", "--reflog", "--indexed-objects")
    pinned = [*bases, *(f"{base}^{{tree}}" for base in bases)]
    listed = git.maybe("rev-list", "--objects", "--no-object-names", "--missing=allow-any", *starts, "--not", *pinned)
    if not listed:
        return []
    # Git has no flag that turns borrowing off, so it is shown an object folder with everything but the alternates.
    with tempfile.TemporaryDirectory() as own_objects, git.using(GIT_OBJECT_DIRECTORY=own_objects):
        for name in set(os.listdir(f"{git.metadata}/objects")) - {"info"}:
            os.symlink(f"{git.metadata}/objects/{name}", f"{own_objects}/{name}")
        answers = git("cat-file", "--batch-check=%(objectname)", "--buffer", stdin=f"{listed}\n")
    return [line.split()[0] for line in answers.splitlines() if line.endswith(" missing")]


def _lines(names: list[str]) -> str:
    return "".join(f"{name}\n" for name in names)
