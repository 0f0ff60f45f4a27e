"""Puts items in the inboxes of managers and workers."""

from __future__ import annotations

import os
import time

from fleet.credentials.redactor import Redactor
from fleet.model.inbox import InboxItem, is_worker_mailbox
from fleet.model.worker import Worker
from fleet.store.database import Store
from fleet.workers.changes import ChangeNotifier
from fleet.workers.history import History

# The kind of event that is logged for an item, where it differs from the item's own kind.
_EVENT_KINDS = {"reply": "finished", "failure": "failed", "choice": "question"}
_NOTABLE_EVENTS = ("finished", "failed", "question", "notice")


class Inboxes:
    """Adds items to inboxes, and wakes whoever waits for them."""

    def __init__(self, store: Store, changes: ChangeNotifier, *, history: History, redactor: Redactor) -> None:
        self._mail = store.mail
        self._changes = changes
        self._history = history
        self._redactor = redactor

    def add_to_inbox(self, worker: Worker, item: InboxItem, reply: str = "") -> None:
        """Store an item from or to a worker, and log it. An item whose id is already stored is dropped."""
        if worker.launch.is_utility or not self._mail.add(item._replace(at=time.time())):
            return
        kind = _EVENT_KINDS.get(item.kind, item.kind)
        text = self._redactor.redact(worker, item.text) if item.text else reply
        notable = kind in _NOTABLE_EVENTS and not is_worker_mailbox(item.mailbox)
        self._history.log_event(worker, kind, text, notable=notable)
        self._announce(item)

    def add_system_notice(self, item: InboxItem) -> None:
        """Put a notice from a job or a schedule in an inbox."""
        self._mail.add(item)
        self._announce(item)

    def tell_manager(self, worker: Worker, kind: str, text: str, item_id: str | None = None) -> None:
        """Put a text from a worker in its manager's inbox, and in its own transcript."""
        item = InboxItem(
            id=item_id or os.urandom(6).hex(), mailbox=worker.manager_mailbox, sender=worker.id, kind=kind, text=text
        )
        self.add_to_inbox(worker, item)
        self._history.append_transcript(worker, "sent", worker.manager, text)

    def return_unread(self, worker: Worker) -> None:
        """Move the unread items of a worker that has ended to its manager's inbox."""
        for item in self._mail.unread(worker.mailbox):
            self._mail.forward(item.sender, worker.mailbox, worker.manager_mailbox, only_unread=True)
        self._changes.notify(worker.manager_mailbox)

    def _announce(self, item: InboxItem) -> None:
        self._changes.notify(item.mailbox)
        self._changes.needs_reconcile.set()
