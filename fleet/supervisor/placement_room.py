"""Helps a worker that waits for memory on full hosts, in the two ways that `maxWorkers` allows at home."""

from __future__ import annotations

import contextlib
import time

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
        # This holds, by the spawn id of each waiting worker, when room was last made for it.
        self._made_room_at: dict[str, float] = {}
        self._hibernating: dict[str, Worker] = {}

    def begin_pass(self) -> None:
        """Forget the room that was made long enough ago to be free by now."""
        oldest = time.monotonic() - _SECONDS_UNTIL_FREED
        self._made_room_at = {spawn_id: at for spawn_id, at in self._made_room_at.items() if at > oldest}

    def make_room(self, worker: Worker, hosts: list[Host]) -> bool:
        """Hibernate the longest idle workers of one host, if that frees enough. Return whether room is coming."""
        if worker.spawn_id in self._made_room_at:
            return True
        idle = self._able_to_hibernate()
        by_name = {host.name: host for host in hosts}
        for name in dict.fromkeys(each.runs_on for each in idle if each.runs_on in by_name):
            assert name
            leaving_mb = sum(each.launch.reserved_mb for each in self._hibernating.values() if each.runs_on == name)
            used_mb = reserved_mb_on(self._core, name) - leaving_mb
            # Nomad has just found no room, so at least one worker must go, whatever the records add up to.
            missing_mb = max(1, used_mb + worker.launch.reserved_mb - by_name[name].memory_mb)
            chosen = []
            for candidate in (each for each in idle if each.runs_on == name):
                chosen.append(candidate)
                missing_mb -= candidate.launch.reserved_mb
                if missing_mb <= 0:
                    self._made_room_at[worker.spawn_id] = time.monotonic()
                    for each in chosen:
                        self._hibernating[each.id] = each
                        in_the_background(self._hibernate(each))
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
            del self._hibernating[worker.id]
