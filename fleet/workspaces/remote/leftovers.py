"""Finds what hosts keep for nothing: stale copies of workspaces, and mirrors that no workspace borrows from."""

from __future__ import annotations

import sys

from fleet.errors import FleetError
from fleet.runner.remote.connection import HostConnection
from fleet.workers.core import Core
from fleet.workspaces.remote import filling
from fleet.workspaces.remote.host_calls import WorkspaceCalls


async def stale_copies(core: Core, host: HostConnection) -> list[str]:
    """Return the ids of the workspaces that have a folder on a host, but have moved away or have been deleted."""
    found = await host.call(WorkspaceCalls.workspace_ids)
    return [each for each in found if filling.is_stale(core, host.host.name, each)]


async def delete_stale_copies(core: Core, host: HostConnection) -> None:
    """Delete the stale copies on a host that has just connected. If that fails, the next cleanup tries again."""
    try:
        for workspace_id in await stale_copies(core, host):
            await filling.delete_copy(core, host.host.name, workspace_id)
    except FleetError as error:
        print(f"cannot look for stale workspaces: {error.message}", file=sys.stderr, flush=True)
