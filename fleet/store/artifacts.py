"""Stores the shared files, links and notes, with their contents."""

from __future__ import annotations

import sqlite3

from fleet.model.team import Artifact, Task
from fleet.store.tables import Table


class Artifacts(Table[Artifact]):
    """Reads and writes the table of artifacts, and the table of their contents."""

    def __init__(self, database: sqlite3.Connection) -> None:
        super().__init__(database, "artifacts", Artifact)

    def tied_to(self, task: Task) -> list[Artifact]:
        """Return the artifacts that are tied to a task and have not been deleted, oldest first."""
        return self._rows("shelf = ? AND open = 1 AND json_extract(record, '$.task') = ?", task.repository, task.id)

    def content(self, artifact_id: str) -> bytes:
        """Return an artifact's content."""
        row = self._db.execute("SELECT content FROM contents WHERE artifact = ?", [artifact_id]).fetchone()
        return bytes(row[0]) if row else b""

    def set_content(self, artifact_id: str, content: bytes) -> None:
        """Replace an artifact's content."""
        self._db.execute("INSERT OR REPLACE INTO contents VALUES (?, ?)", [artifact_id, content])

    def totals(self, repository: str) -> tuple[int, int]:
        """Return how many artifacts a repository has, and their size in bytes."""
        query = "SELECT count(*), total(json_extract(record, '$.size')) FROM artifacts WHERE shelf = ? AND open = 1"
        [[count, size]] = self._db.execute(query, [repository])
        return count, int(size)
