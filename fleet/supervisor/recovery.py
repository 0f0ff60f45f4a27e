"""At the daemon's start: squaring the database with what spawns keep beside it."""

from __future__ import annotations

import time

from fleet.credentials import environment
from fleet.errors import ErrorCode
from fleet.launch import checkouts
from fleet.model.reason import Reason
from fleet.model.states import ENDED, READY, State
from fleet.model.workspace import Workspace
from fleet.paths import FleetPaths, delete_tree
from fleet.runner import record_backup, run_spec
from fleet.workers.records import Records

REVOKED = Reason(code=ErrorCode.STOPPED, message="it was stopped while the records could not be written")


def recover(records: Records, paths: FleetPaths) -> None:
    live = records.store.live_runs()
    for folder in paths.spawn_folder("").glob("*"):
        if folder.name in live:
            continue
        spare = record_backup.saved_record(folder)
        if spare is None or spare.state in ENDED or records.store.worker(spare.id):
            delete_tree(folder)
            continue
        # The database has been lost. The shim's events take it from here.
        spare.state, spare.question = State.IDLE if spare.state in READY else spare.state, None
        with records.workers.changing(spare):
            records.history.warn(
                spare, "its record was rebuilt after the database was lost, without its messages or its log"
            )
        live[spare.spawn_id] = spare.run_id
    for spawn_id in live:
        if environment.is_revoked(paths, spawn_id) and (worker := records.store.worker_of_spawn(spawn_id)):
            records.workers.begin_stop(worker, State.STOPPED, REVOKED)
    for folder in paths.workspaces.glob("*"):
        if not records.store.workspaces.get(folder.name) and (checkout := checkouts.read(paths, folder.name)):
            facts = {"permission_profile": "builder-restricted", "network": "none", "bases": [checkout.base]}
            row = {"id": checkout.id, "checkout": checkout, "made_at": time.time(), "changes": 1, **facts}
            records.store.workspaces.save(Workspace.model_validate(row))
    runs = set(live.values())
    for folder in paths.run_folder("").glob("*"):
        if folder.name not in runs:
            run_spec.delete_run_folder(folder)
