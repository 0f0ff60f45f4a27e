"""Keeps track of what each workspace holds, and deletes one only when all of that is known to exist elsewhere."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import sqlite3
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

from fleet.errors import ErrorCode, FleetError
from fleet.launch import role_setup
from fleet.model.worker import Worker
from fleet.model.workspace import Workspace
from fleet.paths import user_home
from fleet.sandbox.grants import project_at
from fleet.workers.changes import JOURNAL, WORKSPACES
from fleet.workers.core import Core
from fleet.workspaces import restore, sandboxed
from fleet.workspaces.git import Git
from fleet.workspaces.restore import is_made

# The event loop keeps only weak references to its tasks.
_releases: set[asyncio.Task[None]] = set()


async def watch_forever(core: Core) -> NoReturn:
    """Look at a workspace after each of its writers' turns, so that `list` needs no sandbox."""
    while True:
        try:
            row = await core.records.changes.until([WORKSPACES], core.records.store.changed_workspace)
            with contextlib.suppress(FleetError):  # It is in the record.
                await sandboxed.snapshot(core, row.id, core.config_cache.env)
        except sqlite3.Error:
            await asyncio.sleep(2)


async def unlanded_work(core: Core, row: Workspace, env: Mapping[str, str]) -> list[str]:
    """Return what deleting the workspace would lose now. A person may have worked there since the last look."""
    if not may_hold_work(core, row):
        return []
    try:
        return (await sandboxed.snapshot(core, row.id, env)).row.unlanded_work
    except FleetError as error:
        if core.records.store.workspaces.get(row.id) is None:
            return []
        return [f"whatever is in it, which cannot be read ({error.message})"]


def may_hold_work(core: Core, row: Workspace) -> bool:
    """Say whether there is anything to lose. There is not if the folder has gone, or was never given to a worker."""
    if row.may_restore or is_made(core, row):
        return True
    return Path(row.checkout.root).exists() and bool(row.changes or row.work)


def users(core: Core, row: Workspace) -> list[str]:
    """Return the ids of the live workers and the open jobs that are using the workspace."""
    store = core.records.store
    workers = (w for w in store.live_workers() if w.launch.checkout and w.launch.checkout.id == row.id)
    jobs = (job.id for job in store.jobs.open() if job.params.get("workspace") == row.id)
    return [*(worker.id for worker in workers if not worker.launch.is_utility), *jobs]


async def check_holds_nothing(core: Core, row: Workspace, env: Mapping[str, str]) -> None:
    """Refuse, with what would be lost, unless the user's repository has all that the workspace holds."""
    lost, owner = await unlanded_work(core, row, env), row.checkout.owner
    now = core.records.store.workspaces.get(row.id)
    if lost or (now and now.changes != now.seen and is_made(core, now)):
        message = f"the workspace of {owner} holds work that would be lost: {', '.join(lost) or 'a new change'}"
        keep = f"keep it with `agent_fleet land {owner}`"
        if now and (now.problem or (now.work and now.work.aside)):
            keep = f"a landing takes only its files and its current branch, so see `agent_fleet shell {owner}` first"
        raise FleetError(
            ErrorCode.UNLANDED_WORK, message, f"{keep}, or lose it with `agent_fleet forget {owner} --discard`"
        )


async def delete_owned_workspace(core: Core, worker: Worker, env: Mapping[str, str], *, discard: bool) -> list[str]:
    """Delete the private workspace that a worker owns, if it has one, and return any warnings."""
    if worker.owns_checkout and (row := core.records.store.workspace_of(worker)):
        return await dispose(core, row, env, discard=discard)
    return []


async def dispose(core: Core, row: Workspace, env: Mapping[str, str], *, discard: bool) -> list[str]:
    """Delete a workspace, and return any warnings. Refuse if it is in use or, without `discard`, if it holds work."""
    if not discard and not users(core, row):
        await check_holds_nothing(core, row, env)
    if using := users(core, row):
        job = core.records.store.jobs.get(using[0])
        command = f"pipeline cancel {job.id}" if job else f"stop {using[0]}"
        message = f"the workspace of {row.group_key} is in use by {', '.join(using)}"
        raise FleetError(ErrorCode.BUSY, message, f"first: agent_fleet {command}")
    with core.records.workspaces.deleting(row.id):
        async with restore.lock(row.id):
            return await delete(core, row, env)


