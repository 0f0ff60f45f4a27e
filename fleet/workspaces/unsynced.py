"""Finds the commits that a person has added to a worker's work, and that its workspace has not been given."""

from __future__ import annotations

from fleet.model.workspace import Work, Workspace
from fleet.workspaces import landed_additions, user_worktree
from fleet.workspaces.git import Git


def warnings(git: Git, workspace: Workspace, work: Work) -> list[str]:
    """Return a warning for each local branch of the work that has commits which a landing would leave out."""
    branches = [(each.branch, each.head, each.given) for each in user_worktree.find_all(git, workspace) if each.branch]
    own_branch = workspace.published_as or workspace.checkout.branch
    if workspace.published and (tip := git.commit_of(f"refs/heads/{own_branch}")):
        branches.append((own_branch, tip, workspace.published))
    target, owner, found = workspace.checkout.target, workspace.checkout.owner, []
    target_tip = git.commit_of(f"refs/heads/{target}") if target and branches else None
    for branch, tip, given in branches:
        shared = landed_additions.last_shared(git, workspace, given=given, tip=tip)
        known = filter(None, [work.snapshot, given, shared, target_tip])
        new = set(git("rev-list", "--no-merges", tip, "--not", *known, "--").split())
        if count := len(new - user_worktree.commits_of_uncommitted_work(git, workspace)):
            what = "1 commit of yours that is" if count == 1 else f"{count} commits of yours that are"
            found.append(f"{branch} has {what} not in this landing; to add your work: agent_fleet sync {owner}")
    return found
