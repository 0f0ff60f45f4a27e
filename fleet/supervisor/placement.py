"""Finds a host for each remote worker that wants to run, through a reservation in Nomad."""

from __future__ import annotations

import asyncio
import contextlib
import os
import sqlite3
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NoReturn

from fleet.background import in_the_background
from fleet.errors import FleetError
from fleet.hosts.registry import Host
from fleet.model.states import State
from fleet.model.worker import Reservation, Worker
from fleet.reconcile import actions
from fleet.runner.remote.session_calls import SessionCalls
from fleet.supervisor import placement_choices
from fleet.supervisor.placement_choices import Choices
from fleet.supervisor.placement_room import RoomMaker
from fleet.workers import lifecycle
from fleet.workers.changes import HOSTS, JOURNAL
from fleet.workers.core import Core

if TYPE_CHECKING:
    from fleet.hosts.nomad.reservations import Request, Reservations

# Nothing tells us of a change to the config, or that a worker has begun to wait for another.
_RECHECK_SECONDS = 2
# The links and Nomad's server come up with the daemon. A spawn waits this long for them before it says `queued`.
_START_UP_SECONDS = 15
# Workers change many times a second while they work, and a pass looks at every remote worker.
_SECONDS_BETWEEN_PASSES = 0.01


async def place_forever(
    core: Core,
    *,
    start_server: Callable[[], Awaitable[None]],
    on_drain: Callable[[str], None] = lambda _: None,
    on_stopped: Callable[[Worker], None] = lambda _: None,
) -> NoReturn:
    """Place workers whenever the fleet has hosts. A fleet that has none does not even import the code for Nomad.

    `on_drain` is given the name of a host whose node Nomad has begun to drain. `on_stopped` is given a running worker
    whose reservation someone else has stopped, so that the reservation's task is stopping its unit.
    """

    def find_hosts() -> bool | None:
        if core.hosts.all():
            return True
        with contextlib.suppress(sqlite3.Error):
            _hold_without_hosts(core)
        return None

    while True:
        await core.records.changes.until([HOSTS, JOURNAL], find_hosts)
        # If the server cannot be started, each worker that has to wait says that it is down.
        with contextlib.suppress(FleetError, OSError):
            await start_server()
        await _Placer(core, on_drain=on_drain, on_stopped=on_stopped).run()


def _hold_without_hosts(core: Core) -> None:
    """Say why each remote worker waits in a fleet that has no host, as when it wakes after the last one's removal."""
    for worker in core.records.workers.awake_cache.matching(_waits_for_a_host):
        reason = "; ".join(placement_choices.of_worker(core, worker).obstacles.values())
        if worker.held_by != reason:
            lifecycle.apply(core.records, core.paths, actions.Queue(worker, reason, True))


def _waits_for_a_host(worker: Worker) -> bool:
    return worker.state is State.QUEUED and worker.launch.placement is not None and not worker.runs_on


