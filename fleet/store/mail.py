"""Stores the inboxes of managers and workers. An idle worker is sent its unread items as a message."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable

from fleet.model.inbox import InboxItem


class Mail:
    """Reads and writes the table of inbox items, and the table of managers' processes."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database

    def add(self, item: InboxItem) -> bool:
        """Store an item, and return False if one with its id is already stored."""
        return bool(self._db.execute("INSERT OR IGNORE INTO letters VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", item).rowcount)

    def item(self, item_id: str) -> InboxItem | None:
        """Return the item with this id, if there is one."""
        return next(iter(self._items("id = ?", item_id)), None)

    def is_question(self, item_id: str) -> bool:
        """Return whether an item is a worker's question to its manager or to a person."""
        item = self.item(item_id)
        return item is not None and item.kind in ("question", "choice")

    def answer_to(self, asked: str) -> InboxItem | None:
        """Return the first item that answers a message or a question, if there is one."""
        return next(iter(self._items("about = ? ORDER BY seq LIMIT 1", asked)), None)

    def last_other_choice(self, choice: InboxItem) -> InboxItem | None:
        """Return the latest question with choices that has the sender and inbox of `choice`, but another text."""
        where = "mailbox = ? AND sender = ? AND kind = 'choice' AND text != ? ORDER BY seq DESC LIMIT 1"
        return next(iter(self._items(where, choice.mailbox, choice.sender, choice.text)), None)

    def unread(self, mailbox: str, limit: int = -1) -> list[InboxItem]:
        """Return an inbox's unread items, oldest first."""
        return self._items("mailbox = ? AND read_by IS NULL ORDER BY seq LIMIT ?", mailbox, limit)

    def count_unread(self, mailbox: str) -> int:
        """Return how many unread items an inbox has."""
        [[count]] = self._db.execute("SELECT count(*) FROM letters WHERE mailbox = ? AND read_by IS NULL", [mailbox])
        return int(count)

    def count_unread_from(self, sender: str, mailbox: str) -> int:
        """Return how many unread items an inbox has from one sender."""
        where = "sender = ? AND mailbox = ? AND read_by IS NULL"
        return int(self._db.execute(f"SELECT count(*) FROM letters WHERE {where}", [sender, mailbox]).fetchone()[0])

    def senders_of_unread(self) -> set[str]:
        """Return every sender that has an unread item in any inbox."""
        return {name for [name] in self._db.execute("SELECT DISTINCT sender FROM letters WHERE read_by IS NULL")}

    def workers_with_unread(self) -> set[str]:
        """Return the workers' inboxes that have unread items."""
        # A worker's inbox starts with "[". This runs at every step, and a range can skip the managers' items by index.
        where = "read_by IS NULL AND mailbox >= '[' AND mailbox < '\\'"
        return {name for [name] in self._db.execute(f"SELECT DISTINCT mailbox FROM letters WHERE {where}")}

    def taken_by(self, request_id: str) -> list[InboxItem]:
        """Return the items that a request has marked as read, so that a repeat of it gets them again."""
        return self._items("read_by = ? ORDER BY seq", request_id)

    def newest(self, mailbox: str, limit: int) -> list[InboxItem]:
        """Return an inbox's latest items, read or not, oldest first."""
        return self._items("mailbox = ? ORDER BY seq DESC LIMIT ?", mailbox, limit)[::-1]

    def mark_read(self, mailbox: str, item_ids: Iterable[str], request_id: str) -> None:
        """Record that a request has read these items of an inbox."""
        rows = [(request_id, item_id, mailbox) for item_id in item_ids]
        self._db.executemany("UPDATE letters SET read_by = ? WHERE id = ? AND mailbox = ? AND read_by IS NULL", rows)

    def forward(self, sender: str, old: str, new: str, *, only_unread: bool = False) -> None:
        """Move one sender's items from an inbox to another."""
        where = "mailbox = ? AND sender = ?"
        if only_unread:
            where += " AND read_by IS NULL"
        self._db.execute(f"UPDATE letters SET mailbox = ? WHERE {where}", [new, old, sender])

    def note_process(self, manager: str, process: tuple[int, int]) -> None:
        """Record the PID and start time of the harness that calls under a manager's name."""
        if self.process_of(manager) != process:
            self._db.execute("INSERT OR REPLACE INTO managers VALUES (?, ?, ?)", [manager, *process])

    def process_of(self, manager: str) -> tuple[int, int] | None:
        """Return the PID and start time of the harness that last called under a manager's name."""
        row = self._db.execute("SELECT pid, start_ticks FROM managers WHERE name = ?", [manager]).fetchone()
        return (row[0], row[1]) if row else None

    def _items(self, where: str, *values: object) -> list[InboxItem]:
        return list(map(InboxItem._make, self._db.execute(f"SELECT * FROM letters WHERE {where}", values)))
