"""Deletes a folder in two steps: a rename that takes it out of use at once, and then the slow removal."""

from __future__ import annotations

import asyncio
import os
from pathlib import Path

from fleet.errors import ErrorCode, FleetError
from fleet.paths import FleetPaths, delete_tree


def quarantine(paths: FleetPaths, path: Path) -> None:
    """A link is moved as a link. One on the way there could lead anywhere, and is refused."""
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
    aside = paths.state / "quarantine"
    for path in [] if aside.is_symlink() else list(aside.glob("*")):
        await asyncio.to_thread(delete_tree, path)