class _Placer:
    """Keeps the workers' reservations and Nomad's jobs in step.

    Each pass starts from the records and from what Nomad last reported, so a new daemon needs no recovery of its own.
    """

    def __init__(self, core: Core, *, on_drain: Callable[[str], None], on_stopped: Callable[[Worker], None]) -> None:
        self._core = core
        self._on_drain = on_drain
        self._on_stopped = on_stopped
        self._room = RoomMaker(core)
        self._started = time.monotonic()
        self._cluster_keys = core.config_cache.config.hosts.nomad
        self._fleet_id = next(iter(core.hosts.all().values())).fleet_id
        # This holds what was asked of Nomad for each run that has no host yet.
        self._requests: dict[str, Request] = {}
        # An earlier daemon may have posted jobs for these runs, with hosts that are no longer the right ones.
        self._inherited = {worker.reservation.run_id for worker in self._workers() if worker.reservation}
        self._confirming: set[str] = set()
        self._reported_runs: set[str] = set()
        self._draining_hosts: set[str] = set()

    async def run(self) -> None:
        """Make a pass after each change, until the last host is removed or the config names another cluster."""
        from fleet.hosts.nomad.cluster import Cluster
        from fleet.hosts.nomad.reservations import Reservations

        core = self._core
        with core.records.changes.listening() as (topics, has_changes):
            self._nomad: Reservations = Reservations(
                Cluster(core.paths, core.config_cache.config), self._fleet_id, has_changes.set
            )
            async with asyncio.TaskGroup() as tasks:
                following = tasks.create_task(self._nomad.run())
                while self._is_current():
                    topics.clear()
                    has_changes.clear()
                    is_waiting = self._make_pass()
                    await asyncio.sleep(_SECONDS_BETWEEN_PASSES)
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(has_changes.wait(), _RECHECK_SECONDS if is_waiting else None)
                following.cancel()

    def _is_current(self) -> bool:
        """Return whether the fleet still has hosts, in the same cluster. The config is read only if it could matter."""
        hosts = self._core.hosts.all()
        if not any(host.fleet_id == self._fleet_id for host in hosts.values()):
            return False
        may_matter = self._nomad.fault or self._requests
        return not may_matter or self._core.config_cache.config.hosts.nomad == self._cluster_keys

    def _workers(self) -> list[Worker]:
        """Return the workers that have a reservation. Their records are shared, and must not be changed."""
        return [worker for worker in self._core.records.workers.awake() if worker.reservation]

    def _make_pass(self) -> bool:
        """Move each reservation on, and tell Nomad what is wanted. Return whether any worker still has to wait."""
        try:
            self._notice_drains()
            for worker in self._workers():
                if worker.state is not State.QUEUED:
                    self._notice_stop(worker)
                elif worker.runs_on:
                    self._check_unused(worker)
            waiting = [worker for worker in self._workers() if worker.state is State.QUEUED and not worker.runs_on]
            self._room.begin_pass(waiting)
            ahead: list[tuple[Worker, list[Host]]] = []
            for worker in sorted(waiting, key=lambda worker: worker.queued_at or worker.started_at):
                choices = placement_choices.of_worker(self._core, worker, ahead)
                self._place(worker, choices)
                ahead.append((worker, choices.usable))
            workers = {worker.reservation.run_id: worker for worker in self._workers() if worker.reservation}
        except (sqlite3.Error, OSError, FleetError):  # Each command reports a damaged database or list of hosts.
            return True
        self._requests = {
            run_id: request
            for run_id, request in self._requests.items()
            if run_id in workers and not workers[run_id].runs_on
        }
        self._reported_runs &= workers.keys()
        self._nomad.want(self._requests | {run_id: None for run_id in workers if run_id not in self._requests})
        return bool(waiting)

    def _notice_drains(self) -> None:
        draining = {name for name, host in self._core.hosts.all().items() if self._nomad.is_draining(host)}
        for name in sorted(draining - self._draining_hosts):
            self._on_drain(name)
        self._draining_hosts = draining

    def _notice_stop(self, worker: Worker) -> None:
        """Report, once, that the reservation of a run which has begun was stopped from outside."""
        if worker.run_id not in self._reported_runs and self._nomad.was_stopped(worker.run_id):
            self._reported_runs.add(worker.run_id)
            if worker.state is not State.STOPPING:
                self._on_stopped(self._core.records.workers.current(worker))

    def _check_unused(self, worker: Worker) -> None:
        """Make a reservation again if its host has become unreachable, or its job was stopped, before the run began."""
        assert worker.reservation and worker.runs_on
        if worker.launch.is_utility:  # It is needed beside its workspace, and its caller decides how long to wait.
            return
        if not self._core.hosts.is_reachable(worker.runs_on) or self._nomad.was_stopped(worker.reservation.run_id):
            self._reserve_again(worker)

    def _place(self, worker: Worker, choices: Choices) -> None:
        """Ask Nomad for room for a worker, store the host that Nomad has chosen, or store why the worker waits."""
        from fleet.hosts.nomad.reservations import Request

        assert worker.reservation
        run_id = worker.reservation.run_id
        asked = self._requests.get(run_id)
        is_stopped = self._nomad.was_stopped(run_id)
        chosen = next((host for host in choices.usable if host.node_id == self._nomad.node_of(run_id)), None)
        if chosen and not is_stopped:
            if run_id not in self._confirming:
                self._confirming.add(run_id)
                in_the_background(self._settle_if_host_answers(worker, run_id, chosen))
            return
        # A job is never changed, because Nomad may be placing it at that moment.
        if is_stopped or run_id in self._inherited or (asked and _node_ids(asked.hosts) != _node_ids(choices.usable)):
            run_id, asked = self._reserve_again(worker), None
        if choices.usable and not asked:
            unit = choices.usable[0].layout.paths(self._core.paths.config).worker_unit(worker.id, run_id)
            self._requests[run_id] = Request(unit, choices.usable, worker.launch.reserved_mb)
        lacking = self._lacking(run_id, choices)
        if lacking and "memory" in lacking:
            working = [host for host in (*choices.usable, *choices.full) if not self._nomad.problem_of(host)]
            if self._room.make_room(worker, working):
                return
            if host := self._room.host_to_overfill(worker, working):
                self._settle(worker, Reservation(run_id=_new_run_id(), host=host.name))
                return
        self._hold(worker, run_id, choices)

    def _lacking(self, run_id: str, choices: Choices) -> list[str] | None:
        """Return the resources for which a run waits, or None if it is not known to wait for room."""
        lacking = self._nomad.lacking_for(run_id) if choices.usable else None
        if choices.full and not choices.is_undecided and (lacking is not None or not choices.usable):
            return ["memory"]
        return lacking

    async def _settle_if_host_answers(self, worker: Worker, run_id: str, host: Host) -> None:
        """Store the host that Nomad has chosen, once that host has answered a call.

        A link counts as working for some seconds after it has been cut. A run that began on its host in that time
        would have to wait for the host's return, whereas a reservation can simply be made again.
        """
        core = self._core
        try:
            with contextlib.suppress(FleetError, sqlite3.Error):
                await core.hosts.connection(host.name).call(SessionCalls.ping)
                worker = core.records.workers.current(worker)
                is_waiting = worker.state is State.QUEUED and worker.reservation == Reservation(run_id=run_id)
                if is_waiting and host.node_id in _node_ids(placement_choices.of_worker(core, worker).usable):
                    self._settle(worker, Reservation(run_id=run_id, host=host.name))
        finally:
            self._confirming.discard(run_id)

    def _hold(self, worker: Worker, run_id: str, choices: Choices) -> None:
        """Store why a worker has to wait, if that is known yet."""
        nomad, hosts = self._nomad, self._core.hosts
        is_starting_up = time.monotonic() < self._started + _START_UP_SECONDS
        lacking = self._lacking(run_id, choices)
        error = nomad.fault or nomad.refusal_of(run_id)
        if not choices.usable and lacking is None:
            is_brief = choices.is_undecided or any(hosts.state(name).is_connecting for name in choices.obstacles)
            reason = "; ".join(choices.obstacles.values())
        elif error:
            is_brief, reason = is_starting_up, f"{error.message}; {error.hint}"
        elif lacking is not None:
            problems = {host.name: nomad.problem_of(host) for host in (*choices.usable, *choices.full)}
            full = [name for name, problem in problems.items() if not problem]
            is_brief = is_starting_up and not lacking
            reasons = [*_no_room(worker, full, lacking), *filter(None, problems.values()), *choices.obstacles.values()]
            reason = "; ".join(reasons)
        else:
            return
        if not is_brief and worker.held_by != reason:
            current = self._core.records.workers.current(worker)
            with self._core.records.workers.changing(current, needs_reconcile=False):
                current.held_by = reason

    def _reserve_again(self, worker: Worker) -> str:
        """Replace a worker's reservation with one that has no host, and return the new run id.

        The id must change, because the task of the old job stops the unit with the old id when that job is purged.
        """
        reservation = Reservation(run_id=_new_run_id())
        self._settle(worker, reservation)
        return reservation.run_id

    def _settle(self, worker: Worker, reservation: Reservation) -> None:
        current = self._core.records.workers.current(worker)
        with self._core.records.workers.changing(current):
            current.reservation = reservation


def _new_run_id() -> str:
    return os.urandom(6).hex()


def _node_ids(hosts: list[Host]) -> set[str]:
    return {host.node_id for host in hosts}


def _no_room(worker: Worker, full_hosts: list[str], lacking: list[str]) -> list[str]:
    """Return a sentence about the hosts that work but on which Nomad found no room, if there are any."""
    if not full_hosts:
        return []
    names = ", ".join(full_hosts)
    if "memory" in lacking:
        return [f"it needs {worker.launch.reserved_mb:,} MiB, and too little memory is free on {names}"]
    return [f"Nomad has found too little {' and '.join(lacking) or 'room'} on {names}"]
