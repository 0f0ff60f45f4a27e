"""Receives the ledger of one other host, and has each of its records stored exactly once."""

from __future__ import annotations

import asyncio
import contextlib
import json
import sqlite3
import sys
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from typing import NoReturn

from fleet.metering import ledger
from fleet.metering.allowances import Allowances
from fleet.metering.calls import Record
from fleet.model.worker import Worker
from fleet.runner.remote.connection import HostConnection
from fleet.runner.remote.ledger_calls import LedgerCalls, SentExcerpt
from fleet.workers import ledger_checks
from fleet.workers.ledger_storage import LedgerStorage
from fleet.workers.records import Records

# These bound what a host can make the home keep. Whatever is dropped from a full queue is asked for again.
_MOST_QUEUED_RECORDS = 20_000
_MOST_FILES = 1000
_MOST_OPEN_CALLS = 2000
# A host may still charge a spawn for this long after its run there has ended, counting only while it is connected.
_LATE_CALL_SECONDS = 60
_RETRY_SECONDS = 1


class HostLedger:
    """Follows a host's ledger for as long as one connection lasts. Only `follow_forever` ever waits for the host.

    The stored positions say what has been counted. An excerpt counts only if it starts at the stored position, so one
    that arrives twice, or after a gap, has the host start again from there.
    """

    def __init__(self, records: Records, storage: LedgerStorage, connection: HostConnection) -> None:
        self.storage = storage
        self._records = records
        self._connection = connection
        self._host = connection.host.name
        # The id of the worker of each spawn that this host may charge.
        self._spawns_setting = f"spawns on {self._host}"
        self._spawns: dict[str, str] = json.loads(records.store.setting(self._spawns_setting) or "{}")
        self._left_at: dict[str, float] = {}
        self._queue: deque[tuple[ledger.Excerpt, int]] = deque()
        self._queued_records = 0
        self._has_news = asyncio.Event()
        self._is_out_of_step = False
        self._finished_files: set[str] = set()
        self._has_reported_bad_record = False
        self._published: Allowances | None = None

    def admit_spawns(self, workers: Iterable[Worker]) -> None:
        """Let the host charge the spawns of these workers, which have been placed on it."""
        if new := {each.spawn_id: each.id for each in workers if each.spawn_id not in self._spawns}:
            self._save_spawns(self._spawns | new)

    def publish(self, figures: Allowances) -> None:
        """Send the host's gateway its budgets without waiting, if they have changed."""
        if figures != self._published:
            self._connection.notify(LedgerCalls.publish, dict(figures))
            self._published = figures

    def receive(self, sent: SentExcerpt) -> None:
        """Check an excerpt that the host has sent, and queue it to be stored."""
        self._has_news.set()
        if self._queued_records > _MOST_QUEUED_RECORDS:
            self._is_out_of_step = True
            return
        excerpt = ledger.Excerpt(sent.file, self._checked_records(sent), sent.end, sent.is_finished)
        self._queue.append((excerpt, sent.start))
        self._queued_records += len(excerpt.records) + 1

    async def catch_up(self) -> None:
        """Store the excerpts that have arrived so far."""
        async with self.storage.lock:
            for _ in range(len(self._queue)):
                excerpt, start = self._queue[0]
                await self._store(excerpt, start)
                self._queue.popleft()
                self._queued_records -= len(excerpt.records) + 1
                await asyncio.sleep(0)  # Other requests are served, even after a long partition.

    async def follow_forever(self, publish: Callable[[], Awaitable[None]]) -> NoReturn:
        """Store records as they arrive, call `publish` afterwards, and delete the host's finished files."""
        positions = self.storage.positions()
        self._connection.notify(LedgerCalls.follow, positions)
        # An earlier connection may have ended between the deletion of a file and that of its position.
        self._finished_files |= positions.keys() - set(await self._connection.call(LedgerCalls.files))
        while True:
            self._has_news.clear()
            try:
                await self.catch_up()
                await publish()  # The gateway's figures must include a file's calls before the file is gone.
                await self._tidy_up()
            except sqlite3.Error:  # The excerpt stays in the queue.
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._has_news.wait(), _LATE_CALL_SECONDS)

    def _checked_records(self, sent: SentExcerpt) -> list[Record]:
        now, records = time.time(), []
        for record in sent.records:
            try:
                records.append(
                    ledger_checks.checked(record, workers=self._spawns, clock_offset=now - sent.sent_at, now=now)
                )
            except ValueError as error:
                self._report_bad_record(str(error))
        return records

    async def _store(self, excerpt: ledger.Excerpt, start: int) -> None:
        positions = self.storage.positions()
        if start != positions.get(excerpt.file, 0) or excerpt.position < start:
            self._is_out_of_step = True
            self._has_news.set()
            return
        if excerpt.file not in positions and len(positions) >= _MOST_FILES:
            self._report_bad_record(f"its ledger has over {_MOST_FILES:,} files")
            return
        if len(self.storage.open_calls()) >= _MOST_OPEN_CALLS:  # Such a call still counts once it has ended.
            excerpt = excerpt._replace(records=[each for each in excerpt.records if each["kind"] != "begun"])
        await self.storage.store(excerpt)
        if excerpt.is_finished:
            self._finished_files.add(excerpt.file)
            self._has_news.set()

    async def _tidy_up(self) -> None:
        """Have the host delete its finished files, and repeat what was missed. Forget the spawns that have left it."""
        if names := sorted(self._finished_files):
            await self._connection.call(LedgerCalls.delete, names)
            await self.catch_up()  # A repeat of one of these files must still find its position.
            async with self.storage.lock:
                self.storage.forget_files(names)
            self._finished_files -= set(names)
        if self._is_out_of_step:
            self._is_out_of_step = False
            self._connection.notify(LedgerCalls.follow, self.storage.positions())
        else:
            self._forget_spawns_that_left()

    def _forget_spawns_that_left(self) -> None:
        now = time.monotonic()
        present = {each.spawn_id for each in self._records.workers.awake() if each.runs_on == self._host}
        present |= {call["spawn"] for call in self.storage.open_calls()}
        self._left_at = {spawn: self._left_at.get(spawn, now) for spawn in self._spawns if spawn not in present}
        if expired := {spawn for spawn, left_at in self._left_at.items() if now - left_at >= _LATE_CALL_SECONDS}:
            self._save_spawns({spawn: worker for spawn, worker in self._spawns.items() if spawn not in expired})

    def _save_spawns(self, spawns: dict[str, str]) -> None:
        self._records.store.save_setting(self._spawns_setting, json.dumps(spawns))
        self._spawns = spawns

    def _report_bad_record(self, why: str) -> None:
        """Log the first of a connection's records that does not count. A host must not be able to fill the log."""
        if not self._has_reported_bad_record:
            self._has_reported_bad_record = True
            print(f"{self._host} sent a usage record that is ignored: {why[:300]!r}", file=sys.stderr, flush=True)
