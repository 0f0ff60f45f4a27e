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

from fleet.errors import FleetError
from fleet.paths import user_home
from fleet.sandbox.grants import project_at
from fleet.store.records import Worker
from fleet.store.workspaces import Workspace
from fleet.workers import casting, disposal
from fleet.workers.ledger import JOURNAL, WORKSPACES
from fleet.workers.supervisor import Supervisor
from fleet.workspaces import inside, restoring
from fleet.workspaces.git import Git
from fleet.workspaces.restoring import is_made

# The event loop keeps only weak references to its tasks.
_releases: set[asyncio.Task[None]] = set()


async def watch_for_ever(fleet: Supervisor) -> NoReturn:
    """Look at a workspace after each of its writers' turns, so that `list` needs no sandbox."""
    while True:
        try:
            row = await fleet.ledger.until([WORKSPACES], fleet.ledger.store.changed_workspace)
            with contextlib.suppress(FleetError):  # It is in the record.
                await inside.look(fleet, row.id, fleet.policy.env)
        except sqlite3.Error:
            await asyncio.sleep(2)


async def at_stake(fleet: Supervisor, row: Workspace, env: Mapping[str, str]) -> list[str]:
    """Return what deleting the workspace would lose now. A person may have worked there since the last look."""
    if not may_hold_work(fleet, row):
        return []
    try:
        return (await inside.look(fleet, row.id, env)).row.at_stake
    except FleetError as error:
        if fleet.ledger.store.workspaces.get(row.id) is None:
            return []
        return [f"whatever is in it, which cannot be read ({error.message})"]


def may_hold_work(fleet: Supervisor, row: Workspace) -> bool:
    """Say whether there is anything to lose. There is not if the folder has gone, or was never given to a worker."""
    if row.may_restore or is_made(fleet, row):
        return True
    return Path(row.checkout.root).exists() and bool(row.changes or row.work)


def users(fleet: Supervisor, row: Workspace) -> list[str]:
    """Return the ids of the live workers and the open jobs that are using the workspace."""
    store = fleet.ledger.store
    workers = (w for w in store.live_workers() if w.launch.checkout and w.launch.checkout.id == row.id)
    jobs = (job.id for job in store.jobs.open() if job.given.get("workspace") == row.id)
    return [*(worker.id for worker in workers if not worker.launch.is_trial), *jobs]


async def check_holds_nothing(fleet: Supervisor, row: Workspace, env: Mapping[str, str]) -> None:
    """Refuse, with what would be lost, unless the user's repository has all that the workspace holds."""
    lost, owner = await at_stake(fleet, row, env), row.checkout.owner
    now = fleet.ledger.store.workspaces.get(row.id)
    if lost or (now and now.changes != now.seen and is_made(fleet, now)):
        message = f"the workspace of {owner} holds work that would be lost: {', '.join(lost) or 'a new change'}"
        keep = f"keep it with `agent_fleet land {owner}`"
        if now and (now.problem or (now.work and now.work.aside)):
            keep = f"a landing takes only its files and its current branch, so see `agent_fleet shell {owner}` first"
        raise FleetError("unlanded_work", message, f"{keep}, or lose it with `agent_fleet forget {owner} --discard`")


async def dispose_of(fleet: Supervisor, worker: Worker, env: Mapping[str, str], *, discard: bool) -> list[str]:
    """Delete the private workspace that a worker owns, if it has one, and return any warnings."""
    if worker.owns_checkout and (row := fleet.ledger.store.workspace_of(worker)):
        return await dispose(fleet, row, env, discard=discard)
    return []


async def dispose(fleet: Supervisor, row: Workspace, env: Mapping[str, str], *, discard: bool) -> list[str]:
    """Delete a workspace, and return any warnings. Refuse if it is in use or, without `discard`, if it holds work."""
    if not discard and not users(fleet, row):
        await check_holds_nothing(fleet, row, env)
    if using := users(fleet, row):
        job = fleet.ledger.store.jobs.get(using[0])
        command = f"pipeline cancel {job.id}" if job else f"stop {using[0]}"
        message = f"the workspace of {row.shelf} is in use by {', '.join(using)}"
        raise FleetError("busy", message, f"first: agent_fleet {command}")
    with fleet.ledger.closing(row.id):
        async with restoring.lock(row.id):
            return await delete(fleet, row, env)


