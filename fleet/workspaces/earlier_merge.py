"""Finds out whether the target still has a workspace's last direct landing.

If it does, `diff` and the next landing treat only the changes since that landing as new.
"""

from __future__ import annotations

from typing import NamedTuple

from fleet.model.workspace import Work, Workspace
from fleet.workspaces import merge
from fleet.workspaces.git import Git

_MOST_NAMED = 10


class EarlierMerge(NamedTuple):
    """Describes a snapshot of the work that has landed on a branch, and has not been wholly reverted there."""

    snapshot: str
    # The commit that the snapshot became.
    commit: str
    # Whether the branch still has every change of the snapshot.
    is_intact: bool


def find(git: Git, workspace: Workspace, tip: str) -> EarlierMerge | None:
    """Return the workspace's last merge, unless `tip` lacks its commit or has reverted all of its changes."""
    if workspace.merged is None:
        return None
    snapshot, commit = workspace.merged
    if not git.contains(tip, commit):
        return None
    base = git("merge-base", snapshot, *workspace.bases)
    if merge.has_changes(git, tip, old=base, new=snapshot):
        return EarlierMerge(snapshot, commit, is_intact=True)
    if merge.has_changes(git, tip, old=snapshot, new=base):
        return None
    return EarlierMerge(snapshot, commit, is_intact=False)


def find_on_own_target(git: Git, workspace: Workspace) -> EarlierMerge | None:
    """Return the workspace's last merge, if the branch that the workspace was made from still has it."""
    target = workspace.checkout.target
    tip = git.commit_of(f"refs/heads/{target}") if target and workspace.merged else None
    return find(git, workspace, tip) if tip else None


def warnings(git: Git, workspace: Workspace, work: Work, *, target: str, tip: str, tree: str) -> list[str]:
    """Return a warning for each way in which an earlier merge makes this landing differ from what one would expect."""
    if workspace.merged is None:
        return _of_merge_by_others(git, workspace, work, target=target, tree=tree)
    if git.contains(work.since, workspace.merged[1]):
        return []
    earlier, found = find(git, workspace, tip), []
    is_in_diff = find_on_own_target(git, workspace) is not None
    if earlier is None:
        if git.contains(tip, workspace.merged[1]):
            found.append(f"{target} had reverted the work that landed earlier, so that work lands again")
        elif is_in_diff:
            found.append(f"{target} lacks the earlier landing, so all of the work lands, and not only the latest diff")
        return found
    if not is_in_diff:
        found.append(f"{target} has an earlier landing, so only the changes since then land, and not the whole diff")
    if not earlier.is_intact:
        found.append(f"{target} has changed or reverted some of the work that landed earlier, and that stays so")
        of_earlier = git.changed_paths(git("merge-base", earlier.snapshot, *workspace.bases), earlier.snapshot)
        if differing := sorted(of_earlier & git.changed_paths(work.tree, tree)):
            found[-1] += f": {_named(differing)}"
    still_changed = git.changed_paths(work.since, work.tree)
    changed_again = git.changed_paths(earlier.snapshot, work.tree) & git.changed_paths(tip, tree)
    if taken_back := sorted(changed_again - still_changed):
        found.append(f"the worker has taken back its landed changes to {_named(taken_back)}, so this landing does too")
    return found


def _of_merge_by_others(git: Git, workspace: Workspace, work: Work, *, target: str, tree: str) -> list[str]:
    """Warn of undone changes that stay on the target, because a person or the host has merged the work's branch."""
    if not workspace.landed_trees:
        return []
    published = workspace.landed_trees[-1]
    taken_back = git.changed_paths(published, work.tree) - git.changed_paths(work.since, work.tree)
    if staying := sorted(taken_back - git.changed_paths(published, tree)):
        cause = f"{target} has merged the worker's earlier changes to {_named(staying)}"
        return [f"{cause}, and keeps them although they were taken back; revert them there"]
    return []


def _named(paths: list[str]) -> str:
    names = ", ".join(ascii(path)[1:-1] for path in paths[:_MOST_NAMED])
    return f"{names}, and more" if len(paths) > _MOST_NAMED else names
