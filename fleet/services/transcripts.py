"""Reads workers' transcripts, a page at a time, so that none is ever held in memory whole."""

from __future__ import annotations

import asyncio
import contextlib
import heapq
import math
import re
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import NamedTuple

from fleet.config.values import seconds
from fleet.errors import ErrorCode, FleetError
from fleet.model.message import TranscriptEntry
from fleet.model.states import ENDED
from fleet.model.worker import Worker
from fleet.results.status import LogsResult, TranscriptEntryView
from fleet.services.access import Access
from fleet.services.request import RequestContext
from fleet.services.views import transcript_entry_view
from fleet.workers.records import Records

_DEFAULT_LINES = 80
_AFTER_EVERY_ENTRY = 2**62
# Other work gets a turn after this many entries have been read.
_ENTRIES_AT_ONCE = 50


class _Start(NamedTuple):
    """Says where the wanted part of a transcript begins."""

    # The number of its first entry.
    seq: int
    # If only the end of that entry is wanted, this is the number of its last lines to show.
    lines: int | None = None


class TranscriptService:
    """Returns or streams the transcripts of one or more workers, interleaved in the order of their entries."""

    def __init__(self, records: Records, access: Access) -> None:
        self._records = records
        self._store = records.store
        self._access = access

    async def logs(
        self, request: RequestContext, ids: list[str], *, lines: int | None, since: str | None, full: bool, follow: bool
    ) -> LogsResult | None:
        """Return the end of the transcripts. With `follow`, stream it and all that comes later, and return None."""
        request.require_command("logs")
        if (lines or 0) < 0 or not ids or (full and lines is not None):
            hint = "name a worker, and give --lines 0 or more, or else --full"
            raise FleetError(ErrorCode.USAGE, "cannot tell what to show", hint)
        workers = [self._access.find_visible(request.principal, worker_id) for worker_id in dict.fromkeys(ids)]
        earliest = _parse_time(since, request.sent_at) if since is not None else 0
        default_lines = math.inf if full or since else _DEFAULT_LINES
        most_lines = default_lines if lines is None else lines
        if follow:
            start = await self._find_start(workers, lines=most_lines, earliest=earliest, all_since=request.sent_at)
            await self._stream(request, workers, start)
            return None
        end = self._end_of(workers)
        start = await self._find_start(workers, before=end, lines=most_lines, earliest=earliest)
        return LogsResult(id=workers[0].id, entries=self._oldest_first(workers, start, before=end))

    async def follow_spawn(self, request: RequestContext, worker: Worker) -> None:
        """Stream the entries of a worker that this request has spawned, from its start until it ends."""
        request.require_command("run")
        start = await self._find_start([worker], lines=0, all_since=worker.started_at)
        await self._stream(request, [worker], start)

    async def _stream(self, request: RequestContext, workers: list[Worker], start: _Start) -> None:
        """Send the caller every entry from `start` on, until the workers have ended."""

        def has_more() -> bool | None:
            """Return True if there are entries to send, False if no more will come, and None until either is so."""
            if any(self._store.entries_after(worker.conversation.id, start.seq - 1) for worker in workers):
                return True
            have_ended = all(self._records.workers.current(worker).state in ENDED for worker in workers)
            return False if have_ended else None

        while await self._records.changes.until([worker.id for worker in workers], has_more):
            # Entries that come meanwhile are left for the next round, which keeps those of several workers in order.
            end = self._end_of(workers)
            for entry in self._oldest_first(workers, start, before=end):
                request.send_progress({"entry": entry.to_json()})
                await request.drain()
            start = _Start(end)
            for worker in workers:
                if self._store.worker(worker.id) is None:
                    request.warn(f"{worker.id} was forgotten meanwhile, so its last entries may be missing")

    async def _find_start(
        self,
        workers: list[Worker],
        *,
        lines: float,
        before: int = _AFTER_EVERY_ENTRY,
        earliest: float = 0,
        all_since: float = math.inf,
    ) -> _Start:
        """Find where the last `lines` lines begin, going back no further than the time `earliest`.

        Entries from the time `all_since` on are all wanted, and do not count as lines.
        """
        if lines == math.inf and not earliest:
            return _Start(0)
        for count, (entry, _) in enumerate(self._newest_first(workers, before), 1):
            if entry.at < all_since:
                if lines <= 0 or entry.at < earliest:
                    return _Start(entry.seq + 1)
                own_lines = entry.text.rstrip("\n").count("\n") + 1
                if own_lines > lines:
                    return _Start(entry.seq, int(lines))
                lines -= own_lines
            if count % _ENTRIES_AT_ONCE == 0:
                await asyncio.sleep(0)
        return _Start(0)

    def _end_of(self, workers: list[Worker]) -> int:
        """Return the number that follows the workers' newest entry, or 0 if they have none."""
        return next((entry.seq + 1 for entry, _ in self._newest_first(workers, _AFTER_EVERY_ENTRY)), 0)

    def _oldest_first(self, workers: list[Worker], start: _Start, *, before: int) -> Iterator[TranscriptEntryView]:
        transcripts = (_read_pages(self._store.entries_after, worker, start.seq - 1) for worker in workers)
        for entry, worker_id in heapq.merge(*transcripts):
            if entry.seq >= before:
                return
            text = entry.text
            if start.lines and entry.seq == start.seq:
                text = "\n".join(text.rstrip("\n").split("\n")[-start.lines :])
            yield transcript_entry_view(entry._replace(text=text), worker_id)

    def _newest_first(self, workers: list[Worker], before: int) -> Iterator[tuple[TranscriptEntry, str]]:
        transcripts = (_read_pages(self._store.entries_before, worker, before) for worker in workers)
        return heapq.merge(*transcripts, reverse=True)


def _read_pages(
    read_page: Callable[[str, int], list[TranscriptEntry]], worker: Worker, seq: int
) -> Iterator[tuple[TranscriptEntry, str]]:
    """Yield a worker's entries beyond `seq`, each with the worker's id, while holding only one page of them."""
    while page := read_page(worker.conversation.id, seq):
        for entry in page:
            yield entry, worker.id
        seq = page[-1].seq


def _parse_time(written: str, now: float) -> float:
    """Return the Unix time that `--since` names, as a duration before now, a time of today, or a date."""
    with contextlib.suppress(ValueError, OverflowError):
        if not re.search("[:-]", written):
            return now - seconds(written)
        today = time.strftime("%FT") if re.fullmatch(r"\d\d:[\d:]+", written) else ""
        return datetime.fromisoformat(today + written).timestamp()
    hint = "write it as 10m, 2h, 14:30 or 2030-01-31T14:30"
    raise FleetError(ErrorCode.USAGE, f"cannot read --since {written[:40]!r}", hint)
