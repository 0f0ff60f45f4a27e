"""Knowing what each workspace holds, and deleting only one that holds nothing of its own."""

from __future__ import annotations

import asyncio
import contextlib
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
from fleet.workers import casting, checkouts, disposal
from fleet.workers.ledger import WORKSPACES
from fleet.workers.supervisor import Supervisor
from fleet.workspaces import inside
from fleet.workspaces.git import Git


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
    """As of now: its user may have worked there since the last look."""
    if not is_made(fleet, row):
        return []
    with contextlib.suppress(FleetError):
        await inside.look(fleet, row.id, env)
    return (fleet.ledger.store.workspaces.get(row.id) or row).at_stake


def is_made(fleet: Supervisor, row: Workspace) -> bool:
    return checkouts.facts_file(fleet.home, row.id).exists() and Path(row.checkout.root).is_dir()


def users(fleet: Supervisor, row: Workspace) -> list[str]:
    """The live workers and the jobs that are in it."""
    store = fleet.ledger.store
    workers = (w for w in store.live_workers() if w.launch.checkout and w.launch.checkout.id == row.id)
    jobs = (job.id for job in store.jobs.open() if job.given.get("workspace") == row.id)
    return [*(worker.id for worker in workers if not worker.launch.is_trial), *jobs]


async def check_holds_nothing(fleet: Supervisor, row: Workspace, env: Mapping[str, str]) -> None:
    lost, owner = await at_stake(fleet, row, env), row.checkout.owner
    now = fleet.ledger.store.workspaces.get(row.id)
    if lost or (now and now.changes != now.seen and is_made(fleet, now)):
        message = f"the workspace of {owner} holds work that would be lost: {', '.join(lost) or 'a new change'}"
        hint = f"keep it with `agent_fleet land {owner}`, or lose it with `agent_fleet forget {owner} --discard`"
        raise FleetError("unlanded_work", message, hint)


async def dispose_of(fleet: Supervisor, worker: Worker, env: Mapping[str, str], *, discard: bool) -> None:
    """Of the workspace that this worker owns, if it owns one."""
    if worker.owns_checkout and (row := fleet.ledger.store.workspace_of(worker)):
        await dispose(fleet, row, env, discard=discard)


async def dispose(fleet: Supervisor, row: Workspace, env: Mapping[str, str], *, discard: bool) -> None:
    if not discard and not users(fleet, row):
        await check_holds_nothing(fleet, row, env)
    if using := users(fleet, row):
        raise FleetError("busy", f"the workspace of {row.shelf} is in use by {', '.join(using)}", "stop that first")
    with fleet.ledger.closing(row.id):
        await delete(fleet, row, env)


async def delete(fleet: Supervisor, row: Workspace, env: Mapping[str, str]) -> None:
    """The row goes last, so that the next cleanup finishes what a kill cuts short."""
    checkout = row.checkout
    teardown = project_at(Path(checkout.source), fleet.policy.config.projects, user_home(env)).teardown
    if teardown and is_made(fleet, row) and (Path(checkout.root) / casting.SET_UP_BEGUN).exists():
        try:
            async with inside.sandbox(fleet, checkout.root, row, env) as box:
                done = await inside.check(box, casting.script(teardown), casting.SET_UP_SECONDS)
            problem = done.exit_code and done.output
        except FleetError as error:
            problem = error.message
        if problem:
            print(f"the teardown of {checkout.owner} failed: {problem}", file=sys.stderr, flush=True)
    disposal.quarantine(fleet.home, fleet.home.workspaces / row.id)
    for store in dict.fromkeys([Path(checkout.repository), *(Path(path).parent for path in checkout.borrowed)]):
        with contextlib.suppress(FleetError):  # The repository itself may be gone.
            if store.is_relative_to(checkout.repository):
                await asyncio.to_thread(Git(store, env).unpin, row.id)
    fleet.ledger.store.workspaces.delete(row.id)
    await disposal.empty_quarantine(fleet.home)
