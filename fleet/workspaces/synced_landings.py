"""Remembers which of a workspace's own landings each of its bases contains.

A base is a commit of the target that the workspace has been given. Once a base contains a landing, the landed work
looks like anybody's commit on the target. This record lets a later landing take that work back after an `undo`.
"""

from __future__ import annotations

from fleet.model.workspace import Workspace
from fleet.workspaces.git import Git

_PINS = "landed-in"


def note(git: Git, workspace: Workspace, base: str) -> None:
    """Record the workspace's last landing for a base that it is being given, if that base contains the landing."""
    if workspace.merged and base not in workspace.bases and git.contains(base, workspace.merged[1]):
        snapshot, commit = workspace.merged
        git.keep(workspace.id, f"{_PINS}/{base}/snapshot", snapshot)
        git.keep(workspace.id, f"{_PINS}/{base}/commit", commit)


def before_base(git: Git, workspace: Workspace, base: str) -> Workspace:
    """Return a copy of a workspace's record with the bases and the last landing that it had before it got `base`."""
    snapshot, commit = (git.kept(workspace.id, f"{_PINS}/{base}/{name}") for name in ("snapshot", "commit"))
    older_bases = workspace.bases[: workspace.bases.index(base)]
    merged = (snapshot, commit) if snapshot and commit and older_bases else None
    return workspace.model_copy(update={"bases": older_bases, "merged": merged})
