"""Makes the one commit that a landing puts on its target. It touches no branch, index or file of the user's."""

from __future__ import annotations

import re
import tempfile
from pathlib import Path
from typing import NamedTuple

from fleet.errors import ErrorCode, FleetError
from fleet.model.workspace import Work, Workspace
from fleet.workspaces import clone
from fleet.workspaces.git import DRIVER_MARK, Git

_HAS_MERGE_TREE = (2, 38)


class Merge(NamedTuple):
    """The tree of a merge, or None if it has conflicts, and all that git said about it."""

    tree: str | None
    output: str


class Squash(NamedTuple):
    commit: str
    warnings: list[str]


def squash(git: Git, row: Workspace, work: Work, *, target: str, tip: str, message: str) -> Squash:
    """Return the work as one commit on `tip`, or `tip` itself if that has all of the work."""
    git.check_version()
    sides = _sides(git, row, work, tip)
    tree, output = _merge(git, *sides)
    if tree is None:
        conflicts = "\n".join(line for line in output.splitlines() if line.startswith("CONFLICT"))
        for side, name in zip(sides, (target, row.checkout.branch), strict=True):
            conflicts = conflicts.replace(side, name)
        hint = f"in the workspace: commit, run `git merge origin/{target}`, resolve each conflict, and commit again"
        raise FleetError(ErrorCode.CONFLICT, f"the work conflicts with {target}:\n{conflicts[:4000]}", hint)
    if tree == git("rev-parse", f"{tip}^{{tree}}"):
        return Squash(tip, [])
    _check_changes(git, row, tip, tree)
    commit = _commit(git, tree, [tip], message)
    git.pin(row.id, commit)
    warnings = [
        f"{path} was merged as plain text, since your merge driver for it would run outside a sandbox"
        for path in re.findall(f"^{DRIVER_MARK}(.*)", output, re.MULTILINE)[:10]
    ]
    if not git.contains(tip, work.since):
        count = git("rev-list", "--count", work.since, "--not", tip, "--")
        warnings.append(f"only the worker's changes land, and not the {count} commit(s) under them that {target} lacks")
    return Squash(commit, warnings)


def adds_nothing(git: Git, work: Work, tip: str) -> bool:
    """Say whether `tip` already has every change of the work, as after a squash or a rebase by hand."""
    sides = [_commit(git, tree, [work.since], "A stand-in") for tree in (f"{tip}^{{tree}}", work.tree)]
    return _merge(git, *sides).tree == git("rev-parse", f"{tip}^{{tree}}")


def message_for(git: Git, row: Workspace, work: Work, task: str, summary: str | None) -> str:
    """Return the commit's message: the summary, else the worker's only message, else the task and its subjects."""
    log = git(
        "log", "--no-merges", "--reverse", "--format=%B%x00", work.snapshot, "--not", *row.bases, *(row.merged or ())
    )
    own = [text for each in log.split("\0") if (text := each.strip()) and text != "Uncommitted work"]
    if summary or len(own) == 1:
        return (summary or own[0]).replace("\0", "").strip() + "\n"
    title = next(iter(task.replace("\0", "").strip().splitlines()), "") or f"The work of {row.checkout.owner}"
    subjects = "".join(f"- {text.splitlines()[0]}\n" for text in own[:100])
    return f"{title if len(title) <= 72 else title[:69] + '...'}\n\n{subjects}".strip() + "\n"


def _sides(git: Git, row: Workspace, work: Work, tip: str) -> list[str]:
    """Return the two commits to merge. Stand-ins with other parents tell git which changes are new."""
    # Without this, commits that the user has dropped, or that belong to another branch, would land with the work.
    our_parents = [tip if git.contains(tip, work.since) else work.since]
    their_parents = [work.snapshot]
    if row.merged and git.contains(tip, row.merged[1]) and not git.contains(work.snapshot, row.merged[1]):
        # A squash leaves no trace of what it merged.
        our_parents.append(row.merged[0])
        their_parents.append(row.merged[0])
    return [
        side if parents == [side] else _commit(git, f"{side}^{{tree}}", parents, "A stand-in")
        for side, parents in ((tip, our_parents), (work.snapshot, their_parents))
    ]


def _commit(git: Git, tree: str, parents: list[str], message: str) -> str:
    for key, value in git.identity().items():
        for who in ("AUTHOR", "COMMITTER"):
            git.env[f"GIT_{who}_{key.removeprefix('user.').upper()}"] = value
    flags = [word for parent in dict.fromkeys(parents) for word in ("-p", parent)]
    return git("commit-tree", "--no-gpg-sign", tree, *flags, given=message)


def _merge(git: Git, ours: str, theirs: str) -> Merge:
    if git.version() < _HAS_MERGE_TREE:
        return _merge_in_a_temp_folder(git, ours, theirs)
    status, output, complaint = git.attempt("merge-tree", "--write-tree", "--name-only", ours, theirs)
    tree, _, details = output.partition("\n")
    if status and not (status == 1 and tree):
        raise FleetError(ErrorCode.GIT, f"cannot merge the work: {complaint}")
    return Merge(None if status else tree, f"{details}\n{complaint}")


def _merge_in_a_temp_folder(git: Git, ours: str, theirs: str) -> Merge:
    """Merge as an older git can. It needs an index and a working tree, but writes only the files that it merges."""
    bases = git("merge-base", "--all", ours, theirs).split()
    with tempfile.TemporaryDirectory() as folder:
        (tree := Path(folder, "tree")).mkdir()
        there = Git(tree, git.env)
        there.env["GIT_DIR"] = git("rev-parse", "--absolute-git-dir")
        there.env |= {"GIT_WORK_TREE": str(tree), "GIT_INDEX_FILE": f"{folder}/index"}
        whole = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false", "-c", "index.sparse=false")
        there(*whole, "read-tree", ours)
        status, output, complaint = there.attempt(*whole, "merge-recursive", *bases, "--", ours, theirs)
        if status and "CONFLICT" not in output:
            raise FleetError(ErrorCode.GIT, f"cannot merge the work: {complaint or output}")
        return Merge(None if status else there(*whole, "write-tree"), f"{output}\n{complaint}")


def _check_changes(git: Git, row: Workspace, tip: str, tree: str) -> None:
    changes = re.findall(
        r":\d+ (\d+) \w+ (\w+) \w+\0([^\0]*)\0", git("diff-tree", "-r", "-z", "--no-renames", tip, tree)
    )
    for mode, commit, path in changes:
        if path.partition("/")[0] == ".agent-fleet":
            raise FleetError(
                ErrorCode.NOT_LANDABLE, f"the work changes {path}, which workers may not", "undo that change"
            )
        if mode == "160000":
            store = clone.store_of_submodule(git.folder / path, Path(row.checkout.repository), git.env)
            if store is None or not Git(git.folder / path, git.env).commit_of(commit):
                message = f"the work points {path} at a commit that only the workspace has"
                raise FleetError(
                    ErrorCode.NOT_LANDABLE, message, "undo that, or have it fetched into the user's submodule"
                )
