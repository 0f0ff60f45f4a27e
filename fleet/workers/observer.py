"""Notices the ends of tool calls, model calls, turns, runs and jobs, counts them for `metrics`, and has them traced."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence
from typing import NoReturn

from fleet.metering.calls import CallRecord
from fleet.model.message import Message
from fleet.model.states import ENDED, OPEN, Delivery
from fleet.model.usage import Usage
from fleet.model.worker import Worker
from fleet.paths import FleetPaths
from fleet.settings.cache import ConfigCache
from fleet.store.journal import Event as JournalEvent
from fleet.wire_types import Event
from fleet.workers.changes import JOBS
from fleet.workers.records import Records
from fleet.workers.tracing import Tracing

_EVENTS_AT_ONCE = 200
_JOB_ENDS = ("done", "failed", "cancelled")


class Observer:
    """Compares the records before and after a change, so that the code which changes them need not know of it."""

    def __init__(self, paths: FleetPaths, records: Records, config_cache: ConfigCache) -> None:
        self._records = records
        self._store = records.store
        self.tracing = Tracing(paths, records, config_cache)

    @contextlib.contextmanager
    def applying(self, worker: Worker, event: Event) -> Iterator[None]:
        """Observe a block that applies a shim's new event to a worker's record."""
        if event["type"] == "turnEnded":
            with self._closing_turns(worker):
                yield
        elif event["type"] == "toolEnded" and self.tracing.is_on(worker) and (call := worker.tools.get(event["id"])):
            yield
            error = "tool_error" if event["failed"] else ""
            turn = next(iter(self._turns_of(worker)), None)
            self.tracing.tool_ended(worker, turn, event["id"], call, error=error, output=event["output"])
        else:
            yield

    @contextlib.contextmanager
    def ending_run(self, worker: Worker) -> Iterator[None]:
        """Observe a block that records the end of a run, which fails any turn that is still open."""
        with self._closing_turns(worker):
            yield
        if worker.state in ENDED and not worker.launch.is_utility:
            code = worker.reason.code if worker.reason else ""
            self._store.counts.add("workers_ended", harness=worker.launch.harness, state=worker.state, code=code)

    def call_ended(self, worker: Worker, call: CallRecord, used: Usage) -> None:
        """Take note of a model call that has been stored."""
        if not self.tracing.is_on(worker):
            return
        turns = (turn for turn in self._turns_of(worker) if turn.is_unprompted or turn.offered_at <= call["at"])
        self.tracing.call_ended(worker, next(turns, None), call, used)

    async def follow_jobs(self) -> NoReturn:
        """Follow the journal, and take note of each job that starts or ends."""
        last_seen = self._store.journal.last()
        for job in self._store.jobs.open():
            self.tracing.prepare_job(job)

        def find_new_events() -> Sequence[JournalEvent] | None:
            return self._store.journal.after(last_seen, _EVENTS_AT_ONCE) or None

        while True:
            for event in await self._records.changes.until([JOBS], find_new_events):
                last_seen = event.seq
                with contextlib.suppress(sqlite3.Error):
                    self._on_journal_event(event)

    def _on_journal_event(self, event: JournalEvent) -> None:
        job = self._store.jobs.get(event.worker) if event.kind == "state" else None
        state = event.text.partition(":")[0]
        if job and state == "active":
            self.tracing.prepare_job(job)
        elif job and state == job.state and state in _JOB_ENDS:
            self._store.counts.add("jobs_ended", kind=job.kind, state=state, code=job.reason.code if job.reason else "")
            self.tracing.job_ended(job)

    @contextlib.contextmanager
    def _closing_turns(self, worker: Worker) -> Iterator[None]:
        turns, unfinished_tools = self._turns_of(worker), dict(worker.tools)
        yield
        for call_id, call in unfinished_tools.items():
            self.tracing.tool_ended(worker, next(iter(turns), None), call_id, call, error="unfinished", output="")
        for turn in map(self._store.message, (each.id for each in turns)):
            if turn and turn.state not in OPEN and not worker.launch.is_utility:
                code = turn.reason.code if turn.reason else ""
                self._store.counts.add("turns", harness=worker.launch.harness, outcome=turn.state, code=code)
                self.tracing.turn_ended(worker, turn)

    def _turns_of(self, worker: Worker) -> list[Message]:
        messages = self._store.open_messages(worker.spawn_id)
        return [each for each in messages if each.kind == "text" and each.state is not Delivery.QUEUED]
