"""Gives a workspace another commit and other files, for `undo` and `sync`.

Only the files that differ between the two snapshots are touched, so ignored files and what `setup` wrote stay.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import tempfile
from typing import NamedTuple

from fleet.shim.snapshot import inventory, sparse
from fleet.shim.snapshot.files import GITLINK
from fleet.shim.snapshot.repository import WorkspaceRepository

# The daemon leaves the objects that the workspace may lack in this file of the sandbox's artifact folder.
PACK_FILE = "objects.pack"
_NO_FILE = "000000"
_NO_HOOKS = ("-c", "core.hooksPath=/dev/null")
_MOST_NAMED = 5


class ReplaceRequest(NamedTuple):
    """Names the snapshot that a workspace has now, and the HEAD and the snapshot that it is to get."""

    old_snapshot: str
    head: str
    snapshot: str
    # The name of the command, for the reflog.
    command: str
    made_ns: int


class _Change(NamedTuple):
    path: str
    old_mode: str
    mode: str
    name: str


def replace_work(request: ReplaceRequest, folder: str) -> None:
    """Set the HEAD and the files of the workspace in the current folder to those of the request.

    Every check comes before the first change, so a refusal leaves the workspace as it was.
    """
    git = WorkspaceRepository(".", ".git")
    with open(f"{folder}/{PACK_FILE}", "rb") as pack:
        git("unpack-objects", "-q", stdin=os.fsdecode(pack.read()))
    changes = _changes(git, request.old_snapshot, request.snapshot)
    uncommitted = _changes(git, request.head, request.snapshot)
    _check_can_change(git, changes, request.made_ns)

    outside = sparse.left_out(git, [each.path for each in changes]) - {each.path for each in uncommitted}
    wanted = [each.path for each in changes if each.mode != _NO_FILE]
    _delete(git, changes, request.snapshot)
    with git.using(GIT_INDEX_FILE=f"{tempfile.mkdtemp()}/index"):
        git("read-tree", request.snapshot)
        written = (path for path in wanted if path not in outside or os.path.lexists(path))
        git("checkout-index", "--force", "-z", "--stdin", stdin="".join(f"{path}\0" for path in written))
    for change in changes:
        if change.mode == GITLINK and (submodule := _submodule(git, change.path)):
            _move_submodule(submodule, change.name, request.command)
    _end_what_is_under_way(git)
    git(*_NO_HOOKS, "update-ref", "-m", f"agent-fleet {request.command}", "HEAD", request.head)
    _reset_index(git, request.head, uncommitted)


def _changes(git: WorkspaceRepository, old: str, new: str) -> list[_Change]:
    fields = git.records("diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", old, new)
    headers = (header.removeprefix(":").split() for header in fields[::2])
    pairs = zip(headers, fields[1::2], strict=True)
    return [_Change(path, old_mode, mode, name) for (old_mode, mode, _, name, _), path in pairs]


def _check_can_change(git: WorkspaceRepository, changes: list[_Change], made_ns: int) -> None:
    """End the program if a change would fail half way, or would lose something that is in no checkpoint."""
    for lock in ("index.lock", "HEAD.lock"):
        if os.path.exists(f".git/{lock}"):
            sys.exit(f"git's lock .git/{lock} is taken; if no git command is running there, delete it")
    old_files = {each.path for each in changes if each.old_mode != _NO_FILE}
    in_the_way = []
    for change in changes:
        parent = os.path.dirname(change.path)
        while parent and not os.path.lexists(parent):
            parent = os.path.dirname(parent)
        is_folder = not parent or (os.path.isdir(parent) and not os.path.islink(parent))
        if is_folder and not os.access(parent or ".", os.W_OK | os.X_OK):
            sys.exit(f"the folder {parent or '.'} cannot be written to")
        if change.old_mode == GITLINK:
            _check_submodule(git, change, made_ns)
        elif change.old_mode == _NO_FILE and not is_folder and parent not in old_files:
            in_the_way.append(parent)
        elif change.old_mode == _NO_FILE and is_folder and not _has_content(git, change):
            in_the_way += [path for path in _files_at(change.path) if path not in old_files]
    if in_the_way:
        names = ", ".join(sorted(set(in_the_way))[:_MOST_NAMED])
        sys.exit(f"these files are in no checkpoint, and would be overwritten; move them away first: {names}")


def _has_content(git: WorkspaceRepository, change: _Change) -> bool:
    """Say whether a file that is to be added is already on disk with the wanted content, as an ignored file may be."""
    return os.path.isfile(change.path) and git.maybe("hash-object", "--", change.path) == change.name


def _files_at(path: str) -> list[str]:
    if os.path.islink(path) or not os.path.isdir(path):
        return [path] if os.path.lexists(path) else []
    return [file for entry in os.scandir(path) for file in _files_at(entry.path)]


def _submodule(git: WorkspaceRepository, path: str) -> WorkspaceRepository | None:
    metadata = git.maybe("rev-parse", "--resolve-git-dir", f"{git.folder}/{path}/.git")
    return WorkspaceRepository(path, metadata) if metadata else None


def _check_submodule(git: WorkspaceRepository, change: _Change, made_ns: int) -> None:
    submodule = _submodule(git, change.path)
    if submodule is None:
        return
    if change.mode != GITLINK:
        if inventory.has_own_work(submodule, inventory.Known([], made_ns, ())):
            sys.exit(f"the submodule {change.path} would be removed, but it holds work that is in no checkpoint")
    elif submodule.maybe("cat-file", "-e", f"{change.name}^{{commit}}") is None:
        fix = "run `git submodule update` in your own checkout first"
        sys.exit(f"the submodule {change.path} lacks the commit {change.name[:12]}; {fix}")
    else:
        submodule.attempt("update-index", "-q", "--refresh")
        if submodule.maybe("read-tree", "--dry-run", "-m", "-u", "HEAD", change.name) is None:
            sys.exit(f"the submodule {change.path} has uncommitted changes that would be overwritten")


def _move_submodule(submodule: WorkspaceRepository, commit: str, command: str) -> None:
    """Check out a commit in a submodule. A commit that the user's repository has is marked as not being new work."""
    # The reflog's usual message is kept where the worker's commits are left, since no checkpoint has those.
    is_users = inventory.is_borrowed(submodule, submodule.head() or commit)
    with submodule.using(**({"GIT_REFLOG_ACTION": f"agent-fleet {command}"} if is_users else {})):
        submodule(*_NO_HOOKS, "checkout", "--quiet", "--detach", commit)
    if inventory.is_borrowed(submodule, commit):
        submodule(*_NO_HOOKS, "update-ref", "refs/agent-fleet/base", commit)


