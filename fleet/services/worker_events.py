"""Streams what one worker says and does, for the Python library and the HTTP API."""

from __future__ import annotations

import functools

from fleet.model.message import TranscriptEntry
from fleet.model.states import ENDED
from fleet.model.worker import Worker
from fleet.services.access import Access
from fleet.services.request import RequestContext
from fleet.services.views import transcript_entry_view
from fleet.workers.records import Records


class WorkerEventService:
    """Sends a caller the entries of a worker's transcript as they are added."""

    def __init__(self, records: Records, access: Access) -> None:
        self._records = records
        self._access = access

    async def follow(self, request: RequestContext, worker_id: str, *, after: int, until_ended: bool) -> None:
        """Send each entry that follows the entry `after`, until the worker has nothing left to do or has ended."""
        request.require_command("worker-events")
        worker = self._access.find_visible(request.principal, worker_id)
        next_page = functools.partial(self._next_page, worker, until_ended=until_ended)
        while page := await self._records.changes.until([worker.id], functools.partial(next_page, after)):
            for entry in page:
                request.send_progress({"entry": transcript_entry_view(entry, worker.id).to_json()})
                await request.drain()
            after = page[-1].seq

    def _next_page(self, worker: Worker, after: int, *, until_ended: bool) -> list[TranscriptEntry] | None:
        """Return the next entries, an empty list if the stream is over, or None if more may come."""
        page = self._records.store.entries_after(worker.conversation.id, after)
        current = self._records.workers.current(worker)
        is_over = current.state in ENDED or (not until_ended and self._records.workers.is_at_rest(current))
        return page if page or is_over else None
