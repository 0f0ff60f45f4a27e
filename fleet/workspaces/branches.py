"""What a landing does in the user's repository. Each of these is safe to repeat."""

from __future__ import annotations

import re
from pathlib import Path

from fleet.errors import FleetError
from fleet.paths import read_small_file
from fleet.store.workspaces import Work, Workspace
from fleet.workspaces import clone
from fleet.workspaces.git import Git


def squash(git: Git, row: Workspace, work: Work, target: str, tip: str, message: str) -> str:
    """The work as one commit on `tip`, or `tip` itself if that has it all."""
    git.check_version()
    git.env |= {
        f"GIT_{who}_{key.removeprefix('user.').upper()}": value
        for key, value in git.identity().items()
        for who in ("AUTHOR", "COMMITTER")
    }
    sides = [tip, work.snapshot]
    if row.merged and git.contains(tip, row.merged[1]) and not git.contains(work.snapshot, row.merged[1]):
        # A squash leaves no trace of what it merged. These stand-ins tell git, so that only what is new counts.
        earlier = ["-p", row.merged[0], "-m", "A stand-in"]
        sides = [git("commit-tree", "--no-gpg-sign", f"{side}^{{tree}}", "-p", side, *earlier) for side in sides]
    status, output, complaint = git.attempt("merge-tree", "--write-tree", "--name-only", *sides)
    tree, _, details = output.partition("\n")
    if status == 1 and tree:
        conflicts = "\n".join(line for line in details.splitlines() if line.startswith("CONFLICT"))
        for side, name in zip(sides, (target, row.checkout.branch), strict=True):
            conflicts = conflicts.replace(side, name)
        hint = f"in the workspace: commit, run `git merge origin/{target}`, resolve each conflict, and commit again"
        raise FleetError("conflict", f"the work conflicts with {target}:\n{conflicts[:4000]}", hint)
    if status:
        raise FleetError("git", f"cannot merge the work into {target}: {complaint}")
    if tree == git("rev-parse", f"{tip}^{{tree}}"):
        return tip
    _check_changes(git, row, tip, tree)
    git.pin(row.id, commit := git("commit-tree", "--no-gpg-sign", tree, "-p", tip, given=message))
    return commit


def message_for(git: Git, row: Workspace, work: Work, task: str, summary: str | None) -> str:
    log = git(
        "log", "--no-merges", "--reverse", "--format=%B%x00", work.snapshot, "--not", *row.bases, *(row.merged or ())
    )
    own = [text for each in log.split("\0") if (text := each.strip()) and text != "Uncommitted work"]
    if summary or len(own) == 1:
        return (summary or own[0]).replace("\0", "").strip() + "\n"
    title = next(iter(task.replace("\0", "").strip().splitlines()), "") or f"The work of {row.checkout.owner}"
    subjects = "".join(f"- {text.splitlines()[0]}\n" for text in own[:100])
    return f"{title if len(title) <= 72 else title[:69] + '...'}\n\n{subjects}".strip() + "\n"


def move(git: Git, branch: str, old: str | None, new: str) -> bool:
    """False if it is no longer at `old`. Where it is checked out, the files follow, or else nothing changes."""
    ref = f"refs/heads/{branch}"
    if (now := git.commit_of(ref)) and git.contains(now, new):
        return True
    if now != old:
        return False
    if _is_being_rebased(git, ref):  # It would end, or be aborted, without our commit.
        raise FleetError("local_changes", f"cannot move {branch}: you are rebasing it", "finish that, and land again")
    if folder := _checked_out_in(git, ref):
        careful = ("--ff-only", "--no-overwrite-ignore", "--no-autostash", "--no-verify-signatures", "--quiet")
        there = Git(folder, git.env)
        # Or a setting could make this a squash, which moves no branch.
        status, _, complaint = there.attempt("-c", f"branch.{branch}.mergeOptions=", "merge", *careful, new)
    else:
        status, _, complaint = git.attempt("update-ref", "-m", "agent-fleet", ref, new, old or "")
    if status and git.commit_of(ref) == old:
        message = f"cannot move {branch}{f', which is checked out in {folder}' if folder else ''}:\n{complaint}"
        hint = "commit or stash your changes there, and land again" if folder else "mend that, and land again"
        raise FleetError("local_changes" if folder else "git", message, hint)
    return not status


def publish(git: Git, row: Workspace, commit: str) -> None:
    """As the workspace's own branch. It replaces only what we put there."""
    branch = row.checkout.branch
    now = git.commit_of(f"refs/heads/{branch}")
    if (now not in (None, row.published) and not git.contains(commit, now or "")) or not move(git, branch, now, commit):
        message = f"cannot update {branch}: it has commits that the workspace lacks"
        raise FleetError("git", message, f"rename it, and land again: git branch -m {branch} NAME")


def add_tags(git: Git, tags: list[str], commit: str) -> list[str]:
    """Only those that are new. Returns those that are at this commit."""
    for tag in tags:
        git.attempt("update-ref", f"refs/tags/{tag}", commit, "")
    return [tag for tag in tags if git.commit_of(f"refs/tags/{tag}") == commit]


def _is_being_rebased(git: Git, ref: str) -> bool:
    common = git.folder / git("rev-parse", "--git-common-dir")
    names = ("head-name", "update-refs")
    files = (
        file for own in (common, *common.glob("worktrees/*")) for name in names for file in own.glob(f"rebase-*/{name}")
    )
    return any(ref in read_small_file(file).splitlines() for file in files)


def _checked_out_in(git: Git, ref: str) -> Path | None:
    for block in git("worktree", "list", "--porcelain", "-z").split("\0\0"):
        lines = block.split("\0")
        if f"branch {ref}" in lines and (folder := Path(lines[0].removeprefix("worktree "))).is_dir():
            # For a submodule, git names its metadata instead.
            return git.folder if git.maybe("symbolic-ref", "--quiet", "HEAD") == ref else folder
    return None


def _check_changes(git: Git, row: Workspace, tip: str, tree: str) -> None:
    changes = re.findall(
        r":\d+ (\d+) \w+ (\w+) \w+\0([^\0]*)\0", git("diff-tree", "-r", "-z", "--no-renames", tip, tree)
    )
    for mode, commit, path in changes:
        if path.partition("/")[0] == ".agent-fleet":
            raise FleetError("not_landable", f"the work changes {path}, which workers may not", "undo that change")
        if mode == "160000":
            store = clone.store_of_submodule(git.folder / path, Path(row.checkout.repository), git.env)
            if store is None or not Git(git.folder / path, git.env).commit_of(commit):
                message = f"the work points {path} at a commit that only the workspace has"
                raise FleetError("not_landable", message, "undo that, or have it fetched into the user's submodule")
