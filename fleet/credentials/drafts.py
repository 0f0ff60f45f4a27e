"""Writes a private file safely without making the daemon's loop wait for the disk.

A thread writes the text to a draft, and syncs it. The loop then checks that the file is still wanted, and renames the
draft. That check, the rename and the commit of a record therefore need no await between them.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

from fleet.background import in_reserved_thread
from fleet.paths import FleetPaths, delete_tree


class Draft(NamedTuple):
    """Names a file that is safely on disk, but is not yet in its place."""

    path: Path

    def move_to(self, target: Path) -> None:
        """Make this the file at a path in the state folder, in place of any earlier one. This works only once."""
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path.replace(target)


@contextlib.asynccontextmanager
async def synced_draft(paths: FleetPaths, text: str) -> AsyncIterator[Draft]:
    """Write a draft that only the user can read, and delete it after the block unless it has been moved.

    Entering the block awaits, and leaving it does not.
    """
    _folder(paths).mkdir(mode=0o700, parents=True, exist_ok=True)
    path = _folder(paths) / os.urandom(8).hex()
    # The thread does not create the file, because it would outlive a cancelled request and leave the file behind.
    path.touch(mode=0o600, exist_ok=False)
    try:
        await in_reserved_thread(_fill, path, text)
        yield Draft(path)
    finally:
        path.unlink(missing_ok=True)


def delete_drafts(paths: FleetPaths) -> None:
    """Delete the drafts that a daemon left when it was killed."""
    delete_tree(_folder(paths))


def _fill(path: Path, text: str) -> None:
    with open(path, "r+", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())


def _folder(paths: FleetPaths) -> Path:
    return paths.state / "drafts"
