"""Keeps the snapshot program's cache beside a workspace, where no worker can reach it, between two snapshots."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator

from fleet.shim.snapshot.cache import CACHE_FOLDER
from fleet.workers.core import Core
from fleet.workers.utility_sandbox import UtilitySandbox


@contextlib.asynccontextmanager
async def lent_to(core: Core, utility: UtilitySandbox, workspace_id: str) -> AsyncIterator[None]:
    """Move a workspace's cache into a sandbox's artifact folder. Afterwards, end the sandbox and move the cache back.

    The caller holds the workspace's lock.
    """
    kept = core.paths.workspaces / workspace_id / CACHE_FOLDER
    lent = utility.artifact_folder / CACHE_FOLDER
    await utility.run("true")  # The sandbox's folders exist once it has started.
    # The first snapshot has no cache. A cache that is lost only makes the next snapshot hash every file again.
    await utility.move(kept, lent)
    try:
        yield
    finally:
        await utility.end()
        await utility.move(lent, kept)
