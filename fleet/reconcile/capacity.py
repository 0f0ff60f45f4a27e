"""Decides which workers may start, in what order, and which idle ones hibernate to make room for them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fleet.model.states import AWAKE, State
from fleet.model.worker import Worker
from fleet.reconcile import lease, restarts
from fleet.reconcile.actions import BeginRun, Directive, FleetFacts, Hibernate, Queue, Recheck, Reserve, WorkerFacts

# Nothing tells us of a change to the config, or that a worker's leftover processes have ended.
_RECHECK_SECONDS = 2


def directives(workers: Sequence[WorkerFacts], now: float, fleet: FleetFacts) -> Iterator[Directive]:
    """Yield the directives for all the workers that are waiting to start."""
    candidates = []
    for facts in filter(_wants_to_run, workers):
        worker = facts.worker
        backoff_seconds = restarts.backoff_left(worker, now, fleet.tick)
        if backoff_seconds > 0:
            yield Recheck(now + backoff_seconds)
        elif facts.obstacle:
            yield from _keep_queued(worker, facts.obstacle, now, needs_help=True)
        elif not worker.launch.placement:
            candidates.append(worker)
        elif worker.runs_on:  # Nomad has found room for it, so the home's limits do not apply.
            yield BeginRun(worker)
        elif worker.reservation is None:
            yield Reserve(worker)
    if candidates:
        candidates.sort(key=lambda worker: _place_in_queue(worker, now))
        yield from _begin_runs(candidates, workers, now=now, fleet=fleet)


def _begin_runs(
    candidates: Sequence[Worker], workers: Sequence[WorkerFacts], *, now: float, fleet: FleetFacts
) -> Iterator[Directive]:
    """Begin a run of each candidate if there is room. Otherwise make room for it, or keep it queued."""
    harness_limits = fleet.config.max_workers_per_harness
    awake = [each.worker for each in workers if each.worker.state in AWAKE and not each.worker.launch.is_utility]
    # Each of these workers is stopping or can be hibernated, which frees one place.
    leaving = [worker for worker in awake if worker.state is State.STOPPING] + _able_to_hibernate(workers, fleet)

    for worker in candidates:
        harness = worker.launch.harness
        harness_limit = harness_limits.get(harness, fleet.max_workers)
        harness_is_full = sum(each.launch.harness == harness for each in awake) >= harness_limit
        has_room = not harness_is_full and len(awake) < fleet.max_workers
        if has_room or _is_exempt(worker, awake, fleet):
            if not worker.launch.is_utility:
                awake.append(worker)
            yield BeginRun(worker)
            continue
        replaced = next((each for each in leaving if not harness_is_full or each.launch.harness == harness), None)
        if replaced:
            leaving.remove(replaced)
            if replaced.state is State.IDLE:
                yield Hibernate(replaced)
        elif harness_is_full and harness in harness_limits:
            yield from _keep_queued(worker, f"maxWorkersPerHarness.{harness} is {harness_limit}", now)
        else:
            yield from _keep_queued(worker, f"maxWorkers is {fleet.max_workers}", now)


def _keep_queued(worker: Worker, why: str, now: float, *, needs_help: bool = False) -> Iterator[Directive]:
    if worker.state is not State.QUEUED or worker.held_by != why:
        yield Queue(worker, why, needs_help)
    yield Recheck(now + _RECHECK_SECONDS)


def _wants_to_run(facts: WorkerFacts) -> bool:
    worker = facts.worker
    is_needed = bool(facts.open_messages or facts.has_unread or worker.at_terminal)
    return worker.state is State.QUEUED or (worker.state is State.HIBERNATED and is_needed)


def _place_in_queue(worker: Worker, now: float) -> tuple[bool, float]:
    """Return a queued worker's sort key. A time in the future is from before a clock change, so it goes first."""
    queued_at = worker.queued_at or now
    return queued_at <= now, queued_at


def _able_to_hibernate(workers: Sequence[WorkerFacts], fleet: FleetFacts) -> list[Worker]:
    """Return the idle workers that could hibernate now, with the one that has been idle longest first."""
    if not fleet.config.hibernate_after_minutes:
        return []
    able = [
        facts.worker
        for facts in workers
        if lease.may_hibernate(facts) and lease.next_leftover_check(facts.worker, fleet.config) <= fleet.tick
    ]
    return sorted(able, key=lambda worker: worker.clock.idle_since)


def _is_exempt(worker: Worker, awake: list[Worker], fleet: FleetFacts) -> bool:
    """Return whether a worker may exceed the limits because something waits for it, which could otherwise deadlock."""
    if worker.launch.is_utility or worker.at_terminal or worker.id in fleet.awaited:
        return True
    # A controller that is busy may be waiting for its children, so one of them can always run.
    if not worker.parent or any(each.parent == worker.parent for each in awake):
        return False
    return any(each.mailbox == worker.parent and each.state is not State.IDLE for each in awake)
