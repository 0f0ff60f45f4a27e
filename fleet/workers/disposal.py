"""Deleting what is ours, behind a fence: claim it, prove that nothing runs there, rename it, and only then delete."""

from __future__ import annotations

import asyncio
import os
import sqlite3
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from fleet.errors import FleetError
from fleet.paths import Home, delete_tree
from fleet.store.records import Worker
from fleet.store.states import ENDED
from fleet.systemd import cgroups

if TYPE_CHECKING:
    from fleet.workers.supervisor import Supervisor


async def forget(fleet: Supervisor, worker: Worker) -> None:
    """If we die half way, the claim stays, and the next cleanup finishes the job."""
    ledger, home = fleet.ledger, fleet.home
    if (now := ledger.store.worker_of_spawn(worker.spawn_id)) is None or now.state not in ENDED:
        return
    ledger.store.claim(worker)
    try:
        await prove_gone(fleet, home.worker_units_of(worker.id))
        if not ledger.store.is_claimed(worker):  # Its id has been spawned again meanwhile.
            return
        folder = home.conversation_folder(worker.id, "")
        conversations = {worker.conversation.id, *(path.name for path in folder.glob("*"))}
        quarantine(home, folder)
    except (FleetError, OSError):
        ledger.store.claim(worker, release=True)
        raise
    with ledger.store.transaction():
        ledger.store.delete_worker(worker, conversations)
        ledger.record(worker, "forgotten", "")
    ledger.wake(worker.id)
    await empty_quarantine(home)
    await reclaim_space(fleet)


async def reclaim_space(fleet: Supervisor) -> None:
    """Shrink the database after a deletion. This is cheap when there is little to give back."""
    try:
        await fleet.ledger.store.space.reclaim()
    except sqlite3.Error as error:  # The deletion itself is done, and the next cleanup tries this again.
        print(f"cannot shrink the database: {error}", file=sys.stderr, flush=True)


async def prove_gone(fleet: Supervisor, units: str) -> None:
    """No answer from systemd is an error too: it means "unknown", not "gone"."""
    running = [name for name, unit in (await fleet.systemd.units(units)).items() if unit.running]
    slice_folder = cgroups.folder(await fleet.systemd.fact("ControlGroup")) / fleet.home.slice
    populated = [path.name for path in slice_folder.glob(units) if cgroups.folder_is_populated(path)]
    if left := running or populated:
        raise FleetError("not_empty", f"{left[0]} still has processes", "try again when it has ended")


def quarantine(home: Home, path: Path) -> None:
    """A link is moved as a link. One on the way there could lead anywhere, and is refused."""
    aside = home.state / "quarantine"
    for folder in (path.parent, aside):
        if folder.resolve() != folder:
            raise FleetError(
                "unsafe_path", f"cannot delete {path}: {folder} leads through a link", "take the link away"
            )
    if os.path.lexists(path):
        aside.mkdir(mode=0o700, exist_ok=True)
        if not path.is_symlink():
            path.chmod(0o700)  # A folder can't be moved unless it is writable.
        path.rename(aside / os.urandom(8).hex())


async def empty_quarantine(home: Home) -> None:
    aside = home.state / "quarantine"
    for path in [] if aside.is_symlink() else list(aside.glob("*")):
        await asyncio.to_thread(delete_tree, path)
