"""Takes a snapshot of a workspace after each turn in it. That gives the checkpoint, and the counts for `list`."""

from __future__ import annotations

import asyncio
import sqlite3
from typing import NamedTuple, NoReturn

from fleet.errors import ErrorCode, FleetError
from fleet.model.workspace import Workspace
from fleet.workers.changes import WORKSPACES
from fleet.workers.core import Core
from fleet.workspaces import restore, snapshots
from fleet.workspaces.remote import availability

# A worker's next turn waits for its checkpoint, so one large workspace must not hold up the others. The limit is for
# each machine, so that a slow host holds up only its own workspaces.
_AT_ONCE = 3
_RETRY_SECONDS = 2


class _Place(NamedTuple):
    """Says where a workspace's files are: at home, on a host, or on no host."""

    is_remote: bool
    host: str | None

    @classmethod
    def of(cls, workspace: Workspace) -> _Place:
        return cls(workspace.checkout.is_remote, workspace.host)


async def watch_forever(core: Core) -> NoReturn:
    """Keep every workspace's stored snapshot up to date. A workspace on an unreachable host waits for that host."""
    under_way: dict[str, _Place] = {}

    def can_begin(workspace: Workspace) -> bool:
        if not workspace.has_stale_snapshot or workspace.id in under_way:
            return False
        has_room = list(under_way.values()).count(_Place.of(workspace)) < _AT_ONCE
        return has_room and not availability.is_unreachable(core, workspace)

    def find_changed() -> Workspace | None:
        return next(filter(can_begin, core.records.store.workspaces.open()), None)

    async def take_snapshot(workspace_id: str) -> None:
        try:
            await _take_snapshot(core, workspace_id)
        finally:
            del under_way[workspace_id]
            core.records.changes.notify(WORKSPACES)

    async with asyncio.TaskGroup() as tasks:
        while True:
            try:
                workspace = await core.records.changes.until([WORKSPACES], find_changed)
            except sqlite3.Error:
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            under_way[workspace.id] = _Place.of(workspace)
            tasks.create_task(take_snapshot(workspace.id))


async def _take_snapshot(core: Core, workspace_id: str) -> None:
    """Take one snapshot. If its outcome could not be recorded, pause before the next attempt."""
    try:
        async with restore.lock(workspace_id):
            await snapshots.snapshot_under_lock(core, workspace_id, core.config_cache.env, may_reuse=True)
    except sqlite3.Error:  # The database cannot be written while the disk is full.
        await asyncio.sleep(_RETRY_SECONDS)
    except FleetError as error:  # The workspace's record keeps any other error.
        if error.code == ErrorCode.HOST_UNREACHABLE:
            await asyncio.sleep(_RETRY_SECONDS / 4)
