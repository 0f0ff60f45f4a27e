"""Deletes the folder of a workspace whose work has landed, and keeps the record from which it can be restored."""

from __future__ import annotations

import asyncio
import contextvars
import sqlite3
import sys
from collections.abc import Mapping

from fleet.errors import FleetError
from fleet.model.workspace import Workspace
from fleet.workers.changes import JOURNAL
from fleet.workers.core import Core
from fleet.workspaces import delete, restore, snapshots
from fleet.workspaces.lookup import occupants_of
from fleet.workspaces.remote import availability, filling

# The event loop keeps only weak references to its tasks.
_pending: set[asyncio.Task[None]] = set()


def is_due(core: Core, workspace: Workspace) -> bool:
    """Say whether a workspace can be released: its work has landed or its job is done, and nothing is using it."""
    store = core.records.store
    owner = store.worker(workspace.checkout.owner)
    if owner is None or owner.ended_at is None or workspace.unlanded_work or not restore.is_made(core, workspace):
        return False
    if availability.is_unreachable(core, workspace):
        return False
    job = store.jobs.get(owner.launch.job or "")
    # The workspace of a job that is done may have nothing to land, because no change was needed.
    is_job_done = job is not None and job.kind == "pipeline" and job.state == "done"
    return (is_job_done or bool(workspace.landed_trees)) and not occupants_of(store, workspace)


async def release(core: Core, workspace_id: str, env: Mapping[str, str]) -> list[str]:
    """Delete a workspace's folder if a new snapshot shows that it is still due, and return any warnings."""
    store = core.records.store
    async with restore.lock(workspace_id):
        workspace = store.workspaces.get(workspace_id)
        if workspace is None or not restore.is_made(core, workspace):
            return []
        workspace = (await snapshots.snapshot_under_lock(core, workspace_id, env, fetch=True)).workspace
        if workspace.has_stale_snapshot or not is_due(core, workspace):
            cause = ", ".join(workspace.unlanded_work or occupants_of(store, workspace)) or "a new change"
            return [f"the workspace of {workspace.checkout.owner} stays after all, because of {cause}"]
        with core.records.workspaces.deleting(workspace_id):
            warnings = [*delete.lost_copy_warnings(workspace), *await delete.tear_down(core, workspace, env)]
            store.workspaces.update(workspace_id, may_restore=True, host=None)
            core.runner.quarantine(core.paths.workspaces / workspace_id)
    if workspace.host:
        warnings += await filling.delete_copy(core, workspace.host, workspace_id)
    await core.runner.empty_quarantine()
    return warnings


def release_after(core: Core, job_id: str, workspace_id: str, env: Mapping[str, str]) -> None:
    """Release a job's workspace once the job is done. If the daemon dies first, the next cleanup does it."""
    records, store = core.records, core.records.store

    def has_job_ended() -> bool | None:
        job = store.jobs.get(job_id)
        if job is None or store.workspaces.get(workspace_id) is None:
            return True
        has_stopping_worker = any(worker.launch.job == job_id for worker in records.workers.awake())
        return True if job.state != "active" and not has_stopping_worker else None

    async def wait_and_release() -> None:
        try:
            await records.changes.until([job_id, JOURNAL], has_job_ended)
            workspace = store.workspaces.get(workspace_id)
            if workspace and is_due(core, workspace):
                for warning in await release(core, workspace_id, env):
                    records.history.log_job_event(store.jobs[job_id], "warning", warning, notable=True)
        except (FleetError, OSError, sqlite3.Error) as error:
            print(f"the next cleanup will try again to delete a workspace: {error}", file=sys.stderr, flush=True)

    # The task gets a context of its own, so that it does not count as a part of the job, which has ended by then.
    task = asyncio.get_running_loop().create_task(wait_and_release(), context=contextvars.Context())
    _pending.add(task)
    task.add_done_callback(_pending.discard)
