"""Gathers what the reconcile rules are told, from the records, the connections and the host."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from fleet.model.message import Message
from fleet.model.states import ENDED, READY, State
from fleet.model.unit import Unit
from fleet.model.worker import Worker
from fleet.reconcile import lease, reasons
from fleet.reconcile.actions import FleetFacts, WorkerFacts
from fleet.runner.interface import FleetUnits, Runner
from fleet.settings.cache import max_workers
from fleet.supervisor.preparation import Preparer
from fleet.supervisor.quiet_workers import QuietWorkers
from fleet.supervisor.unit_cache import UnitCache
from fleet.workers import cooldowns
from fleet.workers.core import Core

# A shim may stay disconnected for this long. One that has lost the daemon tries again at least every 30 seconds.
_SHIM_AWAY_SECONDS = 60


class Facts(NamedTuple):
    """Holds the arguments of one call of `reconcile`."""

    workers: list[WorkerFacts]
    units: dict[str, Unit]
    now: float
    fleet: FleetFacts


class FactGatherer:
    """Builds the facts for each pass of the loop."""

    def __init__(self, core: Core, runner: Runner, units: UnitCache, preparer: Preparer, *, host: str | None) -> None:
        self._core = core
        self._runner = runner
        self._host = host
        self._units = units
        self._preparer = preparer
        # This is when the daemon started or, for another host, when its link did.
        self._started = time.monotonic()
        self.quiet = QuietWorkers()

    async def gather(self, changed_topics: set[str]) -> Facts:
        """Return the facts as they are now, without the quiet workers unless a worker needs room to start.

        `changed_topics` has the ids of the workers that have changed since the last call, and is emptied.
        """
        core = self._core
        units = await self._units.current()
        if self._host is None:  # Another host takes note of its keepers by itself.
            await core.runner.note_keepers(list(units.keepers))
        now = time.time()
        config = core.config_cache.config
        fleet = FleetFacts(
            config=config,
            tick=time.monotonic(),
            max_workers=max_workers(config),
            cooldowns=cooldowns.current(core.records, now),
            awaited=core.messaging.awaited_workers(),
            daily_refusal=core.accounting.daily_refusal(),
        )
        self.quiet.release(changed_topics, units=units.workers, config=config, tick=fleet.tick)
        changed_topics.clear()
        workers = await self._facts_of_workers(units, fleet)
        if any(facts.worker.state in (State.QUEUED, State.HIBERNATED) for facts in workers):
            return Facts(workers=[*self.quiet.facts, *workers], units=units.workers, now=now, fleet=fleet)
        return Facts(workers=workers, units=self.quiet.units_of_others(units.workers), now=now, fleet=fleet)

    async def _facts_of_workers(self, units: FleetUnits, fleet: FleetFacts) -> list[WorkerFacts]:
        # All the records are read before the first await, so that they agree with each other.
        store = self._core.records.store
        messages_by_spawn: defaultdict[str, list[Message]] = defaultdict(list)
        for message in store.open_messages():
            messages_by_spawn[message.spawn_id].append(message)
        unread_mailboxes = store.mail.workers_with_unread()
        self.quiet.remove(messages[0].worker for messages in messages_by_spawn.values())
        self.quiet.remove_owners_of(unread_mailboxes)
        workers = self._workers_to_consider(messages_by_spawn, unread_mailboxes)

        all_facts = []
        for worker in workers:
            messages = messages_by_spawn.get(worker.spawn_id, [])
            has_unread = bool(unread_mailboxes) and worker.mailbox in unread_mailboxes
            if messages or has_unread or not self._is_simply_idle(worker):
                all_facts.append(await self._facts_of(worker, messages, has_unread=has_unread, units=units))
            else:
                all_facts.append(WorkerFacts(worker, quiet_until=lease.quiet_until(WorkerFacts(worker), fleet)))
        return all_facts

    def _workers_to_consider(self, spawns_with_messages: Collection[str], mailboxes: Collection[str]) -> list[Worker]:
        """Return our host's workers that are awake but not quiet, and its hibernated ones with a message or mail."""
        records = self._core.records
        awake = records.workers.awake_cache.other_than(self.quiet.ids)
        sleeping_spawns = set(spawns_with_messages) - {worker.spawn_id for worker in awake}
        sleeping_mailboxes = set(mailboxes) - {worker.mailbox for worker in awake} if mailboxes else set()
        found = [
            *map(records.store.worker_of_spawn, sleeping_spawns),
            *map(records.store.worker_of_mailbox, sleeping_mailboxes),
        ]
        to_wake = {worker.id: worker for worker in found if worker and worker.state not in ENDED}
        return [worker for worker in (*awake, *to_wake.values()) if worker.runs_on == self._host]

    def _is_simply_idle(self, worker: Worker) -> bool:
        """Return whether a worker is idle, has its shim, and depends on no caller."""
        needs_caller = worker.tethered or worker.at_terminal
        return worker.state is State.IDLE and not needs_caller and self._core.shims.is_connected(worker)

    async def _facts_of(
        self, worker: Worker, messages: Sequence[Message], *, has_unread: bool, units: FleetUnits
    ) -> WorkerFacts:
        core = self._core
        needs_login = bool(messages) or worker.has_no_harness
        # The time for a handshake does not run while no daemon does, or while the start is postponed.
        start_counts_from = time.monotonic() if self._preparer.is_postponed(worker) else self._started
        return WorkerFacts(
            worker=worker,
            open_messages=messages,
            shim_connected=core.shims.is_connected(worker),
            alone_since=self._alone_since(worker),
            cgroup_populated=await self._is_still_populated(worker),
            has_proxy=core.paths.proxy_unit(worker.run_id) in units.proxies,
            has_unread=has_unread,
            login=await self._runner.login_state(worker) if needs_login else None,
            shim_deadline=await self._shim_deadline(worker),
            obstacle=await self._obstacle(worker),
            start_counts_from=start_counts_from,
            workspace_held_until=core.records.workspaces.held_until(worker),
        )

    def _alone_since(self, worker: Worker) -> float | None:
        """Return when this daemon started, if a worker needs a caller and that caller has not reconnected."""
        needs_caller = worker.tethered or worker.at_terminal
        if not needs_caller or self._core.callers.is_present(worker.spawn_id):
            return None
        return time.time() - (time.monotonic() - self._started)

    async def _is_still_populated(self, worker: Worker) -> bool:
        if worker.state is not State.STOPPING or worker.cgroup is None:
            return False
        return await self._runner.is_populated(worker.cgroup)

    async def _shim_deadline(self, worker: Worker) -> float | None:
        shims = self._core.shims
        if worker.state not in READY or shims.is_connected(worker):
            return None
        if worker.sandbox == "namespaces" and not await self._runner.has_runtime_dir(worker.run_id):
            return 0  # Its sandbox shows the deleted folder of the socket, and will never show the new one.
        return max(shims.last_seen(worker) or 0, self._started) + _SHIM_AWAY_SECONDS

    async def _obstacle(self, worker: Worker) -> str | None:
        if worker.state not in (State.QUEUED, State.HIBERNATED) or worker.at_terminal or worker.launch.placement:
            return None
        return None if await self._core.runner.find_program(worker) else reasons.program_missing(worker)
