"""Takes a snapshot of a workspace after each turn of its writers, so that `list` needs no sandbox."""

from __future__ import annotations

import contextlib
import sqlite3
from typing import NoReturn

import tenacity

from fleet.errors import FleetError
from fleet.workers.changes import WORKSPACES
from fleet.workers.core import Core
from fleet.workspaces import sandboxed


async def watch_forever(core: Core) -> NoReturn:
    """Keep the stored snapshot of every workspace up to date."""
    while True:
        await _snapshot_next_change(core)


# The database cannot be written while the disk is full.
@tenacity.retry(retry=tenacity.retry_if_exception_type(sqlite3.Error), wait=tenacity.wait_fixed(2))
async def _snapshot_next_change(core: Core) -> None:
    workspace = await core.records.changes.until([WORKSPACES], core.records.store.changed_workspace)
    with contextlib.suppress(FleetError):  # The workspace's record keeps the error.
        await sandboxed.snapshot(core, workspace.id, core.config_cache.env)
