"""Caches the records of the awake workers, so that a search for a few of them need not read every record."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container

from fleet.model.worker import Worker
from fleet.store.database import Store

Condition = Callable[[Worker], bool]


class AwakeCache:
    """Holds the workers that are queued, running or held at a terminal.

    The records are shared, so they must not be changed. An unchanged worker is the same object as last time.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._workers: dict[str, Worker] | None = None
        self._matching: dict[Condition, dict[str, Worker]] = {}
        self._outdated: set[str] = set()

    def mark_outdated(self, worker_id: str) -> None:
        """Have a worker's record read again before it is next returned."""
        self._outdated.add(worker_id)

    def all(self) -> list[Worker]:
        """Return every awake worker."""
        return list(self._current().values())

    def other_than(self, worker_ids: Container[str]) -> list[Worker]:
        """Return the awake workers whose ids are not among these."""
        workers = self._current()
        return [workers[worker_id] for worker_id in itertools.filterfalse(worker_ids.__contains__, workers)]

    def matching(self, condition: Condition) -> list[Worker]:
        """Return the awake workers that meet a condition, which is tested again only for a worker that changes.

        The condition must depend on nothing but the record. It is kept for good, so pass a module's own function.
        """
        workers = self._current()
        if condition not in self._matching:
            self._matching[condition] = {worker.id: worker for worker in workers.values() if condition(worker)}
        return list(self._matching[condition].values())

    def _current(self) -> dict[str, Worker]:
        if self._workers is None:
            self._workers = {worker.id: worker for worker in self._store.awake_workers()}
        for worker_id in self._outdated:
            worker = self._store.awake_worker(worker_id)
            _put(self._workers, worker_id, worker)
            for condition, matching in self._matching.items():
                _put(matching, worker_id, worker if worker and condition(worker) else None)
        self._outdated.clear()
        return self._workers


def _put(workers: dict[str, Worker], worker_id: str, worker: Worker | None) -> None:
    if worker:
        workers[worker_id] = worker
    else:
        workers.pop(worker_id, None)
