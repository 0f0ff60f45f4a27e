"""Finds the folders of runs, conversations and caches on other hosts that no worker uses any more."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable
from pathlib import Path

from fleet.errors import ErrorCode, FleetError
from fleet.runner.interface import FolderKind
from fleet.runner.remote.connection import HostConnection
from fleet.runner.remote.upkeep_calls import UpkeepCalls
from fleet.workers import host_deletions
from fleet.workers.core import Core

# A host that takes longer than this is left for the next cleanup.
_WAIT_SECONDS = 20


async def old_folders(connection: HostConnection, kind: FolderKind, seconds: float) -> list[Path]:
    """Return a host's folders of one kind that have not changed for this long, or none if it does not answer."""
    with contextlib.suppress(FleetError, TimeoutError):
        found = await asyncio.wait_for(connection.call(UpkeepCalls.old_folders, kind, seconds), _WAIT_SECONDS)
        return [Path(folder) for folder in found if folder.isprintable()]
    return []


async def delete_folder(
    connection: HostConnection, kind: FolderKind, folder: Path, is_unused: Callable[[Path], bool]
) -> None:
    """Delete one of the folders that `old_folders` has returned, unless it has come into use."""
    if not is_unused(folder):
        raise FleetError(ErrorCode.NOT_EMPTY, "it has come into use meanwhile")
    try:
        await asyncio.wait_for(connection.call(UpkeepCalls.delete_folder, kind, str(folder)), _WAIT_SECONDS)
    except TimeoutError:
        raise FleetError(ErrorCode.TIMEOUT, f"{connection.host.name} has not answered", "try again") from None


async def tidy_all(core: Core) -> None:
    """Have each reachable host finish its deletions, trim its logs and drop the code of earlier builds."""

    async def tidy(connection: HostConnection) -> None:
        with contextlib.suppress(FleetError, TimeoutError):
            async with asyncio.timeout(_WAIT_SECONDS):
                await host_deletions.delete_pending(core, connection)
                await connection.call(UpkeepCalls.tidy)

    await asyncio.gather(*map(tidy, core.hosts.connections()))


def skipped_hosts(core: Core) -> list[str]:
    """Return a warning for each host that a cleanup cannot reach."""
    unreachable = (name for name in core.hosts.all() if not core.hosts.is_reachable(name))
    return [f"{name} is unreachable, so its folders are left for a later cleanup" for name in unreachable]
