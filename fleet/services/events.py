"""Reads the fleet's one ordered log of events."""

from __future__ import annotations

import functools
from typing import NoReturn

from fleet.errors import ErrorCode, FleetError
from fleet.results.base import timestamp
from fleet.results.usage import EventsResult, EventView
from fleet.services.access import Access
from fleet.services.request import RequestContext
from fleet.store.journal import Event
from fleet.workers.changes import JOURNAL
from fleet.workers.records import Records

_LATEST_EVENTS = 100
_PAGE_EVENTS = 1000
_LARGEST_SEQ = 2**62


class EventService:
    """Returns or streams events. Each has a number, from which a caller can go on reading."""

    def __init__(self, records: Records, access: Access) -> None:
        self._journal = records.store.journal
        self._changes = records.changes
        self._access = access

    async def read(self, request: RequestContext, *, since: int | None, follow: bool) -> EventsResult:
        """Return a page of the events after the number `since`, or the latest. With `follow`, stream without end."""
        request.require_command("events")
        if since is None:
            last_seq = self._journal.last_before(request.sent_at) - _LATEST_EVENTS
        elif since < 0:
            raise FleetError(ErrorCode.USAGE, f"there is no event {since}", "give --since 0 to start from the first")
        else:
            last_seq = min(since, _LARGEST_SEQ)
        if follow:
            await self._stream(request, last_seq)
        page = self._journal.after(last_seq, _PAGE_EVENTS)
        _warn_of_gap(request, last_seq, page)
        return EventsResult(events=[_event_view(event) for event in page])

    async def _stream(self, request: RequestContext, last_seq: int) -> NoReturn:
        while True:
            page = await self._changes.until([JOURNAL], functools.partial(self._page_if_any, last_seq))
            _warn_of_gap(request, last_seq, page)
            for event in page:
                request.send_progress({"entry": _event_view(event).to_json()})
                await request.drain()
            last_seq = page[-1].seq

    def _page_if_any(self, last_seq: int) -> list[Event] | None:
        return self._journal.after(last_seq, _PAGE_EVENTS) or None


def _warn_of_gap(request: RequestContext, last_seq: int, page: list[Event]) -> None:
    if page and last_seq > 0 and page[0].seq > last_seq + 1:
        request.warn(f"events {last_seq + 1} to {page[0].seq - 1} are no longer kept")


def _event_view(event: Event) -> EventView:
    return EventView(
        seq=event.seq,
        at=timestamp(event.at),
        worker=event.worker,
        manager=event.manager,
        kind=event.kind,
        text=event.text,
    )
