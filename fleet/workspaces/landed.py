"""Proves that work which has landed is still in the user's repository. The user may have undone the landing."""

from __future__ import annotations

from fleet.model.workspace import Work, Workspace
from fleet.workspaces import merge
from fleet.workspaces.git import GITLINK, NO_FILE, Git

# Our pins don't count, since they are deleted with the workspace.
_LASTING_REFS = ("refs/heads", "refs/tags", "refs/remotes", "refs/agent-fleet/pushed")
_MOST_COMMITS = 2000


def is_on_a_branch(git: Git, commit: str) -> bool:
    """Say whether a branch, a tag or HEAD keeps this commit from `git gc`."""
    holder = git.maybe("for-each-ref", "--count=1", f"--contains={commit}", *_LASTING_REFS)
    return bool(holder) or git.contains("HEAD", commit)


def still_has(git: Git, workspace: Workspace, work: Work) -> bool:
    """Say whether the repository has the landed work: its commit, or its content after a squash or a rebase."""
    commit = workspace.landed_as.get(work.tree) or (workspace.landing or {}).get("commit") or workspace.published
    if commit and is_on_a_branch(git, commit):
        return True
    headers = git.records("diff-tree", "-r", "-z", "--no-renames", work.since, work.tree)[::2]
    changes = [header.split() for header in headers]
    new_blobs = {new for _, mode, _, new, _ in changes if mode not in (NO_FILE, GITLINK)}
    needed = new_blobs - {old for _, _, old, _, _ in changes}
    tips = [f"--glob={folder}" for folder in _LASTING_REFS]
    listing = ("--objects", "--no-object-names", "--missing=allow-any", f"--max-count={_MOST_COMMITS}")
    if needed <= set(git("rev-list", *listing, *tips, "--not", work.since, "--").split()):
        return True
    targets = filter(None, {workspace.checkout.target, (workspace.landing or {}).get("branch")})
    tips_now = filter(None, (git.commit_of(f"refs/heads/{target}") for target in targets))
    return any(merge.has_changes(git, tip, old=work.since, new=work.tree) for tip in tips_now)
