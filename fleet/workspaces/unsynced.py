"""Warns a landing of branches that differ from the workspace: by a person's new commits, or by undone work."""

from __future__ import annotations

import shlex

from fleet.model.workspace import Work, Workspace
from fleet.workspaces import landed_additions, merge, user_worktree
from fleet.workspaces.git import Git

_PUSHED = "refs/agent-fleet/pushed/"


def warnings(git: Git, workspace: Workspace, work: Work) -> list[str]:
    """Return a warning for each branch of the work that this landing leaves out of step with the workspace."""
    return [*_of_unsynced_commits(git, workspace, work), *_of_undone_pull_request(git, workspace, work)]


def _of_undone_pull_request(git: Git, workspace: Workspace, work: Work) -> list[str]:
    """Warn if no work is left, while the branch of a pull request still has the work that was pushed earlier."""
    if work.files:
        return []
    found = []
    for branch in git.kept_names(workspace.id, "pushed"):
        for ref in git("for-each-ref", "--format=%(refname)", f"{_PUSHED}*/{branch}").splitlines():
            remote = ref.removeprefix(_PUSHED).removesuffix(f"/{branch}")
            start = git.maybe("merge-base", work.since, ref)
            if start is None or merge.has_changes(git, work.since, old=start, new=ref):
                continue
            pushed_to = git.maybe("remote", "get-url", "--push", "--", remote) or remote
            is_deleted = git.maybe("ls-remote", "--", pushed_to, f"refs/heads/{branch}") == ""
            if not is_deleted:
                found.append(
                    f"no work is left to land, but {remote}/{branch} still has the work that was taken back, and its "
                    f"pull request may be merged. To close it: {shlex.join(['gh', 'pr', 'close', branch])}"
                )
    return found


def _of_unsynced_commits(git: Git, workspace: Workspace, work: Work) -> list[str]:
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
