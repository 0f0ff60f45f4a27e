"""Remembers the work that a workspace shares with its forks, so that the shared work lands only once.

A fork point is the snapshot from which a fork was made. After one of the workspaces that share a fork point has
landed, the others count that snapshot as landed, and their own landings bring only what they have changed since.
Fork points are pinned refs in the user's repository, so they survive `git gc` and are deleted with their workspace.
"""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict
from typing import NamedTuple

from fleet.model.workspace import Work, Workspace
from fleet.store.database import Store
from fleet.workspaces import merge
from fleet.workspaces.checkpoints import Checkpoint
from fleet.workspaces.earlier_merge import EarlierMerge
from fleet.workspaces.git import Git

_PINS = "fork-points"


class ForkPoint(NamedTuple):
    """Describes one fork point, as one of the workspaces that share it has recorded it."""

    # The time of the fork in nanoseconds, which identifies the fork point in all of those workspaces.
    name: str
    snapshot: str
    # The commit of the first landing that has covered the snapshot.
    landed: str | None = None
    # This is set while `undo` has taken the workspace back to before the fork.
    undone: str | None = None


def add(git: Git, *, original_id: str, fork_id: str, work: Work) -> None:
    """Give a new fork the fork points of the original workspace, and give both a fork point for `work`."""
    points = _shared_by(git, original_id)
    if work.snapshot != work.since:
        points.append(ForkPoint(str(time.time_ns()), work.snapshot))
        git.keep(original_id, f"{_PINS}/{points[-1].name}/snapshot", work.snapshot)
    for point in points:
        git.keep(fork_id, f"{_PINS}/{point.name}/snapshot", point.snapshot)
        if point.landed:
            git.keep(fork_id, f"{_PINS}/{point.name}/landed", point.landed)


def names(git: Git, workspace_id: str) -> set[str]:
    """Return the names of a workspace's fork points. Workspaces that have a name in common share work."""
    return {point.name for point in _shared_by(git, workspace_id)}


async def share_landing(store: Store, git: Git, workspace_id: str, commit: str) -> None:
    """Record that a workspace has landed as `commit` in each other workspace that shares work with it."""
    by_workspace = await asyncio.to_thread(_read, git)
    landed = {point.name for point in by_workspace.get(workspace_id, []) if not point.undone}
    for each_id, points in by_workspace.items():
        shared = [point for point in points if point.name in landed and not point.undone]
        workspace = store.workspaces.get(each_id)
        if not (shared and workspace):
            continue
        new = await asyncio.to_thread(_not_landed_in, git, shared, commit)
        if each_id != workspace_id and shared[-1] in new:
            has_landed_elsewhere = await asyncio.to_thread(_has_landed_elsewhere, git, workspace, commit)
            if has_landed_elsewhere or not store.workspaces.get(each_id):
                continue
            store.workspaces.update(each_id, merged=(shared[-1].snapshot, commit))
        for point in new:
            await asyncio.to_thread(git.keep, each_id, f"{_PINS}/{point.name}/landed", commit)


def merged_by_others(git: Git, workspace: Workspace, work: Work, tip: str) -> EarlierMerge | None:
    """Return the newest fork point whose changes `tip` has gained without a direct landing, as by a pull request."""
    for point in reversed(_shared_by(git, workspace.id)):
        if point.landed and git.contains(tip, point.landed):
            return None  # The workspace's record has that landing, or a later one.
        base = git("merge-base", point.snapshot, *workspace.bases)
        own_landings = [commit for commit in (workspace.merged or ())[1:] if git.contains(tip, commit)]
        if any(merge.has_changes(git, each, old=base, new=point.snapshot) for each in (work.since, *own_landings)):
            return None  # The workspace has merged those changes from its target, or has landed since.
        if merge.has_changes(git, tip, old=base, new=point.snapshot):
            return EarlierMerge(point.snapshot, tip, is_intact=True)
    return None


def note_undo(git: Git, workspace_id: str, checkpoints: list[Checkpoint]) -> None:
    """Record which fork points a workspace has left or regained by an undo.

    Without this, an undo in the first workspace would count as a deletion of work that the fork means to keep.
    """
    for point in _read(git).get(workspace_id, []):
        pin = f"{_PINS}/{point.name}/undone"
        if _builds_on(checkpoints, point):
            git.unpin(workspace_id, pin)
        else:
            git.keep(workspace_id, pin, point.snapshot)


def _builds_on(checkpoints: list[Checkpoint], point: ForkPoint) -> bool:
    """Say whether the last checkpoint follows from a fork point, by tracing each undo to the state that it restored."""
    forked_at, index = int(point.name) / 1e9, len(checkpoints) - 1
    while index > 0 and checkpoints[index].at >= forked_at:
        current, index = checkpoints[index], index - 1
        if current.kind == "undo" and current.state:
            index = next((each for each in range(index, -1, -1) if checkpoints[each].state == current.state), index)
            if checkpoints[index].at < forked_at:
                return current.state.snapshot == point.snapshot
    return True


def _not_landed_in(git: Git, points: list[ForkPoint], commit: str) -> list[ForkPoint]:
    """Return the fork points that no landing in the history of `commit` is known to cover."""
    return [point for point in points if not (point.landed and git.contains(commit, point.landed))]


def _has_landed_elsewhere(git: Git, workspace: Workspace, commit: str) -> bool:
    """Say whether a workspace's own target has its last landing, while the branch that `commit` is on lacks it."""
    if workspace.merged is None or git.contains(commit, workspace.merged[1]):
        return False
    return git.contains(f"refs/heads/{workspace.checkout.target}", workspace.merged[1])


def _shared_by(git: Git, workspace_id: str) -> list[ForkPoint]:
    """Return the fork points that a workspace's work still builds on, oldest first."""
    return [point for point in _read(git).get(workspace_id, []) if not point.undone]


def _read(git: Git) -> dict[str, list[ForkPoint]]:
    """Return the fork points of each of a repository's workspaces, oldest first."""
    fields: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    pattern = f"refs/agent-fleet/pins/*/{_PINS}/*/*"
    for line in git("for-each-ref", "--format=%(objectname) %(refname:strip=3)", pattern).splitlines():
        commit, ref = line.split()
        workspace_id, _, name, field = ref.split("/")
        fields[workspace_id, name][field] = commit
    found = defaultdict(list)
    for (workspace_id, name), commits in sorted(fields.items()):
        if "snapshot" in commits:  # A workspace may have been deleted while a landing was recorded for it.
            found[workspace_id].append(ForkPoint(name, **commits))
    return found
