"""Takes a snapshot of a workspace after each turn in it. That gives the checkpoint, and the counts for `list`."""

from __future__ import annotations

import asyncio
import contextlib
import sqlite3
from typing import NoReturn

import tenacity

from fleet.errors import FleetError
from fleet.model.workspace import Workspace
from fleet.workers.changes import WORKSPACES
from fleet.workers.core import Core
from fleet.workspaces import restore, sandboxed

# A worker's next turn waits for its checkpoint, so one large workspace must not hold up the others.
_AT_ONCE = 3


async def watch_forever(core: Core) -> None:
    """Keep the stored snapshot of every workspace up to date."""
    under_way: set[str] = set()
    await asyncio.gather(*(_take_snapshots(core, under_way) for _ in range(_AT_ONCE)))


async def _take_snapshots(core: Core, under_way: set[str]) -> NoReturn:
    while True:
        await _snapshot_next_change(core, under_way)


# The database cannot be written while the disk is full.
@tenacity.retry(retry=tenacity.retry_if_exception_type(sqlite3.Error), wait=tenacity.wait_fixed(2))
async def _snapshot_next_change(core: Core, under_way: set[str]) -> None:
    def find_changed() -> Workspace | None:
        stale = (each for each in core.records.store.workspaces.open() if each.has_stale_snapshot)
        return next((each for each in stale if each.id not in under_way), None)

    workspace = await core.records.changes.until([WORKSPACES], find_changed)
    under_way.add(workspace.id)
    try:
        with contextlib.suppress(FleetError):  # The workspace's record keeps the error.
            async with restore.lock(workspace.id):
                await sandboxed.snapshot_under_lock(core, workspace.id, core.config_cache.env, may_reuse=True)
    finally:
        under_way.discard(workspace.id)
