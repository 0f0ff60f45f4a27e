"""Moves the user's branches for a landing, while the user may be running git too. Each function is safe to repeat."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterator

from fleet.errors import ErrorCode, FleetError
from fleet.model.workspace import Workspace
from fleet.paths import read_small_file
from fleet.workspaces import merge, start_point, working_tree
from fleet.workspaces.git import Git, raise_if_locked, when_unlocked

_NAMES = ("-z", "--name-only", "--no-renames")
# A `git switch` that met our lock on HEAD goes on trying for 100 ms.
_SWITCH_SECONDS = 0.15


class _HasMovedError(Exception):
    """Says that the branch is no longer where the landing found it."""


def move(git: Git, branch: str, old: str | None, new: str, *, may_go_back: bool = False) -> bool:
    """Move a branch by compare-and-swap, and return False if it is no longer at `old`.

    Where the branch is checked out, the files follow, or else nothing changes. A branch that has `new` in its
    history counts as moved already, unless it `may_go_back`.
    """
    ref = f"refs/heads/{branch}"
    now = git.commit_of(ref)
    if now == new or (now and not may_go_back and git.contains(now, new)):
        return True
    if now != old:
        return False
    try:
        updated = when_unlocked(lambda: _swap(git, ref, old=old, new=new))
    except _HasMovedError:
        return False
    if not git.contains(ref, new):
        raise FleetError(
            ErrorCode.BUSY, f"{branch} was moved to {new[:12]}, but was at once moved away again", "land again"
        )
    if old:
        _follow_a_switch(git, ref, old=old, new=new, updated=updated)
    return True


def branch_for(git: Git, workspace: Workspace, commit: str) -> str:
    """Return the name for a workspace's branch in the user's repository: the planned name, unless that is taken."""
    planned = workspace.checkout.branch
    now = git.commit_of(f"refs/heads/{planned}")
    if now and git.contains(commit, now):
        return planned
    return (
        planned if start_point.can_create(git, planned) else start_point.free_branch_name(git, workspace.checkout.owner)
    )


def publish(git: Git, workspace: Workspace, *, branch: str, commit: str) -> None:
    """Put a workspace's commits on its branch. This replaces only what an earlier landing of it put there."""
    now = git.commit_of(f"refs/heads/{branch}")
    is_ours = now in (None, workspace.published) or git.contains(commit, now or "")
    if not is_ours or not move(git, branch, now, commit, may_go_back=True):
        message = f"cannot update {branch}: it has commits that the workspace lacks"
        merge_them = f"merge them with `agent_fleet sync {workspace.checkout.owner}`"
        hint = f"{merge_them}, or else rename it, and land again: git branch -m {branch} NAME"
        raise FleetError(ErrorCode.GIT, message, hint)


def check_has_no_dropped_work(git: Git, workspace: Workspace, start: str) -> None:
    """Refuse a landing that has no changes left, if the workspace's branch still holds work that was undone since.

    Reporting "nothing to land" would hide that the undone work is still on the branch.
    """
    published, branch = workspace.published, workspace.published_as or workspace.checkout.branch
    if not published or workspace.merged or not git.contains(f"refs/heads/{branch}", published):
        return
    fork = git.maybe("merge-base", start, published)
    if fork and not merge.has_changes(git, start, old=fork, new=published):
        message = f"no work is left to land, but {branch} still has the work that landed earlier"
        raise FleetError(ErrorCode.USAGE, message, f"if you no longer want that work: git branch -D {branch}")


def add_tags(git: Git, tags: list[str], commit: str) -> list[str]:
    """Create each tag at a commit, unless the tag exists. Return the tags that now point to the commit."""
    for tag in tags:
        git.attempt("update-ref", f"refs/tags/{tag}", commit, "")
    return [tag for tag in tags if git.commit_of(f"refs/tags/{tag}") == commit]


