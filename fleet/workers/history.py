"""Writes what has happened: the fleet's event log, and each worker's transcript."""

from __future__ import annotations

import time

from fleet.errors import shorten
from fleet.model.job import Job
from fleet.model.worker import Worker
from fleet.store.database import Store
from fleet.workers.changes import JOBS, JOURNAL, ChangeNotifier

_KEPT_WARNINGS = 50
_WARNING_CHARS = 2000


class History:
    """Appends to the event log and to transcripts."""

    def __init__(self, store: Store, changes: ChangeNotifier) -> None:
        self._store = store
        self._changes = changes

    def log_event(self, worker: Worker, kind: str, text: str, *, notable: bool = False) -> None:
        """Log an event of a worker. A notable event also runs the user's `notifyCommand`."""
        if not worker.launch.is_utility:
            self._store.journal.add(worker.id, worker.manager, kind, text, notable)
            self._changes.notify(JOURNAL)

    def log_job_event(self, job: Job, kind: str, text: str, *, notable: bool = False) -> None:
        """Log an event of a job, and wake whoever follows that job or its parent."""
        self._store.journal.add(job.id, job.manager, kind, text, notable)
        for topic in (JOURNAL, JOBS, job.id, job.parent or ""):
            self._changes.notify(topic)

    def append_transcript(self, worker: Worker, kind: str, label: str, text: str) -> None:
        """Add an entry to the transcript of a worker's conversation."""
        self._store.add_entry(worker.conversation.id, time.time(), kind, label, text)

    def warn(self, worker: Worker, text: str) -> bool:
        """Add a warning to a worker's transcript and record, and return whether it is new."""
        shortened = shorten(text, _WARNING_CHARS)
        if shortened in worker.warnings:
            return False
        worker.warnings = [*worker.warnings, shortened][-_KEPT_WARNINGS:]
        self.append_transcript(worker, "warning", "", text)
        return True
