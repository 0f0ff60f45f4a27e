"""Helps a worker that waits for memory on full hosts, in the two ways that `maxWorkers` allows at home."""

from __future__ import annotations

import contextlib
import time
from collections import Counter, defaultdict

from fleet.background import in_the_background
from fleet.errors import FleetError
from fleet.hosts.registry import Host
from fleet.model.states import AWAKE, State
from fleet.model.worker import Worker
from fleet.reconcile import actions, lease
from fleet.supervisor.placement_choices import reserved_mb_on
from fleet.workers import lifecycle
from fleet.workers.core import Core

# Nomad counts a run's memory until its client reports that the task has ended, a second or two after the run.
_SECONDS_UNTIL_FREED = 10


class RoomMaker:
    """Hibernates idle workers to make room, and lets a worker that others wait for exceed a host's memory."""

    def __init__(self, core: Core) -> None:
        self._core = core
        # This holds, by the spawn id of a waiting worker, since when the records have shown room for it.
        self._expecting_since: dict[str, float] = {}
        # This holds, by host, the memory that the workers earlier in this pass are expected to take.
        self._promised_mb: Counter[str] = Counter()
        self._hibernating: set[str] = set()

    def begin_pass(self, waiting: list[Worker]) -> None:
        """Prepare for one call of `make_room` for each waiting worker, in the order of the queue."""
        self._promised_mb.clear()
        spawn_ids = {worker.spawn_id for worker in waiting}
        self._expecting_since = {key: since for key, since in self._expecting_since.items() if key in spawn_ids}

    def make_room(self, worker: Worker, hosts: list[Host]) -> bool:
        """Return whether room is coming for a worker. If none is, try to hibernate the idle workers of one host."""
        needed_mb, now = worker.launch.reserved_mb, time.monotonic()
        free_mb = {host.name: self._soon_free_mb(host) for host in hosts}
        roomy = next((name for name in free_mb if free_mb[name] >= needed_mb), None)
        if roomy is None:
            self._expecting_since.pop(worker.spawn_id, None)
        elif now < self._expecting_since.setdefault(worker.spawn_id, now) + _SECONDS_UNTIL_FREED:
            self._promised_mb[roomy] += needed_mb
            return True
        # Nomad has found no room, so at least one worker must go, even if the records add up to enough.
        chosen: defaultdict[str, list[Worker]] = defaultdict(list)
        for idle in self._able_to_hibernate():
            if idle.runs_on not in free_mb:
                continue
            chosen[idle.runs_on].append(idle)
            free_mb[idle.runs_on] += idle.launch.reserved_mb
            if free_mb[idle.runs_on] >= needed_mb:
                for each in chosen[idle.runs_on]:
                    self._hibernating.add(each.id)
                    in_the_background(self._hibernate(each))
                self._expecting_since[worker.spawn_id] = now
                self._promised_mb[idle.runs_on] += needed_mb
                return True
        return False

    def host_to_overfill(self, worker: Worker, hosts: list[Host]) -> Host | None:
        """Return the least used host for a worker that something waits for, since its wait could be a deadlock."""
        if not hosts or not self._is_awaited(worker):
            return None
        return min(hosts, key=lambda host: reserved_mb_on(self._core, host.name))

    def _is_awaited(self, worker: Worker) -> bool:
        if worker.launch.is_utility or worker.at_terminal or worker.id in self._core.messaging.awaited_workers():
            return True
        # A controller that is busy may be waiting for its children, so one of them can always run.
        placed = [each for each in self._core.records.workers.awake() if each.state in AWAKE or each.runs_on]
        if not worker.parent or any(each.parent == worker.parent for each in placed):
            return False
        return any(each.mailbox == worker.parent and each.state is not State.IDLE for each in placed)

    def _soon_free_mb(self, host: Host) -> int:
        """Return the memory that a host will have free once the runs that are ending have ended."""
        leaving_mb = sum(
            worker.launch.reserved_mb
            for worker in self._core.records.workers.awake()
            if worker.runs_on == host.name and not worker.launch.is_utility
            if worker.state is State.STOPPING or worker.id in self._hibernating
        )
        return host.memory_mb - reserved_mb_on(self._core, host.name) + leaving_mb - self._promised_mb[host.name]

    def _able_to_hibernate(self) -> list[Worker]:
        """Return the remote workers that could hibernate now, with the one that has been idle longest first."""
        config, workers = self._core.config_cache.config, self._core.records.workers
        if not config.hibernate_after_minutes:
            return []
        able = [
            worker
            for worker in workers.awake()
            if worker.runs_on and worker.id not in self._hibernating
            if lease.may_hibernate(actions.WorkerFacts(worker)) and workers.is_at_rest(worker)
            if lease.next_leftover_check(worker, config) <= time.monotonic()
        ]
        return sorted(able, key=lambda worker: worker.clock.idle_since)

    async def _hibernate(self, worker: Worker) -> None:
        """Hibernate a worker, unless its tool calls have left processes running."""
        core = self._core
        try:
            with contextlib.suppress(FleetError):  # Its host has become unreachable.
                if await core.runner_of(worker).leftover_processes(worker):
                    lifecycle.note_leftovers(core.records, worker)
                else:
                    lifecycle.apply(core.records, core.paths, actions.Hibernate(worker))
        finally:
            self._hibernating.discard(worker.id)
