"""Stores the notes of roles that have a memory."""

from __future__ import annotations

import sqlite3

_KEPT, _FOUND = 1000, 20


class Notes:
    """Reads and writes the table of notes."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database

    def keep(self, group_key: str, key: str, content: str) -> None:
        """Store a note under a key, and delete the group's oldest notes if it has too many."""
        self._db.execute("INSERT OR REPLACE INTO notes VALUES (NULL, ?, ?, ?)", [group_key, key, content])
        oldest = "SELECT seq FROM notes WHERE shelf = ? ORDER BY seq DESC LIMIT -1 OFFSET ?"
        self._db.execute(f"DELETE FROM notes WHERE seq IN ({oldest})", [group_key, _KEPT])

    def find(self, group_key: str, words: list[str]) -> list[tuple[str, str]]:
        """Return the notes that have any of the words. Those with the most come first, and then the newest."""
        notes = self._db.execute(
            "SELECT key, content FROM notes WHERE shelf = ? ORDER BY seq DESC", [group_key]
        ).fetchall()
        scores = {note: sum(word in " ".join(note).lower() for word in words) for note in notes}
        return sorted((note for note in notes if scores[note] or not words), key=lambda note: -scores[note])[:_FOUND]
