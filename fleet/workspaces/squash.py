"""Makes the one commit that a landing puts on its target. It touches no branch, index or file of the user's."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from fleet.errors import ErrorCode, FleetError
from fleet.model.workspace import Work, Workspace
from fleet.workspaces import clone, earlier_merge, merge
from fleet.workspaces.git import DRIVER_MARK, GITLINK, Git


class Squash(NamedTuple):
    """Holds the commit that is to land, and the warnings about its merge."""

    commit: str
    warnings: list[str]


def squash(git: Git, workspace: Workspace, work: Work, *, target: str, tip: str, message: str) -> Squash:
    """Return the work as one commit on `tip`, or `tip` itself if that has all of the work."""
    git.check_version()
    sides = _sides(git, workspace, work=work, tip=tip)
    tree, output = merge.merge(git, *sides)
    if tree is None:
        conflicts = "\n".join(line for line in output.splitlines() if line.startswith("CONFLICT"))
        for side, name in zip(sides, (target, workspace.checkout.branch), strict=True):
            conflicts = conflicts.replace(side, name)
        hint = f"in the workspace: commit, run `git merge origin/{target}`, resolve each conflict, and commit again"
        raise FleetError(ErrorCode.CONFLICT, f"the work conflicts with {target}:\n{conflicts[:4000]}", hint)
    if tree == git.tree_of(tip):
        return Squash(tip, [])
    _check_changes(git, workspace, tip=tip, tree=tree)
    commit = merge.commit_tree(git, tree, parents=[tip], message=message)
    git.pin(workspace.id, commit)
    warnings = [
        f"{path} was merged as plain text, since your merge driver for it would run outside a sandbox"
        for path in re.findall(f"^{DRIVER_MARK}(.*)", output, re.MULTILINE)[:10]
    ]
    if not git.contains(tip, work.since):
        count = git("rev-list", "--count", work.since, "--not", tip, "--")
        warnings.append(f"only the worker's changes land, and not the {count} commit(s) under them that {target} lacks")
    return Squash(commit, warnings)


def message_for(git: Git, workspace: Workspace, work: Work, *, task: str, summary: str | None) -> str:
    """Return the commit's message: the summary, else the worker's only message, else the task and its subjects."""
    known = [*workspace.bases, *(workspace.merged or ())]
    log = git("log", "--no-merges", "--reverse", "--format=%B%x00", work.snapshot, "--not", *known)
    messages = [text for text in map(str.strip, log.split("\0")) if text and text != "Uncommitted work"]
    if summary or len(messages) == 1:
        return (summary or messages[0]).replace("\0", "").strip() + "\n"
    task_lines = task.replace("\0", "").strip().splitlines()
    title = task_lines[0] if task_lines else f"The work of {workspace.checkout.owner}"
    if len(title) > 72:
        title = f"{title[:69]}..."
    subjects = "".join(f"- {text.splitlines()[0]}\n" for text in messages[:100])
    return f"{title}\n\n{subjects}".strip() + "\n"


def _sides(git: Git, workspace: Workspace, *, work: Work, tip: str) -> list[str]:
    """Return the two commits to merge. Stand-ins with other parents tell git which changes are new."""
    # Without this, commits that the user has dropped, or that belong to another branch, would land with the work.
    our_parents = [tip if git.contains(tip, work.since) else work.since]
    their_parents = [work.snapshot]
    earlier = earlier_merge.find(git, workspace, tip)
    if earlier and not git.contains(work.snapshot, earlier.commit):
        # A squash leaves no trace of what it merged.
        our_parents.append(earlier.snapshot)
        their_parents.append(earlier.snapshot)
    return [
        side if parents == [side] else merge.with_parents(git, side, parents)
        for side, parents in ((tip, our_parents), (work.snapshot, their_parents))
    ]


def _check_changes(git: Git, workspace: Workspace, *, tip: str, tree: str) -> None:
    """Refuse a change to our own settings, and a submodule's commit that the user lacks."""
    listing = git("diff-tree", "-r", "-z", "--no-renames", tip, tree)
    for mode, commit, path in re.findall(r":\d+ (\d+) \w+ (\w+) \w+\0([^\0]*)\0", listing):
        if path.partition("/")[0] == ".agent-fleet":
            problem = f"the work changes {path}, which workers may not"
            raise FleetError(ErrorCode.NOT_LANDABLE, problem, "undo that change")
        if mode == GITLINK:
            git_folder = clone.git_folder_of_submodule(git.folder / path, Path(workspace.checkout.repository), git.env)
            if git_folder is None or not Git(git.folder / path, git.env).commit_of(commit):
                problem = f"the work points {path} at a commit that only the workspace has"
                hint = "undo that, or have it fetched into the user's submodule"
                raise FleetError(ErrorCode.NOT_LANDABLE, problem, hint)
