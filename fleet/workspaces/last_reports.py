"""Keeps the snapshot program's last report on each workspace, for as long as none of the workspace's files changes.

The machine that has the files watches them. The report itself stays at home, where it has been checked.
"""

from __future__ import annotations

import asyncio
import os
from typing import NamedTuple

from fleet.model.workspace import Work, Workspace
from fleet.shim.snapshot.report import SnapshotRequest
from fleet.workers.core import Core
from fleet.workspaces.change_detector import ChangeDetector
from fleet.workspaces.remote.host_calls import WorkspaceCalls

_MOST_REMOTE_REPORTS = 1000


class Report(NamedTuple):
    """Holds what the snapshot program was asked, and what it answered."""

    request: SnapshotRequest
    work: Work


_local = ChangeDetector[Report]()
# By workspace id, this has each report with the id of the watch that began before it. The oldest comes first.
_remote: dict[str, tuple[str, Report]] = {}


async def watch(core: Core, workspace: Workspace) -> str:
    """Begin watching a workspace's files for changes, and return an id to store with the next snapshot's report."""
    watch_id = os.urandom(8).hex()
    if workspace.host:
        await core.hosts.connection(workspace.host).call(WorkspaceCalls.watch, workspace.checkout, watch_id)
    else:
        await asyncio.to_thread(_local.watch, workspace.checkout.root)
    return watch_id


async def remember(workspace: Workspace, watch_id: str, report: Report) -> None:
    """Keep a report that was made after `watch` had returned."""
    if not workspace.checkout.is_remote:
        await asyncio.to_thread(_local.remember, workspace.checkout.root, report)
        return
    _remote.pop(workspace.id, None)
    _remote[workspace.id] = (watch_id, report)
    if len(_remote) > _MOST_REMOTE_REPORTS:
        del _remote[next(iter(_remote))]


async def recall(core: Core, workspace: Workspace) -> Report | None:
    """Return a workspace's last report, or None if any of its files may have changed since."""
    if not workspace.checkout.is_remote:
        return await asyncio.to_thread(_local.recall, workspace.checkout.root)
    if workspace.host is None or workspace.id not in _remote:
        return None
    watch_id, report = _remote[workspace.id]
    host = core.hosts.connection(workspace.host)
    return report if await host.call(WorkspaceCalls.is_unchanged, workspace.checkout, watch_id) else None