def _delete(git: WorkspaceRepository, changes: list[_Change], snapshot: str) -> None:
    """Delete the files that the new snapshot lacks, and the folders that this leaves empty."""
    gone = [each for each in changes if each.mode == _NO_FILE or each.old_mode == GITLINK != each.mode]
    kept = _ignored_again(git, changes, snapshot)
    for change in gone:
        if change.path in kept or not os.path.lexists(change.path):
            continue
        if change.old_mode == GITLINK:
            shutil.rmtree(change.path)
        else:
            os.unlink(change.path)
        with contextlib.suppress(OSError):
            os.removedirs(os.path.dirname(change.path))


def _ignored_again(git: WorkspaceRepository, changes: list[_Change], snapshot: str) -> set[str]:
    """Return the untracked files that the new snapshot's `.gitignore` files ignore, and that must not be deleted.

    An example is a copied `.env`, which entered the old snapshot only because the worker had removed its rule.
    """
    if not any(os.path.basename(each.path) == ".gitignore" for each in changes):
        return set()
    tracked = set(git.records("ls-files", "-z"))
    untracked = [each.path for each in changes if each.mode == _NO_FILE and each.path not in tracked]
    scratch = tempfile.mkdtemp()
    os.mkdir(f"{scratch}/tree")
    with git.using(GIT_INDEX_FILE=f"{scratch}/index", GIT_WORK_TREE=f"{scratch}/tree"):
        git("read-tree", snapshot)
        rules = [path for path in git.records("ls-files", "-z") if os.path.basename(path) == ".gitignore"]
        git("checkout-index", "-z", "--stdin", stdin="".join(f"{path}\0" for path in rules))
        asked = "".join(f"./{path}\0" for path in untracked)
        ignored = os.fsdecode(git.attempt("check-ignore", "--no-index", "-z", "--stdin", stdin=asked).stdout)
    return {path.removeprefix("./") for path in ignored.split("\0")}


def _end_what_is_under_way(git: WorkspaceRepository) -> None:
    """Forget an unfinished merge, rebase or the like, and go back to the branch that a rebase has left."""
    for name in ("rebase-merge", "rebase-apply"):
        with contextlib.suppress(OSError), open(f".git/{name}/head-name", errors="surrogateescape") as file:
            if (branch := file.read().strip()).startswith("refs/heads/"):
                git(*_NO_HOOKS, "symbolic-ref", "-m", "agent-fleet undo", "HEAD", branch)
    for name in (*inventory.UNDER_WAY, "sequencer", "MERGE_MSG", "MERGE_MODE", "REBASE_HEAD"):
        if os.path.isdir(f".git/{name}"):
            shutil.rmtree(f".git/{name}")
        elif os.path.lexists(f".git/{name}"):
            os.unlink(f".git/{name}")


def _reset_index(git: WorkspaceRepository, head: str, uncommitted: list[_Change]) -> None:
    """Reset git's index to `head`, and stage the uncommitted changes that git would otherwise miss.

    Those are changes to ignored files, to submodules, and to files outside the sparse checkout.
    """
    git("read-tree", "--reset", head)
    added = "".join(f"./{each.path}\0" for each in uncommitted if each.old_mode == _NO_FILE)
    ignored = os.fsdecode(git.attempt("check-ignore", "-z", "--stdin", stdin=added).stdout).split("\0")
    unseen = {path.removeprefix("./") for path in ignored} | sparse.left_out(git, [each.path for each in uncommitted])
    staged = [each for each in uncommitted if each.path in unseen or GITLINK in (each.old_mode, each.mode)]
    git("update-index", "-z", "--index-info", stdin="".join(f"{e.mode} {e.name} 0\t{e.path}\0" for e in staged))
    if sparse.is_on(git):
        absent = [path for path in git.records("ls-files", "-z") if not os.path.lexists(path)]
        marks = "".join(f"{path}\0" for path in sparse.left_out(git, absent))
        git("update-index", "-z", "--skip-worktree", "--stdin", stdin=marks)
    git.attempt("update-index", "-q", "--refresh")
