"""Mailboxes. A manager reads its own; a worker's is handed to it as a message, when it is idle."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable

from fleet.model.inbox import InboxItem


class Mail:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database

    def add(self, item: InboxItem) -> bool:
        return bool(self._db.execute("INSERT OR IGNORE INTO letters VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", item).rowcount)

    def item(self, letter_id: str) -> InboxItem | None:
        return next(iter(self._letters("id = ?", letter_id)), None)

    def is_question(self, letter_id: str) -> bool:
        """Return whether this letter is a worker's question to its manager or to a person."""
        return (item := self.item(letter_id)) is not None and item.kind in ("question", "choice")

    def answer_to(self, asked: str) -> InboxItem | None:
        return next(iter(self._letters("about = ? ORDER BY seq LIMIT 1", asked)), None)

    def unread(self, mailbox: str, limit: int = -1) -> list[InboxItem]:
        return self._letters("mailbox = ? AND read_by IS NULL ORDER BY seq LIMIT ?", mailbox, limit)

    def count_unread(self, mailbox: str) -> int:
        [[count]] = self._db.execute("SELECT count(*) FROM letters WHERE mailbox = ? AND read_by IS NULL", [mailbox])
        return int(count)

    def count_unread_from(self, sender: str, mailbox: str) -> int:
        where = "sender = ? AND mailbox = ? AND read_by IS NULL"
        return int(self._db.execute(f"SELECT count(*) FROM letters WHERE {where}", [sender, mailbox]).fetchone()[0])

    def senders_of_unread(self) -> set[str]:
        return {name for [name] in self._db.execute("SELECT DISTINCT sender FROM letters WHERE read_by IS NULL")}

    def workers_with_unread(self) -> set[str]:
        """Their mailboxes. This is asked at every step, so it doesn't pass over the managers' letters."""
        where = "read_by IS NULL AND mailbox >= '[' AND mailbox < '\\'"
        return {name for [name] in self._db.execute(f"SELECT DISTINCT mailbox FROM letters WHERE {where}")}

    def taken_by(self, request_id: str) -> list[InboxItem]:
        return self._letters("read_by = ? ORDER BY seq", request_id)

    def newest(self, mailbox: str, limit: int) -> list[InboxItem]:
        return self._letters("mailbox = ? ORDER BY seq DESC LIMIT ?", mailbox, limit)[::-1]

    def mark_read(self, mailbox: str, letter_ids: Iterable[str], request_id: str) -> None:
        rows = [(request_id, letter_id, mailbox) for letter_id in letter_ids]
        self._db.executemany("UPDATE letters SET read_by = ? WHERE id = ? AND mailbox = ? AND read_by IS NULL", rows)

    def forward(self, sender: str, old: str, new: str, *, only_unread: bool = False) -> None:
        where = "mailbox = ? AND sender = ?" + " AND read_by IS NULL" * only_unread
        self._db.execute(f"UPDATE letters SET mailbox = ? WHERE {where}", [new, old, sender])

    def note_process(self, manager: str, process: tuple[int, int]) -> None:
        if self.process_of(manager) != process:
            self._db.execute("INSERT OR REPLACE INTO managers VALUES (?, ?, ?)", [manager, *process])

    def process_of(self, manager: str) -> tuple[int, int] | None:
        """The PID and start time of the harness that last called under this name."""
        row = self._db.execute("SELECT pid, start_ticks FROM managers WHERE name = ?", [manager]).fetchone()
        return (row[0], row[1]) if row else None

    def _letters(self, where: str, *values: object) -> list[InboxItem]:
        return list(map(InboxItem._make, self._db.execute(f"SELECT * FROM letters WHERE {where}", values)))
