"""Tells which paths a workspace's sparse checkout leaves out."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Collection

from fleet.shim.snapshot.repository import WorkspaceRepository


def is_as_given(git: WorkspaceRepository, made_ns: int) -> bool:
    """Say whether the checkout is sparse, with the patterns that it had when the workspace was made."""
    try:
        return is_on(git) and os.stat(f"{git.metadata}/info/sparse-checkout").st_ctime_ns <= made_ns
    except OSError:
        return False


def left_out(git: WorkspaceRepository, paths: Collection[str]) -> set[str]:
    """Return those of the paths that lie outside the sparse checkout. They need not exist.

    An older git has no command for this. But in an empty folder, `git add` stages the deletion of every file apart
    from those that the patterns leave out.
    """
    if not paths or not is_on(git):
        return set()
    scratch = tempfile.mkdtemp()
    os.mkdir(f"{scratch}/tree")
    with git.using(GIT_INDEX_FILE=f"{scratch}/index", GIT_WORK_TREE=f"{scratch}/tree"):
        empty = git("hash-object", "--stdin")
        git("update-index", "-z", "--index-info", stdin="".join(f"100644 {empty} 0\t{path}\0" for path in paths))
        git("-c", "core.sparseCheckout=true", "add", "--update")
        return set(git.records("ls-files", "-z"))


def is_on(git: WorkspaceRepository) -> bool:
    """Say whether the checkout is sparse."""
    return git.config.get("core.sparsecheckout", "false").lower() not in ("false", "no", "off", "0")
