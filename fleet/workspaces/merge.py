"""Merges trees in the user's repository, without touching a branch, an index or a file of the user's."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import NamedTuple

from fleet.errors import ErrorCode, FleetError
from fleet.workspaces.git import Git

_HAS_MERGE_TREE = (2, 38)
# With these flags, a temporary index lists every file, whatever the user's own index does.
FULL_INDEX = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false", "-c", "index.sparse=false")


class Merge(NamedTuple):
    """Holds the tree of a merge, or None if it has conflicts, and all that git said about it."""

    tree: str | None
    output: str


def merge(git: Git, ours: str, theirs: str) -> Merge:
    """Merge two commits, and return the tree."""
    if git.version() < _HAS_MERGE_TREE:
        return _merge_in_a_temp_folder(git, ours, theirs)
    status, output, complaint = git.attempt("merge-tree", "--write-tree", "--name-only", ours, theirs)
    tree, _, details = output.partition("\n")
    if status and not (status == 1 and tree):
        raise FleetError(ErrorCode.GIT, f"cannot merge the work: {complaint}")
    return Merge(None if status else tree, f"{details}\n{complaint}")


def conflict_lines(output: str) -> str:
    """Return the lines of a merge's output that describe its conflicts."""
    return "\n".join(line for line in output.splitlines() if line.startswith("CONFLICT"))


def has_changes(git: Git, tip: str, *, old: str, new: str) -> bool:
    """Say whether `tip` already has every change from the commit `old` to the files of `new`, in whatever commits."""
    ours, theirs = (with_parents(git, side, [old]) for side in (tip, new))
    return merge(git, ours, theirs).tree == git.tree_of(tip)


def with_parents(git: Git, revision: str, parents: list[str]) -> str:
    """Return a commit with a revision's files and other parents. The parents tell a merge which changes are new."""
    return commit_tree(git, f"{revision}^{{tree}}", parents=parents, message="A stand-in")


def commit_tree(git: Git, tree: str, *, parents: list[str], message: str) -> str:
    """Make an unsigned commit in the user's name, on no branch, and return it."""
    for key, value in git.identity().items():
        for who in ("AUTHOR", "COMMITTER"):
            git.env[f"GIT_{who}_{key.removeprefix('user.').upper()}"] = value
    flags = [word for parent in dict.fromkeys(parents) for word in ("-p", parent)]
    return git("commit-tree", "--no-gpg-sign", tree, *flags, stdin=message)


def _merge_in_a_temp_folder(git: Git, ours: str, theirs: str) -> Merge:
    """Merge as an older git can. It needs an index and a working tree, but writes only the files that it merges."""
    bases = git("merge-base", "--all", ours, theirs).split()
    with tempfile.TemporaryDirectory() as folder:
        working_tree = Path(folder, "tree")
        working_tree.mkdir()
        scratch = Git(working_tree, git.env)
        scratch.env["GIT_DIR"] = git("rev-parse", "--absolute-git-dir")
        scratch.env |= {"GIT_WORK_TREE": str(working_tree), "GIT_INDEX_FILE": f"{folder}/index"}
        scratch(*FULL_INDEX, "read-tree", ours)
        status, output, complaint = scratch.attempt(*FULL_INDEX, "merge-recursive", *bases, "--", ours, theirs)
        if status and "CONFLICT" not in output:
            raise FleetError(ErrorCode.GIT, f"cannot merge the work: {complaint or output}")
        return Merge(None if status else scratch(*FULL_INDEX, "write-tree"), f"{output}\n{complaint}")
