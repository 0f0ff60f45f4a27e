"""Tells the tasks that wait for a record that it has changed."""

from __future__ import annotations

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

# A topic is a worker's id, a mailbox, a job's id, or one of these: any new event, workspace, job or host.
JOURNAL, WORKSPACES, JOBS, HOSTS = "[journal]", "[workspaces]", "[jobs]", "[hosts]"

Found = TypeVar("Found")


class ReconcileRequests:
    """Wakes the supervisors, of which the home has one and each connected host another."""

    def __init__(self) -> None:
        self._events: defaultdict[str | None, asyncio.Event] = defaultdict(asyncio.Event)

    def event_of(self, host: str | None) -> asyncio.Event:
        """Return the event that is set when the supervisor of a host, or with None the home's, should make a pass."""
        return self._events[host]

    def set(self) -> None:
        """Ask every supervisor for a pass."""
        for event in self._events.values():
            event.set()

    def set_for(self, host: str | None) -> None:
        """Ask for a pass after a change to a worker that runs on this host, or with None, on no other host."""
        self._events[host].set()


class ChangeNotifier:
    """Publishes changes by topic, within the daemon."""

    def __init__(self) -> None:
        # This is set whenever the reconcile rules may have something to do.
        self.needs_reconcile = ReconcileRequests()
        self._listeners: list[tuple[set[str], asyncio.Event]] = []
        self._waiters: defaultdict[str, set[asyncio.Event]] = defaultdict(set)

    def notify(self, topic: str) -> None:
        """Wake every task that waits for a change to this topic."""
        for changed_topics, has_changes in self._listeners:
            changed_topics.add(topic)
            has_changes.set()
        for waiter in self._waiters.get(topic, ()):
            waiter.set()

    async def until(self, topics: Iterable[str], find: Callable[[], Found | None]) -> Found:
        """Call `find` now and after each change to one of the topics, and return its first result that is not None."""
        watched, changed = set(topics), asyncio.Event()
        for topic in watched:
            self._waiters[topic].add(changed)
        try:
            while (result := find()) is None:
                await changed.wait()
                changed.clear()
            return result
        finally:
            for topic in watched:
                self._waiters[topic].discard(changed)
                if not self._waiters[topic]:
                    del self._waiters[topic]

    async def next_change(self, topics: Iterable[str]) -> None:
        """Wait for the next change to one of the topics."""
        answers = iter([None, True])
        await self.until(topics, lambda: next(answers))

    @contextlib.contextmanager
    def listening(self) -> Iterator[tuple[set[str], asyncio.Event]]:
        """Yield a set that collects every topic that changes, and an event that is set when one is added."""
        listener = (set[str](), asyncio.Event())
        self._listeners.append(listener)
        try:
            yield listener
        finally:
            self._listeners.remove(listener)
