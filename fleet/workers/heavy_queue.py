"""Limits how many heavy commands, such as test suites, run at once on each machine of the fleet.

A command keeps its place in the queue for as long as its request is connected. The queue is saved, so after a restart
of the daemon the repeated requests get their places back, and no slot is given out twice.
"""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Iterator

from pydantic import BaseModel, TypeAdapter

from fleet.background import in_the_background
from fleet.model.worker import Worker
from fleet.settings.cache import ConfigCache
from fleet.workers.records import Records

_TOPIC = "[heavy commands]"
_SETTING = "heavy_queue"
# A new daemon keeps a saved place this long for its request to be repeated.
RECONNECT_SECONDS = 10
# A worker that waits is never marked as stalled, so its manager is told once it has waited this long.
LONG_WAIT_SECONDS = 30 * 60
# While a command waits, the config is read this often, in case the user has added slots.
_RECHECK_SECONDS = 2


class Entry(BaseModel):
    """Describes a command that runs in a slot, or waits for one."""

    request_id: str
    caller: str
    # This is None if the caller is not a worker.
    spawn_id: str | None
    command: str
    queued_at: float
    started_at: float | None = None
    # The other host that the command runs on. Each machine has its own slots.
    host: str | None = None


_ENTRIES = TypeAdapter(list[Entry])


class HeavyQueue:
    """Gives out the slots for heavy commands, in the order in which they were asked for."""

    def __init__(self, records: Records, config_cache: ConfigCache) -> None:
        self._records = records
        self._config_cache = config_cache
        saved = records.store.setting(_SETTING)
        self.entries = _ENTRIES.validate_json(saved) if saved else []
        self._connections: Counter[str] = Counter()

    @property
    def slots(self) -> int:
        """Return how many heavy commands may run at once on one machine."""
        return self._config_cache.config.queue_slots

    def pick_up(self) -> None:
        """Free the saved places of commands that ended while no daemon was running. Call this once, at the start."""

        async def drop_unclaimed() -> None:
            await asyncio.sleep(RECONNECT_SECONDS)
            for entry in [each for each in self.entries if each.request_id not in self._connections]:
                self._remove(entry)

        if self.entries:
            in_the_background(drop_unclaimed())

    @contextlib.contextmanager
    def place(self, request_id: str, *, caller: str, worker: Worker | None, command: str) -> Iterator[Entry]:
        """Keep a place in the queue for the block. A repeated request gets the place that it had before."""
        entry = next((each for each in self.entries if each.request_id == request_id), None)
        if entry is None:
            spawn_id = worker.spawn_id if worker else None
            entry = Entry(
                request_id=request_id,
                caller=caller,
                spawn_id=spawn_id,
                command=command,
                queued_at=time.time(),
                host=worker.runs_on if worker else None,
            )
            self.entries.append(entry)
        self._connections[request_id] += 1
        try:
            self._update(entry)
            yield entry
        finally:
            self._connections -= Counter([request_id])
            if request_id not in self._connections:
                self._remove(entry)

    async def until_started(self, entry: Entry) -> None:
        """Wait until a command has been given a slot."""
        is_reported = False
        while entry.started_at is None:
            if not is_reported and time.time() - entry.queued_at >= LONG_WAIT_SECONDS:
                self._report_long_wait(entry)
                is_reported = True
            try:
                async with asyncio.timeout(_RECHECK_SECONDS):
                    await self._records.changes.until([_TOPIC], lambda: entry.started_at)
            except TimeoutError:
                if self._next_to_start():
                    self._update(entry)

    def _next_to_start(self) -> Entry | None:
        """Return the command that a free slot goes to, if any. A worker has one slot at most, so none can take all."""
        running = [entry for entry in self.entries if entry.started_at is not None]
        holders = {entry.spawn_id for entry in running if entry.spawn_id}
        waiting = (entry for entry in self.entries if entry.started_at is None and entry.spawn_id not in holders)
        taken = Counter(entry.host for entry in running)
        return next((entry for entry in waiting if taken[entry.host] < self.slots), None)

    def _report_long_wait(self, entry: Entry) -> None:
        """Tell a worker's manager that the worker has waited long for a slot."""
        if worker := self._records.store.worker_of_spawn(entry.spawn_id or ""):
            text = (
                f"it has waited {LONG_WAIT_SECONDS / 60:g} minutes for a slot; `agent_fleet queue` shows who has them"
            )
            with self._records.workers.changing(worker):
                self._records.inboxes.tell_manager(worker, "notice", text, f"{entry.request_id}-waits")

    def _remove(self, entry: Entry) -> None:
        self.entries.remove(entry)
        self._update(entry)

    def _update(self, changed: Entry) -> None:
        """Give the free slots to the commands that have waited longest, and save the queue after a change."""
        starting = []
        while entry := self._next_to_start():
            entry.started_at = time.time()
            starting.append(entry)
        self._records.changes.notify(_TOPIC)
        self._records.store.save_setting(_SETTING, _ENTRIES.dump_json(self.entries).decode())
        for spawn_id in {entry.spawn_id for entry in [changed, *starting] if entry.spawn_id}:
            self._record_waiting(spawn_id)

    def _record_waiting(self, spawn_id: str) -> None:
        """Record whether a worker waits for a slot. While it waits, its lease is paused and it cannot stall."""
        worker = self._records.store.worker_of_spawn(spawn_id)
        is_waiting = any(entry.spawn_id == spawn_id and entry.started_at is None for entry in self.entries)
        if worker and worker.waits_for_slot != is_waiting:
            with self._records.workers.changing(worker):
                worker.waits_for_slot = is_waiting
