"""Remembers which of a person's commits have landed with a workspace's work.

After a squash, `sync` drops those commits from the workspace's history. Without a record they would look new again,
and merging them would take back whatever the worker has done to them since.
"""

from __future__ import annotations

from fleet.model.workspace import Workspace
from fleet.workspaces import landed
from fleet.workspaces.git import Git

_PINS = "landed-additions"


def note(git: Git, workspace: Workspace, *, given: str, tip: str) -> None:
    """Record which of a person's commits on the workspace's branch were part of the work that last landed.

    `given` is the commit that we put on the branch, and `tip` is where the branch is now.
    """
    if workspace.merged is None:
        return
    snapshot, landed_as = workspace.merged
    shared = git.maybe("merge-base", snapshot, tip)
    if shared and shared != given and git.contains(shared, given):
        git.keep(workspace.id, f"{_PINS}/{shared}", landed_as)


def last_shared(git: Git, workspace: Workspace, *, given: str, tip: str) -> str:
    """Return the newest of a person's commits between `given` and `tip` that has landed, or `given` if none has.

    A landing that is no longer on any branch does not count.
    """
    last = given
    for commit in git.kept_names(workspace.id, _PINS):
        if git.contains(tip, commit) and git.contains(commit, last):
            landed_as = git.kept(workspace.id, f"{_PINS}/{commit}")
            if landed_as and landed.is_on_a_branch(git, landed_as):
                last = commit
    return last
