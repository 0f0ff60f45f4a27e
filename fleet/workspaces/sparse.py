"""Gives a workspace the same sparse checkout as the user's own checkout has."""

from __future__ import annotations

import os
from pathlib import Path

from fleet.errors import ErrorCode, FleetError
from fleet.model.workspace import SparseCheckout
from fleet.workspaces.git import Git


def of_checkout(source: Git) -> SparseCheckout | None:
    """Return the sparse checkout of the user's working tree, or None if that has every file."""
    if not _is_set(source, "core.sparseCheckout"):
        return None
    file = source.folder / source("rev-parse", "--git-path", "info/sparse-checkout")
    if not os.path.lexists(file):
        return None  # Git then checks every file out.
    if file.is_symlink() and "sparse" not in file.resolve().name:
        # The patterns are copied into a sandbox, and a worker may have made a link to any file of the user's.
        hint = "put the patterns in the file itself, or give the link's target a name with `sparse` in it"
        raise FleetError(ErrorCode.BAD_WORKSPACE, f"cannot take sparse patterns from the link {file}", hint)
    patterns = file.read_text(encoding="utf-8-sig", errors="replace") if file.is_file() else ""
    return SparseCheckout(patterns=patterns, is_cone=_is_set(source, "core.sparseCheckoutCone"))


def turn_on(clone: Git, sparse: SparseCheckout) -> None:
    """Make a clone sparse, before anything is checked out in it."""
    Path(clone.folder, ".git/info/sparse-checkout").write_text(sparse.patterns, encoding="utf-8")
    clone("config", "core.sparseCheckout", "true")
    clone("config", "core.sparseCheckoutCone", "true" if sparse.is_cone else "false")


def _is_set(git: Git, key: str) -> bool:
    return git.maybe("config", "--type=bool", key) == "true"
