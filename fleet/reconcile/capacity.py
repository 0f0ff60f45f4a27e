"""The rules of admission: who may start, in what order, and who sleeps to make room. Pure."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fleet.model.states import AWAKE, State
from fleet.model.worker import Worker
from fleet.reconcile import lease
from fleet.reconcile.actions import Admit, FleetFacts, Hibernate, Queue, Step, WorkerFacts

# Nothing tells us of a change to the config, or that a worker's leftover processes have ended.
_RECHECK_SECONDS = 2


def steps(records: Sequence[WorkerFacts], now: float, facts: FleetFacts) -> Iterator[Step]:
    wanting = []
    for record in filter(_wants_to_run, records):
        worker = record.worker
        if (seconds := _backoff_left(worker, now, facts.tick)) > 0:
            yield now + seconds
        elif record.obstacle:
            if (worker.state, worker.held_by) != (State.QUEUED, record.obstacle):
                yield Queue(worker, record.obstacle, needs_help=True)
            yield now + _RECHECK_SECONDS
        else:
            wanting.append(worker)
    if not wanting:
        return
    # A time in the future is from before the clock was set back, and so is older than all the others.
    wanting.sort(key=lambda each: ((each.queued_at or now) <= now, each.queued_at or now))
    config = facts.config
    awake = [r.worker for r in records if r.worker.state in AWAKE and not r.worker.launch.is_utility]
    # Each of these leaves, or can be made to, and so is room for one more. The longest idle goes first.
    leaving = [worker for worker in awake if worker.state is State.STOPPING]
    resting = [r.worker for r in records if config.hibernate_after_minutes and lease.may_hibernate(r)]
    resting = [worker for worker in resting if lease.next_look_at_leftovers(worker, config) <= facts.tick]
    leaving += sorted(resting, key=lambda worker: worker.clock.idle_since)

    for worker in wanting:
        harness = worker.launch.harness
        limit = config.max_workers_per_harness.get(harness, facts.max_workers)
        harness_is_full = sum(each.launch.harness == harness for each in awake) >= limit
        if _is_exempt(worker, awake, facts) or not (harness_is_full or len(awake) >= facts.max_workers):
            awake += [] if worker.launch.is_utility else [worker]
            yield Admit(worker)
        elif other := next((each for each in leaving if not harness_is_full or each.launch.harness == harness), None):
            leaving.remove(other)
            yield from [Hibernate(other)] if other.state is State.IDLE else []
        else:
            is_own_limit = harness_is_full and harness in config.max_workers_per_harness
            why = f"maxWorkersPerHarness.{harness} is {limit}" if is_own_limit else f"maxWorkers is {facts.max_workers}"
            yield from [Queue(worker, why)] if (worker.state, worker.held_by) != (State.QUEUED, why) else []
            yield now + _RECHECK_SECONDS


def _wants_to_run(record: WorkerFacts) -> bool:
    worker = record.worker
    is_needed = bool(record.open_messages or record.has_unread or worker.at_terminal)
    return worker.state is State.QUEUED or (worker.state is State.HIBERNATED and is_needed)


def _backoff_left(worker: Worker, now: float, tick: float) -> float:
    """Return how many seconds a worker must still wait before its restart."""
    clock = worker.clock
    if worker.state is not State.QUEUED:
        return 0
    if clock.backoff_until:
        # After a reboot, the monotonic clock has started again.
        return clock.backoff_until - tick if tick >= clock.backoff_from else 0
    # Release 0.1.0 stored only the time of day.
    return worker.not_before - now if now >= (worker.queued_at or 0) else 0


def _is_exempt(worker: Worker, awake: list[Worker], facts: FleetFacts) -> bool:
    """Whoever waits for it holds a place meanwhile, and without this might hold it for ever."""
    is_only_child = worker.parent and not any(each.parent == worker.parent for each in awake)
    has_its_place = is_only_child and any(
        each.mailbox == worker.parent and each.state is not State.IDLE for each in awake
    )
    return worker.launch.is_utility or worker.id in facts.awaited or bool(has_its_place or worker.at_terminal)
