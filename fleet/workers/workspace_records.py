"""Records when a private workspace may have changed, and what it held at its last snapshot."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from fleet.model.launch import Checkout
from fleet.model.workspace import Workspace
from fleet.store.database import Store
from fleet.workers.changes import WORKSPACES, ChangeNotifier


class WorkspaceRecords:
    """Changes the records of private workspaces."""

    def __init__(self, store: Store, changes: ChangeNotifier) -> None:
        self._store = store
        self._changes = changes
        self.being_deleted: set[str] = set()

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
