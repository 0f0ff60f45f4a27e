"""Brings the database and the files beside it back into agreement when the daemon starts."""

from __future__ import annotations

import time
from collections.abc import Collection

from fleet.credentials import drafts, environment
from fleet.launch import checkouts
from fleet.model.states import ENDED, State
from fleet.model.workspace import Workspace
from fleet.paths import FleetPaths, delete_tree
from fleet.reconcile import reasons
from fleet.workers import lifecycle, record_backup
from fleet.workers.core import Core
from fleet.workers.records import Records


async def recover(core: Core) -> None:
    """Rebuild the records that the database has lost, and delete what ended runs have left. Nothing is served yet."""
    records, paths = core.records, core.paths
    drafts.delete_drafts(paths)
    runs_by_spawn = records.store.live_runs()
    runs_by_spawn |= _restore_workers(records, paths, runs_by_spawn)
    _stop_revoked_workers(records, paths, runs_by_spawn)
    _restore_workspaces(records, paths)
    await core.runner.delete_runs_except(set(runs_by_spawn.values()))


def _restore_workers(records: Records, paths: FleetPaths, live_spawns: Collection[str]) -> dict[str, str]:
    """Restore each live worker that has a backup but no record, and return their runs by spawn."""
    restored = {}
    for folder in paths.spawn_folder("").glob("*"):
        if folder.name in live_spawns:
            continue
        backup = record_backup.saved_record(folder)
        if backup is None or backup.state in ENDED or records.store.worker(backup.id):
            delete_tree(folder)
        else:
            lifecycle.restore(records, backup)
            restored[backup.spawn_id] = backup.run_id
    return restored


def _stop_revoked_workers(records: Records, paths: FleetPaths, live_spawns: Collection[str]) -> None:
    for spawn_id in live_spawns:
        worker = records.store.worker_of_spawn(spawn_id) if environment.is_revoked(paths, spawn_id) else None
        if worker:
            records.workers.begin_stop(worker, State.STOPPED, reasons.REVOKED)


def _restore_workspaces(records: Records, paths: FleetPaths) -> None:
    """Give each private workspace that has no record a new one, which counts as changed and has no network."""
    for folder in paths.workspaces.glob("*"):
        checkout = None if records.store.workspaces.get(folder.name) else checkouts.read(paths, folder.name)
        if checkout is None:
            continue
        workspace = Workspace(
            id=checkout.id,
            checkout=checkout,
            made_at=time.time(),
            host=checkouts.saved_host(paths, checkout.id),
            changes=1,
            permission_profile="builder-restricted",
            network="none",
            bases=[checkout.base],
        )
        records.store.workspaces.save(workspace)
