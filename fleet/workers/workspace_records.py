"""Records when a private workspace may have changed, and what it held at its last snapshot."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterator

from fleet.model.launch import Checkout
from fleet.model.worker import Worker
from fleet.model.workspace import Workspace
from fleet.store.database import Store
from fleet.workers.changes import WORKSPACES, ChangeNotifier

# A turn waits at most this long for the checkpoint of the previous turn.
_CHECKPOINT_SECONDS = 10
_ABOUT_CHARS = 100


class WorkspaceRecords:
    """Changes the records of private workspaces."""

    def __init__(self, store: Store, changes: ChangeNotifier) -> None:
        self._store = store
        self._changes = changes
        self.being_deleted: set[str] = set()
        self._being_changed: set[str] = set()
        self._checkpoint_due: dict[str, float] = {}

    def end_turn(self, checkout: Checkout | None, text: str) -> None:
        """Record that a writer has ended the turn that this text began, so that a checkpoint is made."""
        workspace = self._store.workspaces.get(checkout.id) if checkout else None
        if workspace:
            about = " ".join(text[: 4 * _ABOUT_CHARS].split())[:_ABOUT_CHARS]
            self._store.workspaces.update(workspace.id, turns=workspace.turns + 1, last_turn_about=about)
            self._checkpoint_due[workspace.id] = time.monotonic() + _CHECKPOINT_SECONDS
            self.mark_changed(checkout)

    def held_until(self, worker: Worker) -> float:
        """Return until when, on the monotonic clock, a worker's next turn must wait for its workspace."""
        checkout = worker.launch.checkout
        if checkout is None or worker.launch.is_utility:
            return 0
        return math.inf if checkout.id in self._being_changed else self._checkpoint_due.get(checkout.id, 0)

    @contextlib.contextmanager
    def holding_turns(self, workspace_id: str) -> Iterator[None]:
        """Keep any turn from beginning in a workspace during the block. The caller has the workspace's lock."""
        self._being_changed.add(workspace_id)
        try:
            yield
        finally:
            self._being_changed.discard(workspace_id)
            self._changes.needs_reconcile.set()

    def mark_changed(self, checkout: Checkout | None) -> None:
        """Record that a workspace may have changed, so that a new snapshot of it is taken."""
        workspace = self._store.workspaces.get(checkout.id) if checkout else None
        if workspace:
            self._store.workspaces.update(workspace.id, changes=workspace.changes + 1)
            self._changes.notify(WORKSPACES)

    def save_snapshot(self, before: Workspace, **found: object) -> Workspace:
        """Store a snapshot, unless a newer one is stored. `before` is the record as it was when the snapshot began."""
        current = self._store.workspaces[before.id]
        self._changes.notify(WORKSPACES)
        self._changes.notify(current.checkout.owner)
        if current.turns == before.turns and current.id in self._checkpoint_due:
            del self._checkpoint_due[current.id]
            self._changes.needs_reconcile.set()
        if current.seen > before.changes:
            return current
        return self._store.workspaces.update(current.id, seen=before.changes, **found)

    @contextlib.contextmanager
    def deleting(self, workspace_id: str) -> Iterator[None]:
        """Keep new workers out of a workspace while its teardown runs."""
        self.being_deleted.add(workspace_id)
        try:
            yield
        finally:
            self.being_deleted.discard(workspace_id)
