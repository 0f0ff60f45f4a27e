"""Brings the files of the user's checkout up to a landed commit, without losing a change of the user's."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from fleet.errors import ErrorCode, FleetError
from fleet.workspaces.git import Git, LockedError

_UNDER_WAY = {
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "rebase-apply": "patch",
}
_MOST_LISTED = 10
_USERS_CHANGE = re.compile(r"not uptodate|would be overwritten|would be removed|would lose|resolve your current index")
# A process of its own holds the lock until its input ends, so that a daemon which is killed leaves no lock behind.
_HOLD_LOCK = '''trap '' TERM HUP INT PIPE; set -C; true >"$1" || exit; echo held; read -r _; exec rm -f -- "$1"'''


class LocalChangesError(FleetError):
    """Says that the files cannot be updated without losing or disturbing something of the user's."""

    def __init__(self, why: str, hint: str) -> None:
        super().__init__(ErrorCode.LOCAL_CHANGES, why, f"{hint}, and land again")


class LockedFiles:
    """Changes the files of a checkout whose index we have locked."""

    def __init__(self, git: Git, metadata: Path) -> None:
        self._git = git
        self._metadata = metadata

    def update(self, old: str, new: str) -> None:
        """Change the index and the files from one commit to another, or change nothing and raise."""
        git = self._git
        index = self._metadata / "index"
        for name, what in _UNDER_WAY.items():
            if (self._metadata / name).exists():
                raise LocalChangesError(f"you are in the middle of a {what}", f"finish or abort the {what}")
        if in_the_way := _untracked_in_the_way(git, old, new):
            problem = f"these untracked files would be overwritten: {_listed(in_the_way)}"
            raise LocalChangesError(problem, "move them away")
        changed = git.changed_paths(old, new)
        # Git finds this out only after it has written other files, and passes over a file that it cannot delete.
        if read_only := _read_only_folders(git.folder, changed):
            problem = f"these folders cannot be written to: {_listed(read_only)}"
            raise LocalChangesError(problem, "make them writable with `chmod u+wx`")
        # Git would wait for our own lock, so it works on a copy, and renames its result into the index's place.
        with tempfile.TemporaryDirectory(prefix="agent-fleet-", dir=self._metadata) as folder:
            on_copy = Git(git.folder, git.env)
            on_copy.env["GIT_INDEX_FILE"] = f"{folder}/index"
            if index.exists():
                shutil.copy2(index, folder)
            on_copy.attempt("update-index", "--ignore-submodules", "--refresh")  # Any changed file makes this fail.
            stamps = {path: _stamp(git.folder / path) for path in changed}
            status, _, complaint = on_copy.attempt("read-tree", f"--index-output={index}", "-m", "-u", old, new)
            if not status:
                return
            touched = [path for path, stamp in stamps.items() if _stamp(git.folder / path) != stamp]
            if left := _roll_back(on_copy, touched, old=old, new=new):
                problem = f"{complaint}\nThese files could not be put back as they were: {_listed(left)}"
                raise LocalChangesError(problem, "fix the cause, which `git status` may show")
            if not _USERS_CHANGE.search(complaint):
                raise LocalChangesError(complaint, "fix what git reports")
            # Git's complaint names only the first such file.
            uncommitted = on_copy.records("diff-index", "-z", "--name-only", "--no-renames", old, "--")
        if edited := sorted(changed.intersection(uncommitted)):
            complaint = f"the landing would overwrite your uncommitted changes in: {_listed(edited)}"
        raise LocalChangesError(complaint, "commit or stash your changes there")


@contextlib.contextmanager
def locked(git: Git) -> Iterator[LockedFiles]:
    """Hold git's lock on a checkout's index, or raise `LockedError` if another process has it."""
    metadata = Path(os.fsdecode(git.raw("rev-parse", "--absolute-git-dir")).removesuffix("\n"))
    lock = metadata / "index.lock"
    pipe = subprocess.PIPE
    command = ["/bin/sh", "-c", _HOLD_LOCK, "sh", str(lock)]
    with subprocess.Popen(command, env=git.env, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True) as holder:
        assert holder.stdout
        if not holder.stdout.readline():
            if os.access(metadata, os.W_OK):
                raise LockedError(str(lock))
            raise FleetError(ErrorCode.GIT, f"cannot write to {metadata}", "check its permissions")
        yield LockedFiles(git, metadata)


def _untracked_in_the_way(git: Git, old: str, new: str) -> list[str]:
    """Return the untracked files that the new files would replace. Git itself would overwrite the ignored ones."""
    added = git.records("diff-tree", "-r", "-z", "--name-only", "--no-renames", "--diff-filter=A", old, new)
    present = {path for path in added if os.path.lexists(git.folder / path)}
    for parent in {parent for path in added for parent in Path(path).parents}:
        if (git.folder / parent).is_symlink() or (git.folder / parent).is_file():
            present.add(str(parent))
    if present:
        present -= set(git.records("ls-files", "-z"))
    if not present:
        return []
    return git.records("--literal-pathspecs", "ls-files", "-z", "--others", "--", *sorted(present))


def _read_only_folders(root: Path, paths: set[str]) -> list[str]:
    """Return the folders in which one of these files could not be created, replaced or deleted."""
    found = set()
    for parent in {Path(path).parent for path in paths}:
        nearest = next(each for each in (parent, *parent.parents) if os.path.isdir(root / each))
        if not os.access(root / nearest, os.W_OK | os.X_OK):
            found.add(str(root / nearest))
    return sorted(found)


def _stamp(path: Path) -> tuple[int, int] | None:
    """Return a value that changes whenever a file is written, or None if there is no file. A folder is no file."""
    try:
        status = path.lstat()
    except OSError:
        return None
    return None if stat.S_ISDIR(status.st_mode) else (status.st_ino, status.st_ctime_ns)


def _roll_back(git: Git, touched: list[str], *, old: str, new: str) -> list[str]:
    """Put back the files that a failed update has changed, and return those that could not be put back.

    A file is replaced only if it has the landed content. With any other content, the user may have just saved it.
    """
    left, to_restore = [], []
    for path in touched:
        file = git.folder / path
        if _stamp(file) is not None:
            landed_blob = git.maybe("rev-parse", "--quiet", "--verify", f"{new}:{path}")
            if landed_blob is None or not (file.is_symlink() or git.maybe("hash-object", "--", path) == landed_blob):
                left.append(path)
                continue
            with contextlib.suppress(OSError):
                file.unlink()
                os.removedirs(file.parent)
        if git.maybe("cat-file", "-t", f"{old}:{path}") == "blob":
            to_restore.append(path)
        elif _stamp(file) is not None:
            left.append(path)
    for path in to_restore:
        if git.maybe("checkout-index", "--", path) is None:
            left.append(path)
    return sorted(left)


def _listed(paths: list[str]) -> str:
    names = os.fsencode(", ".join(paths[:_MOST_LISTED])).decode(errors="replace")
    return f"{names}, and {len(paths) - _MOST_LISTED} more" if len(paths) > _MOST_LISTED else names
