"""Tells which paths a workspace's sparse checkout leaves out."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Collection

from fleet.shim.snapshot.repository import WorkspaceRepository


def is_as_given(git: WorkspaceRepository, made_ns: int) -> bool:
    """Return whether the checkout is sparse, and its patterns have not changed since the workspace was made."""
    try:
        return is_on(git) and os.stat(f"{git.metadata}/info/sparse-checkout").st_ctime_ns <= made_ns
    except OSError:
        return False


def left_out(git: WorkspaceRepository, paths: Collection[str]) -> set[str]:
    """Return the given paths that lie outside the sparse checkout. The paths need not exist.

    Older versions of git have no command for this. The paths are therefore put in a scratch index beside an empty
    folder, where `git add` removes every entry except those outside the sparse checkout.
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
