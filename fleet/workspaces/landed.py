"""Proves that work which has landed is still in the user's repository. The user may have undone the landing."""

from __future__ import annotations

from fleet.model.workspace import Work, Workspace
from fleet.workspaces import squash
from fleet.workspaces.git import Git

# Our pins don't count, since they are deleted with the workspace.
_LASTING_REFS = ("refs/heads", "refs/tags", "refs/remotes", "refs/agent-fleet/pushed")
_MOST_COMMITS = 2000


def is_on_a_branch(git: Git, commit: str) -> bool:
    """Say whether a branch, a tag or HEAD keeps this commit from `git gc`."""
    holder = git.maybe("for-each-ref", "--count=1", f"--contains={commit}", *_LASTING_REFS)
    return bool(holder) or git.contains("HEAD", commit)


def still_has(git: Git, row: Workspace, work: Work) -> bool:
    """Say whether the repository has the landed work: its commit, or its content after a squash or a rebase."""
    commit = row.landed_as.get(work.tree) or (row.landing or {}).get("commit") or row.published
    if commit and is_on_a_branch(git, commit):
        return True
    changes = git.records("diff-tree", "-r", "-z", "--no-renames", work.since, work.tree)[::2]
    fields = [change.split() for change in changes]
    needed = {new for _, mode, _, new, _ in fields if mode not in ("000000", "160000")} - {each[2] for each in fields}
    tips = [f"--glob={folder}" for folder in _LASTING_REFS]
    listing = ("--objects", "--no-object-names", "--missing=allow-any", f"--max-count={_MOST_COMMITS}")
    if needed <= set(git("rev-list", *listing, *tips, "--not", work.since, "--").split()):
        return True
    targets = filter(None, {row.checkout.target, (row.landing or {}).get("branch")})
    tips_now = filter(None, (git.commit_of(f"refs/heads/{target}") for target in targets))
    return any(squash.adds_nothing(git, work, tip) for tip in tips_now)
