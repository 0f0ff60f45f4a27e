"""Finds the unused folders on hosts: stale copies of workspaces, and mirrors that no workspace borrows from."""

from __future__ import annotations

import asyncio
import functools
import sys
from collections.abc import Awaitable, Callable
from typing import Literal, NamedTuple

from fleet.errors import ErrorCode, FleetError
from fleet.runner.remote.connection import HostConnection
from fleet.workers.core import Core
from fleet.workspaces.remote import filling
from fleet.workspaces.remote.host_calls import WorkspaceCalls

# A host that takes longer than this is left for the next cleanup.
_WAIT_SECONDS = 20
# A mirror gets its objects before the workspace that borrows from it exists.
_LEAST_MIRROR_SECONDS = 3600


class Leftover(NamedTuple):
    """Describes one folder on a host that a cleanup can delete, by calling `run`."""

    kind: Literal["workspace", "cache"]
    name: str
    reason: str
    run: Callable[[], Awaitable[object]]


async def find(core: Core, host: HostConnection, *, mirror_seconds: float) -> list[Leftover]:
    """Return a host's stale copies, and the mirrors that it has not used for this long. A silent host has none."""
    name, layout = host.host.name, host.host.layout
    seconds = max(mirror_seconds, _LEAST_MIRROR_SECONDS)
    try:
        async with asyncio.timeout(_WAIT_SECONDS):
            copies = await _stale_copies(core, host)
            mirrors = await host.call(WorkspaceCalls.unused_mirrors, seconds)
    except (FleetError, TimeoutError):
        return []
    found = []
    for copy in copies:
        if not filling.lock(copy).locked():  # Otherwise it is being filled.
            run = functools.partial(filling.delete_copy, core, name, copy)
            path = f"{name}:{layout.state}/workspaces/{copy}"
            found.append(Leftover("workspace", path, "the workspace has left that host, or has been deleted", run))
    for mirror in mirrors:
        delete = functools.partial(_delete_mirror, host, mirror, seconds)
        found.append(Leftover("cache", f"{name}:{layout.mirrors / mirror}", "no workspace uses this mirror", delete))
    return found


async def delete_stale_copies(core: Core, host: HostConnection) -> None:
    """Delete the stale copies on a host that has just connected. If that fails, the next cleanup tries again."""
    try:
        for workspace_id in await _stale_copies(core, host):
            await filling.delete_copy(core, host.host.name, workspace_id)
    except FleetError as error:
        print(f"cannot look for stale workspaces: {error.message[:500]!r}", file=sys.stderr, flush=True)


async def _delete_mirror(host: HostConnection, name: str, seconds: float) -> None:
    try:
        await asyncio.wait_for(host.call(WorkspaceCalls.delete_mirror, name, seconds), _WAIT_SECONDS)
    except TimeoutError:
        raise FleetError(ErrorCode.TIMEOUT, f"{host.host.name} has not answered", "try again") from None


async def _stale_copies(core: Core, host: HostConnection) -> list[str]:
    """Return the ids of the workspaces that have a folder on a host, but have moved away or have been deleted."""
    found = await host.call(WorkspaceCalls.workspace_ids, host.host.name)
    return [each for each in found if filling.is_stale(core, host.host.name, each)]
