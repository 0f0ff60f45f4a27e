"""Tracks the callers that stay connected to a worker, as `run` and `shell` do."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator

from fleet.accepted_work import settings_loader


class Callers:
    """Counts the callers of each spawn. A worker that is tied to its caller is stopped when it has none."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        # These spawns were queued or belong to a job, so a broken settings file delays their first start.
        self.may_wait: set[str] = set()

    def is_present(self, spawn_id: str) -> bool:
        """Return whether any caller is connected to a spawn."""
        return spawn_id in self._counts

    @contextlib.contextmanager
    def present(self, spawn_id: str) -> Iterator[None]:
        """Count the current task as a caller of a spawn for as long as the block lasts."""
        self._counts[spawn_id] += 1
        if settings_loader.get():  # The caller is a job.
            self.may_wait.add(spawn_id)
        try:
            yield
        finally:
            self._counts -= Counter([spawn_id])
