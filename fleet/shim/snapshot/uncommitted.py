"""Writes a diff of the uncommitted changes in the user's own checkout, without changing anything there."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile

from fleet.shim.snapshot.repository import WorkspaceRepository


def write_diff(request: dict[str, list[str]], folder: str) -> None:
    """Write the diff, with untracked files included, to a file named `diff` in `folder`.

    The request has the `flags` and the `paths` for `git diff`.
    """
    asked = ("--show-toplevel", "--absolute-git-dir", "--path-format=absolute", "--git-common-dir")
    found = subprocess.run(["git", "rev-parse", *asked], capture_output=True)
    if found.returncode:
        sys.exit(found.stderr.decode(errors="replace"))
    top, metadata, common = os.fsdecode(found.stdout).splitlines()
    git = WorkspaceRepository(top, metadata)
    start = git.head() or git("hash-object", "-t", "tree", "--stdin")
    scratch = _scratch_repository(git, common, is_sha256=len(start) > 40)

    # The sandbox covers each hidden file with something unreadable, which must not show up as a change.
    hidden = [path for path in git.records("ls-files", "-z", "--modified") if _is_hidden(top, path)]
    scratch("update-index", "-z", "--skip-worktree", "--stdin", stdin="".join(f"{path}\0" for path in hidden))
    untracked = git.records("ls-files", "-z", "--others", "--exclude-standard")
    new = [path for path in untracked if not path.endswith("/") and not _is_hidden(top, path)]
    empty = scratch("hash-object", "-w", "--stdin")
    scratch("update-index", "-z", "--index-info", stdin="".join(f"100644 {empty} 0\t{path}\0" for path in new))
    with git.using(GIT_INDEX_FILE=f"{scratch.metadata}/index", GIT_OBJECT_DIRECTORY=f"{scratch.metadata}/objects"):
        git("diff", *request["flags"], "--no-relative", start, "--", *request["paths"], into=f"{folder}/diff")


def _scratch_repository(git: WorkspaceRepository, common: str, *, is_sha256: bool) -> WorkspaceRepository:
    """Return a repository in a temp folder that has a copy of the user's index, and borrows their objects."""
    folder = tempfile.mkdtemp()
    flags = ("--quiet", "--template=", f"--object-format={'sha256' if is_sha256 else 'sha1'}")
    subprocess.run(["git", "init", *flags], cwd=folder, check=True)
    with open(f"{folder}/.git/objects/info/alternates", "wb") as alternates:
        alternates.write(os.fsencode(f"{common}/objects"))
    for name in os.listdir(git.metadata):
        if name == "index" or name.startswith("sharedindex."):
            shutil.copy2(f"{git.metadata}/{name}", f"{folder}/.git")
    return WorkspaceRepository(folder, f"{folder}/.git")


def _is_hidden(top: str, path: str) -> bool:
    """Return whether the sandbox hides a file, so that it is unreadable or covered by a mount."""
    nearest = os.path.join(top, path)
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    if nearest == top or os.path.islink(nearest):
        return False
    is_covered = os.stat(nearest).st_dev != os.stat(os.path.dirname(nearest)).st_dev
    return is_covered or not os.access(nearest, os.R_OK)
