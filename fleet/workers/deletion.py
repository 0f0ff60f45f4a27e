"""Deleting what is ours, behind a fence: claim it, prove that nothing runs there, rename it, and only then delete."""

from __future__ import annotations

import sqlite3
import sys

from fleet.errors import ErrorCode, FleetError
from fleet.model.states import ENDED
from fleet.model.worker import Worker
from fleet.runner.quarantine import empty_quarantine, quarantine
from fleet.systemd import cgroups
from fleet.workers.core import Core


async def forget(core: Core, worker: Worker) -> None:
    """If we die half way, the claim stays, and the next cleanup finishes the job."""
    records, paths = core.records, core.paths
    if (now := records.store.worker_of_spawn(worker.spawn_id)) is None or now.state not in ENDED:
        return
    records.store.claim(worker)
    try:
        await prove_gone(core, paths.worker_units_of(worker.id))
        if not records.store.is_claimed(worker):  # Its id has been spawned again meanwhile.
            return
        folder = paths.conversation_folder(worker.id, "")
        conversations = {worker.conversation.id, *(path.name for path in folder.glob("*"))}
        quarantine(paths, folder)
    except (FleetError, OSError):
        records.store.claim(worker, release=True)
        raise
    with records.store.transaction():
        records.store.delete_worker(worker, conversations)
        records.history.log_event(worker, "forgotten", "")
    records.changes.notify(worker.id)
    await empty_quarantine(paths)
    await reclaim_space(core)


async def reclaim_space(core: Core) -> None:
    """Shrink the database after a deletion. This is cheap when there is little to give back."""
    try:
        await core.records.store.space.reclaim()
    except sqlite3.Error as error:  # The deletion itself is done, and the next cleanup tries this again.
        print(f"cannot shrink the database: {error}", file=sys.stderr, flush=True)


async def prove_gone(core: Core, units: str) -> None:
    """No answer from systemd is an error too: it means "unknown", not "gone"."""
    running = [name for name, unit in (await core.systemd.units(units)).items() if unit.running]
    slice_folder = cgroups.folder(await core.systemd.fact("ControlGroup")) / core.paths.slice
    populated = [path.name for path in slice_folder.glob(units) if cgroups.folder_is_populated(path)]
    if left := running or populated:
        raise FleetError(ErrorCode.NOT_EMPTY, f"{left[0]} still has processes", "try again when it has ended")
