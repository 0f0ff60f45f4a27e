"""Stores one ordered log of everything that happens in the fleet."""

from __future__ import annotations

import sqlite3
import time
from typing import NamedTuple

KEPT = 100_000
_TEXT_CHARS = 300


class Event(NamedTuple):
    """Holds one entry of the event log."""

    seq: int
    at: float
    worker: str
    manager: str
    kind: str
    text: str
    # Whether the user's `notifyCommand` is run for the event.
    notable: bool


class Journal:
    """Reads and writes the event log."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database

    def add(self, worker: str, manager: str, kind: str, text: str, notable: bool) -> None:
        """Log an event, and now and then delete the oldest ones."""
        row = [time.time(), worker, manager, kind, text[:_TEXT_CHARS], notable]
        seq = self._db.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?)", row).lastrowid or 0
        if seq % 1000 == 0:
            self._db.execute("DELETE FROM events WHERE seq <= ?", [seq - KEPT])

    def after(self, seq: int, limit: int) -> list[Event]:
        """Return the events that follow the one with this number, oldest first."""
        return list(
            map(Event._make, self._db.execute("SELECT * FROM events WHERE seq > ? ORDER BY seq LIMIT ?", [seq, limit]))
        )

    def last(self) -> int:
        """Return the number of the latest event, or 0."""
        return int(self._db.execute("SELECT coalesce(max(seq), 0) FROM events").fetchone()[0])

    def last_before(self, moment: float) -> int:
        """Return the number of the latest event before a time, or 0."""
        row = self._db.execute("SELECT seq FROM events WHERE at < ? ORDER BY seq DESC LIMIT 1", [moment]).fetchone()
        return int(row[0]) if row else 0

    def was_forgotten(self, worker: str, since: float) -> bool:
        """Return whether a worker's record has been deleted since a time."""
        query = "SELECT 1 FROM events WHERE seq > ? AND kind = 'forgotten' AND worker = ? COLLATE NOCASE"
        return self._db.execute(query, [self.last_before(since), worker]).fetchone() is not None