async def delete(fleet: Supervisor, row: Workspace, env: Mapping[str, str]) -> list[str]:
    """Delete a workspace unconditionally. The record goes last, so that a cleanup finishes what a kill cuts short."""
    checkout = row.checkout
    warnings = await _tear_down(fleet, row, env)
    disposal.quarantine(fleet.home, fleet.home.workspaces / row.id)
    for store in dict.fromkeys([Path(checkout.repository), *(Path(path).parent for path in checkout.borrowed)]):
        if store.is_relative_to(checkout.repository) and store.is_dir():
            try:
                await asyncio.to_thread(Git(store, env).unpin, row.id)
            except FleetError as error:
                warnings.append(f"the refs under refs/agent-fleet/pins/{row.id} are left: {error.message}")
    fleet.ledger.store.workspaces.delete(row.id)
    await disposal.empty_quarantine(fleet.home)
    return warnings


def is_due_for_release(fleet: Supervisor, row: Workspace) -> bool:
    """Say whether a workspace's work was landed, or its job is done, and nothing has happened there since."""
    store = fleet.ledger.store
    owner = store.worker(row.checkout.owner)
    if owner is None or owner.ended_at is None or row.at_stake or not is_made(fleet, row):
        return False
    job = store.jobs.get(owner.launch.job or "")
    # The workspace of a job that is done may have nothing to land, because no change was needed.
    is_job_done = job is not None and job.kind != "landing" and job.state == "done"
    return (is_job_done or bool(row.landed_trees)) and not users(fleet, row)


async def release(fleet: Supervisor, workspace_id: str, env: Mapping[str, str]) -> list[str]:
    """Delete the folder of a workspace whose work has landed, and keep what is needed to make it again."""
    table = fleet.ledger.store.workspaces
    async with restoring.lock(workspace_id):
        if (row := table.get(workspace_id)) is None or not is_made(fleet, row):
            return []
        row = (await inside.look_under_lock(fleet, row.id, env, fetch=True)).row
        if row.changes != row.seen or not is_due_for_release(fleet, row):
            held = ", ".join(row.at_stake or users(fleet, row)) or "a new change"
            return [f"the workspace of {row.shelf} stays after all, because of {held}"]
        with fleet.ledger.closing(row.id):
            warnings = await _tear_down(fleet, row, env)
            table.update(row.id, may_restore=True)
            disposal.quarantine(fleet.home, fleet.home.workspaces / row.id)
    await disposal.empty_quarantine(fleet.home)
    return warnings


def release_after(fleet: Supervisor, job_id: str, workspace_id: str, env: Mapping[str, str]) -> None:
    """Release a job's workspace once the job is done. If the daemon dies first, the next cleanup does it."""
    ledger, store = fleet.ledger, fleet.ledger.store

    def is_over() -> bool | None:
        job, row = store.jobs.get(job_id), store.workspaces.get(workspace_id)
        has_stopping_worker = any(worker.launch.job == job_id for worker in ledger.awake())
        return True if not (job and row) or (job.state != "active" and not has_stopping_worker) else None

    async def wait_and_release() -> None:
        try:
            await ledger.until([job_id, JOURNAL], is_over)
            if (row := store.workspaces.get(workspace_id)) and is_due_for_release(fleet, row):
                for warning in await release(fleet, workspace_id, env):
                    ledger.record_job(store.jobs[job_id], "warning", warning, notable=True)
        except (FleetError, OSError, sqlite3.Error) as error:
            print(f"the next cleanup will try again to delete a workspace: {error}", file=sys.stderr, flush=True)

    # A context of its own, so that it does not count as a part of the job, which has ended by then.
    task = asyncio.get_running_loop().create_task(wait_and_release(), context=contextvars.Context())
    _releases.add(task)
    task.add_done_callback(_releases.discard)


async def _tear_down(fleet: Supervisor, row: Workspace, env: Mapping[str, str]) -> list[str]:
    """Run the project's `teardown` in a workspace whose `setup` has run, and return a warning if it fails."""
    checkout = row.checkout
    teardown = project_at(Path(checkout.source), fleet.policy.config.projects, user_home(env)).teardown
    if not (teardown and is_made(fleet, row) and (Path(checkout.root) / casting.SET_UP_BEGUN).exists()):
        return []
    try:
        async with inside.sandbox(fleet, checkout.root, row, env) as box:
            done = await inside.check(box, casting.script(teardown), casting.SET_UP_SECONDS)
        problem = f"exit status {done.exit_code}\n{done.output}".strip() if done.exit_code else ""
    except FleetError as error:
        problem = error.message
    return [f"the teardown of {checkout.owner} failed: {problem}"] if problem else []
