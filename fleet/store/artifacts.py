"""The table of shared files, links and notes, with their contents."""

from __future__ import annotations

import sqlite3

from fleet.model.team import Artifact
from fleet.store.tables import Table


class Artifacts(Table[Artifact]):
    def __init__(self, database: sqlite3.Connection) -> None:
        super().__init__(database, "artifacts", Artifact)

    def content(self, artifact_id: str) -> bytes:
        row = self._db.execute("SELECT content FROM contents WHERE artifact = ?", [artifact_id]).fetchone()
        return bytes(row[0]) if row else b""

    def set_content(self, artifact_id: str, content: bytes) -> None:
        self._db.execute("INSERT OR REPLACE INTO contents VALUES (?, ?)", [artifact_id, content])

    def totals(self, repository: str) -> tuple[int, int]:
        """How many a repository has, and their bytes."""
        query = "SELECT count(*), total(json_extract(record, '$.size')) FROM artifacts WHERE shelf = ? AND open = 1"
        [[count, size]] = self._db.execute(query, [repository])
        return count, int(size)
