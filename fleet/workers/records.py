"""Connects the parts that change the stored records, so that they share one database and one change notifier."""

from __future__ import annotations

import time

from fleet.credentials.redactor import Redactor
from fleet.errors import ErrorCode
from fleet.model.reason import Reason
from fleet.model.states import Delivery
from fleet.model.worker import Worker
from fleet.store.database import Store
from fleet.workers.changes import ChangeNotifier
from fleet.workers.history import History
from fleet.workers.inboxes import Inboxes
from fleet.workers.message_queue import MessageQueue
from fleet.workers.worker_records import WorkerRecords
from fleet.workers.workspace_records import WorkspaceRecords


class Records:
    """Holds one writer for each kind of record. Changes through several of them can share a transaction."""

    def __init__(self, store: Store, redactor: Redactor) -> None:
        self.store = store
        self.redactor = redactor
        self.changes = ChangeNotifier()
        self.history = History(store, self.changes)
        self.workspaces = WorkspaceRecords(store, self.changes)
        self.inboxes = Inboxes(store, self.changes, history=self.history, redactor=redactor)
        self.workers = WorkerRecords(
            store, self.changes, history=self.history, workspaces=self.workspaces, redactor=redactor
        )
        self.messages = MessageQueue(
            store, self.changes, workers=self.workers, inboxes=self.inboxes, history=self.history, redactor=redactor
        )

    def renew_lease(self, worker: Worker) -> None:
        """Restart a worker's lease, and drop any queued request for a handoff. Call this while changing the worker."""
        clock = worker.clock
        clock.active = time.monotonic()
        clock.checkpoints = 0
        clock.checkpoint_answered = False
        if clock.paused_since:
            clock.paused_since = clock.active
        worker.stalled = False
        for message in self.store.open_messages(worker.spawn_id):
            if message.is_checkpoint and message.state is Delivery.QUEUED:
                reason = Reason(code=ErrorCode.RENEWED, message="its lease was renewed")
                self.messages.close(worker, message, Delivery.FAILED, reason)