async def delete(core: Core, row: Workspace, env: Mapping[str, str]) -> list[str]:
    """Delete a workspace unconditionally. The record goes last, so that a cleanup finishes what a kill cuts short."""
    checkout = row.checkout
    warnings = await _tear_down(core, row, env)
    core.runner.quarantine(core.paths.workspaces / row.id)
    for store in dict.fromkeys([Path(checkout.repository), *(Path(path).parent for path in checkout.borrowed)]):
        if store.is_relative_to(checkout.repository) and store.is_dir():
            try:
                await asyncio.to_thread(Git(store, env).unpin, row.id)
            except FleetError as error:
                warnings.append(f"the refs under refs/agent-fleet/pins/{row.id} are left: {error.message}")
    core.records.store.workspaces.delete(row.id)
    await core.runner.empty_quarantine()
    return warnings


def is_due_for_release(core: Core, row: Workspace) -> bool:
    """Say whether a workspace's work was landed, or its job is done, and nothing has happened there since."""
    store = core.records.store
    owner = store.worker(row.checkout.owner)
    if owner is None or owner.ended_at is None or row.unlanded_work or not is_made(core, row):
        return False
    job = store.jobs.get(owner.launch.job or "")
    # The workspace of a job that is done may have nothing to land, because no change was needed.
    is_job_done = job is not None and job.kind != "landing" and job.state == "done"
    return (is_job_done or bool(row.landed_trees)) and not users(core, row)


async def release(core: Core, workspace_id: str, env: Mapping[str, str]) -> list[str]:
    """Delete the folder of a workspace whose work has landed, and keep what is needed to make it again."""
    table = core.records.store.workspaces
    async with restore.lock(workspace_id):
        if (row := table.get(workspace_id)) is None or not is_made(core, row):
            return []
        row = (await sandboxed.snapshot_under_lock(core, row.id, env, fetch=True)).row
        if row.changes != row.seen or not is_due_for_release(core, row):
            held = ", ".join(row.unlanded_work or users(core, row)) or "a new change"
            return [f"the workspace of {row.group_key} stays after all, because of {held}"]
        with core.records.workspaces.deleting(row.id):
            warnings = await _tear_down(core, row, env)
            table.update(row.id, may_restore=True)
            core.runner.quarantine(core.paths.workspaces / row.id)
    await core.runner.empty_quarantine()
    return warnings


def release_after(core: Core, job_id: str, workspace_id: str, env: Mapping[str, str]) -> None:
    """Release a job's workspace once the job is done. If the daemon dies first, the next cleanup does it."""
    records, store = core.records, core.records.store

    def is_over() -> bool | None:
        job, row = store.jobs.get(job_id), store.workspaces.get(workspace_id)
        has_stopping_worker = any(worker.launch.job == job_id for worker in records.workers.awake())
        return True if not (job and row) or (job.state != "active" and not has_stopping_worker) else None

    async def wait_and_release() -> None:
        try:
            await records.changes.until([job_id, JOURNAL], is_over)
            if (row := store.workspaces.get(workspace_id)) and is_due_for_release(core, row):
                for warning in await release(core, workspace_id, env):
                    records.history.log_job_event(store.jobs[job_id], "warning", warning, notable=True)
        except (FleetError, OSError, sqlite3.Error) as error:
            print(f"the next cleanup will try again to delete a workspace: {error}", file=sys.stderr, flush=True)

    # A context of its own, so that it does not count as a part of the job, which has ended by then.
    task = asyncio.get_running_loop().create_task(wait_and_release(), context=contextvars.Context())
    _releases.add(task)
    task.add_done_callback(_releases.discard)


async def _tear_down(core: Core, row: Workspace, env: Mapping[str, str]) -> list[str]:
    """Run the project's `teardown` in a workspace whose `setup` has run, and return a warning if it fails."""
    checkout = row.checkout
    teardown = project_at(Path(checkout.source), core.config_cache.config.projects, user_home(env)).teardown
    if not (teardown and is_made(core, row) and (Path(checkout.root) / role_setup.SET_UP_BEGUN).exists()):
        return []
    try:
        async with sandboxed.sandbox(core, checkout.root, row, env) as box:
            done = await sandboxed.check(box, role_setup.script(teardown), role_setup.SET_UP_SECONDS)
        problem = f"exit status {done.exit_code}\n{done.output}".strip() if done.exit_code else ""
    except FleetError as error:
        problem = error.message
    return [f"the teardown of {checkout.owner} failed: {problem}"] if problem else []
