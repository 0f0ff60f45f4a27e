"""At the daemon's start: squaring the database with what spawns keep beside it."""

from __future__ import annotations

from fleet.paths import Home, delete_tree
from fleet.store.records import Reason
from fleet.store.states import ENDED, READY, State
from fleet.store.workspaces import Workspace
from fleet.workers import checkouts, keepsakes
from fleet.workers.ledger import Ledger

REVOKED = Reason(code="stopped", message="it was stopped while the records could not be written")


def recover(ledger: Ledger, home: Home) -> None:
    live = ledger.store.live_runs()
    for folder in home.spawn_folder("").glob("*"):
        if folder.name in live:
            continue
        spare = keepsakes.saved_record(folder)
        if spare is None or spare.state in ENDED or ledger.store.worker(spare.id):
            delete_tree(folder)
            continue
        # The database has been lost. The shim's events take it from here.
        spare.state, spare.question = State.IDLE if spare.state in READY else spare.state, None
        with ledger.changing(spare):
            ledger.warn(spare, "its record was rebuilt after the database was lost, without its messages or its log")
        live[spare.spawn_id] = spare.run_id
    for spawn_id in live:
        if keepsakes.is_revoked(home, spawn_id) and (worker := ledger.store.worker_of_spawn(spawn_id)):
            ledger.begin_stop(worker, State.STOPPED, REVOKED)
    for folder in home.workspaces.glob("*"):
        if not ledger.store.workspaces.get(folder.name) and (checkout := checkouts.read(home, folder.name)):
            facts = {"permission_profile": "builder-restricted", "network": "none", "bases": [checkout.base]}
            row = {"id": checkout.id, "checkout": checkout, "made_at": ledger.now(), "changes": 1, **facts}
            ledger.store.workspaces.save(Workspace.model_validate(row))
    runs = set(live.values())
    for folder in home.run_folder("").glob("*"):
        if folder.name not in runs:
            keepsakes.delete_run_folder(folder)
