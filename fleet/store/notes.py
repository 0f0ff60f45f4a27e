"""Stores the notes of roles that have a memory."""

from __future__ import annotations

import sqlite3
import time

from fleet.model.memory import Note, Rights

# Each set of rights has this many notes of its own, so a restricted worker cannot push out the notes of others.
_KEPT = 1000


class Notes:
    """Reads and writes the table of notes. The column `shelf` holds the role and the repository, on two lines."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database

    def keep(self, role: str, repository: str, *, key: str, content: str, author: str, rights: Rights | None) -> Note:
        """Store a note, in place of one that has the same key and was written with the same rights."""
        shelf = f"{role}\n{repository}"
        stored_rights = rights.model_dump_json() if rights else ""
        number = self._db.execute(
            "INSERT OR REPLACE INTO role_notes VALUES (NULL, ?, ?, ?, ?, ?, ?)",
            [shelf, key, content, author, time.time(), stored_rights],
        ).lastrowid
        oldest = "SELECT seq FROM role_notes WHERE shelf = ? AND rights = ? ORDER BY seq DESC LIMIT -1 OFFSET ?"
        self._db.execute(f"DELETE FROM role_notes WHERE seq IN ({oldest})", [shelf, stored_rights, _KEPT])
        return self._notes("seq = ?", number)[0]

    def of_role(self, role: str, repository: str) -> list[Note]:
        """Return the notes of one role in one repository, or its global notes for "", newest first."""
        return self._notes("shelf = ?", f"{role}\n{repository}")

    def seen_from(self, repository: str) -> list[Note]:
        """Return the notes of every role in a repository, and all global notes, newest first."""
        return self._notes("substr(shelf, instr(shelf, char(10)) + 1) IN ('', ?)", repository)

    def approve(self, note: Note) -> Note:
        """Let a note reach every worker of its role. It replaces any approved note that has the same key."""
        query = "UPDATE OR REPLACE role_notes SET rights = '', author = coalesce(author, 'unknown') WHERE seq = ?"
        self._db.execute(query, [note.number])
        return note._replace(rights=None, author=note.author or "unknown")

    def delete(self, note: Note) -> None:
        """Delete a note."""
        self._db.execute("DELETE FROM role_notes WHERE seq = ?", [note.number])

    def _notes(self, where: str, *values: object) -> list[Note]:
        notes = []
        rows = self._db.execute(f"SELECT * FROM role_notes WHERE {where} ORDER BY seq DESC", values)
        for number, shelf, key, content, author, written_at, rights in rows:
            role, _, repository = shelf.partition("\n")
            author_rights = Rights.model_validate_json(rights) if rights else None
            notes.append(Note(number, role, repository, key, content, author, written_at, author_rights))
        return notes