def _swap(git: Git, ref: str, *, old: str | None, new: str) -> Git | None:
    """Move a ref from `old` to `new`, and update the files where it is checked out.

    Return git for that checkout, or None if no files were updated.
    """
    if _is_being_rebased(git, ref):  # The rebase would end, or be aborted, without our commit.
        message = f"cannot move {_name(ref)}: you are rebasing it"
        raise FleetError(ErrorCode.LOCAL_CHANGES, message, "finish or abort the rebase, and land again")
    checkout = _checkout_of(git, ref) if old else None
    if old is None or checkout is None:
        with _transaction(git, ref, old=old, new=new):
            return None
    # With the index and HEAD both locked, neither a switch nor a commit can come between the files and the ref.
    with working_tree.locked(checkout) as files, _transaction(checkout, ref, old=old, new=new):
        if not _is_on(checkout, ref):
            return None
        try:
            files.update(old, new)
        except working_tree.LocalChangesError as error:
            message = f"cannot move {_name(ref)}, which is checked out in {checkout.folder}:\n{error.message}"
            raise FleetError(error.code, message, error.hint) from None
    return checkout


@contextlib.contextmanager
def _transaction(git: Git, ref: str, *, old: str | None, new: str) -> Iterator[None]:
    """Lock a ref at its old value for the block, and then move it. An error or a crash leaves the ref where it was."""
    with git.start("update-ref", "-m", "agent-fleet", "--stdin") as process:

        def send(lines: str, expected: bytes) -> None:
            assert process.stdin and process.stdout and process.stderr
            with contextlib.suppress(BrokenPipeError):
                os.write(process.stdin.fileno(), lines.encode())
            if expected not in iter(process.stdout.readline, b""):
                complaint = process.stderr.read().decode(errors="replace").strip()
                if git.commit_of(ref) != old:
                    raise _HasMovedError
                raise_if_locked(complaint)
                raise FleetError(
                    ErrorCode.GIT, f"cannot move {_name(ref)}:\n{complaint}", "fix what git reports, and land again"
                )

        send(f"start\nupdate {ref} {new} {old or '0' * len(new)}\nprepare\n", b"prepare: ok\n")
        yield
        send("commit\n", b"commit: ok\n")


def _follow_a_switch(git: Git, ref: str, *, old: str, new: str, updated: Git | None) -> None:
    """Put the files right if the user switched to the branch, or away from it, just as it moved.

    `git switch` releases the index before it changes HEAD, so no lock of ours can rule that out.
    """

    def has_left(checkout: Git) -> bool:
        head = None if _is_on(checkout, ref) else checkout.commit_of("HEAD")
        return head is not None and not changed & checkout.changed_paths(old, head)

    def has_arrived(checkout: Git) -> bool:
        return _is_on(checkout, ref) and checkout.commit_of("HEAD") == new

    def repair(checkout: Git, is_needed: Callable[[Git], bool], *, before: str, after: str) -> None:
        if is_needed(checkout) and changed & set(checkout.records("diff-index", "--cached", *_NAMES, after, "--")):
            with working_tree.locked(checkout) as files:
                if is_needed(checkout):
                    files.update(before, after)

    time.sleep(_SWITCH_SECONDS)
    changed = git.changed_paths(old, new)
    # A refusal means that the user has changed those files since, so they are the user's to keep.
    with contextlib.suppress(working_tree.LocalChangesError):
        if updated:
            when_unlocked(lambda: repair(updated, has_left, before=new, after=old))
        if current := _checkout_of(git, ref):
            when_unlocked(lambda: repair(current, has_arrived, before=old, after=new))


def _name(ref: str) -> str:
    return ref.removeprefix("refs/heads/")


def _is_on(git: Git, ref: str) -> bool:
    return git.maybe("symbolic-ref", "--quiet", "HEAD") == ref


def _is_being_rebased(git: Git, ref: str) -> bool:
    common = git.folder / git("rev-parse", "--git-common-dir")
    git_folders = (common, *common.glob("worktrees/*"))
    patterns = ("rebase-*/head-name", "rebase-*/update-refs")
    files = (file for folder in git_folders for pattern in patterns for file in folder.glob(pattern))
    return any(ref in read_small_file(file).splitlines() for file in files)


def _checkout_of(git: Git, ref: str) -> Git | None:
    """Return git for the working tree in which this branch is checked out."""
    return git if _is_on(git, ref) and git.has_working_tree() else git.worktree_of(ref)
