"""Lets a service report on a workspace without storing the snapshot that it took."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic

from fleet.errors import FleetError
from fleet.model.workspace import Workspace
from fleet.services.reading import Shown
from fleet.workers.records import Records
from fleet.workspaces import restore


@dataclass(frozen=True)
class WorkspaceReading(Generic[Shown]):
    """Holds a command's result or its failure, and what the command found in the workspace."""

    outcome: Shown | FleetError
    # An unsaved copy of the workspace's record, with the new snapshot. It is None for the user's own checkout.
    found: Workspace | None

    def result(self) -> Shown:
        """Return the command's result, or raise its failure."""
        if isinstance(self.outcome, FleetError):
            raise self.outcome
        return self.outcome

    def save(self, records: Records) -> None:
        """Store the snapshot in the workspace's record, unless a newer snapshot is stored, due or being taken."""
        found = self.found
        current = records.store.workspaces.get(found.id) if found else None
        if found is None or current is None or restore.lock(found.id).locked():
            return
        if current.changes == found.changes and not current.has_stale_snapshot and current != found:
            fields = {"problem"} if found.problem else {"problem", "work", "is_undone"}
            records.workspaces.save_snapshot(current, **{name: getattr(found, name) for name in fields})
