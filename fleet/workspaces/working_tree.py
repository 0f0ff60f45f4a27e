"""Brings the files of the user's checkout up to a landed commit, without losing a change of the user's."""

from __future__ import annotations

import contextlib
import os
import shutil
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
# A process of its own holds the lock until its input ends, so that a daemon which is killed leaves no lock behind.
_HOLD_LOCK = '''trap '' TERM HUP INT PIPE; set -C; true >"$1" || exit; echo held; read -r _; exec rm -f -- "$1"'''


class LocalChangesError(FleetError):
    """The files cannot be updated without losing or disturbing something of the user's."""

    def __init__(self, why: str, hint: str) -> None:
        super().__init__(ErrorCode.LOCAL_CHANGES, why, f"{hint}, and land again")


class LockedFiles:
    """A checkout whose index we have locked."""

    def __init__(self, git: Git, metadata: Path) -> None:
        self._git, self._metadata = git, metadata

    def update(self, old: str, new: str) -> None:
        """Change the index and the files from one commit to another, or change nothing and raise."""
        git, index = self._git, self._metadata / "index"
        for name, what in _UNDER_WAY.items():
            if (self._metadata / name).exists():
                raise LocalChangesError(f"you are in the middle of a {what}", "finish that")
        if in_the_way := _untracked_in_the_way(git, old, new):
            names = os.fsencode(", ".join(in_the_way[:10])).decode(errors="replace")
            raise LocalChangesError(f"these untracked files would be overwritten: {names}", "move them away")
        # Git would wait for our own lock, so it works on a copy, and renames its result into the index's place.
        with tempfile.TemporaryDirectory(prefix="agent-fleet-", dir=self._metadata) as folder:
            on_copy = Git(git.folder, git.env)
            on_copy.env["GIT_INDEX_FILE"] = f"{folder}/index"
            if index.exists():
                shutil.copy2(index, folder)
            on_copy.attempt("update-index", "--ignore-submodules", "--refresh")  # Any changed file makes this fail.
            status, _, complaint = on_copy.attempt("read-tree", f"--index-output={index}", "-m", "-u", old, new)
        if status:
            raise LocalChangesError(complaint, "commit or stash your changes there")


@contextlib.contextmanager
def locked(git: Git) -> Iterator[LockedFiles]:
    """Hold git's lock on a checkout's index, or raise `LockedError` if another process has it."""
    metadata = Path(os.fsdecode(git.raw("rev-parse", "--absolute-git-dir")).removesuffix("\n"))
    lock, pipe = metadata / "index.lock", subprocess.PIPE
    command = ["/bin/sh", "-c", _HOLD_LOCK, "sh", str(lock)]
    with subprocess.Popen(command, env=git.env, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True) as holder:
        assert holder.stdout
        if not holder.stdout.readline():
            if os.access(metadata, os.W_OK):
                raise LockedError(str(lock))
            raise FleetError(ErrorCode.GIT, f"cannot write to {metadata}", "check its permissions")
        yield LockedFiles(git, metadata)


def _untracked_in_the_way(there: Git, old: str, new: str) -> list[str]:
    """Return the untracked files that the new files would replace. Git itself would overwrite the ignored ones."""
    added = there.records("diff-tree", "-r", "-z", "--name-only", "--no-renames", "--diff-filter=A", old, new)
    present = {path for path in added if os.path.lexists(there.folder / path)}
    for parent in {parent for path in added for parent in Path(path).parents}:
        if (there.folder / parent).is_symlink() or (there.folder / parent).is_file():
            present.add(str(parent))
    if present:
        present -= set(there.records("ls-files", "-z"))
    if not present:
        return []
    return there.records("--literal-pathspecs", "ls-files", "-z", "--others", "--", *sorted(present))
