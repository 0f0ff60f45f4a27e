"""Deletes a folder in two steps: a rename that takes it out of use at once, and then the slow removal."""

from __future__ import annotations

import asyncio
import os
from pathlib import Path

from fleet.errors import ErrorCode, FleetError
from fleet.paths import FleetPaths, delete_tree


def quarantine(paths: FleetPaths, path: Path) -> None:
    """Move a path into the quarantine. A link is moved as a link, and a path that leads through one is refused."""
    aside = paths.state / "quarantine"
    for folder in (path.parent, aside):
        if folder.resolve() != folder:
            raise FleetError(
                ErrorCode.UNSAFE_PATH, f"cannot delete {path}: {folder} leads through a link", "take the link away"
            )
    if os.path.lexists(path):
        aside.mkdir(mode=0o700, exist_ok=True)
        if not path.is_symlink():
            path.chmod(0o700)  # A folder can't be moved unless it is writable.
        path.rename(aside / os.urandom(8).hex())


async def empty_quarantine(paths: FleetPaths) -> None:
    """Delete all that is in the quarantine, in a thread."""
    aside = paths.state / "quarantine"
    if aside.is_symlink():
        return
    for path in list(aside.glob("*")):
        await asyncio.to_thread(delete_tree, path)
