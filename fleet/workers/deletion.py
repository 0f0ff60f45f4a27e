"""Deletes an ended worker, after claiming its record and proving that none of its processes is left."""

from __future__ import annotations

import sqlite3
import sys

from fleet.errors import ErrorCode, FleetError
from fleet.model.states import ENDED
from fleet.model.worker import Worker
from fleet.workers import host_deletions
from fleet.workers.core import Core


async def forget(core: Core, worker: Worker) -> None:
    """Delete an ended worker's record and folders. After a crash half way, its claim lets a cleanup finish the job."""
    records, paths = core.records, core.paths
    stored = records.store.worker_of_spawn(worker.spawn_id)
    if stored is None or stored.state not in ENDED:
        return
    records.store.claim(worker)
    try:
        await prove_gone(core, paths.worker_units_of(worker.id))
        conversations = {worker.conversation.id, *await core.runner.conversations_of(worker.id)}
        # Nothing awaits from this check until the record is deleted.
        if not records.store.is_claimed(worker):  # Its id has been spawned again meanwhile.
            return
        core.runner.quarantine(paths.conversation_folder(worker.id, ""))
    except (FleetError, OSError):
        records.store.claim(worker, release=True)
        raise
    with records.store.transaction():
        records.store.delete_worker(worker, conversations)
        records.history.log_event(worker, "forgotten", "")
        host_deletions.note_forgotten(core, worker, conversations)
    records.changes.notify(worker.id)
    await core.runner.empty_quarantine()
    await reclaim_space(core)


async def reclaim_space(core: Core) -> None:
    """Shrink the database after a deletion. This is cheap when there is little to give back."""
    try:
        await core.records.store.space.reclaim()
    except sqlite3.Error as error:  # The deletion itself is done, and the next cleanup tries this again.
        print(f"cannot shrink the database: {error}", file=sys.stderr, flush=True)


async def prove_gone(core: Core, unit_pattern: str) -> None:
    """Raise an error if a matching unit still has processes, or if systemd does not say whether one has."""
    busy_units = await core.runner.busy_units(unit_pattern)
    if busy_units:
        raise FleetError(ErrorCode.NOT_EMPTY, f"{busy_units[0]} still has processes", "try again when it has ended")
