"""The rules of admission: who may start, in what order, and who sleeps to make room. Pure."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fleet.store.records import Worker
from fleet.store.states import AWAKE, State
from fleet.workers import lease
from fleet.workers.actions import Admit, Conditions, Hibernate, Queue, Record, Step

# Nothing tells us of a change to the config, or that a worker's leftover processes have ended.
_RECHECK_SECONDS = 2


def steps(records: Sequence[Record], now: float, conditions: Conditions) -> Iterator[Step]:
    yield from (r.worker.not_before for r in records if r.worker.state is State.QUEUED and r.worker.not_before > now)
    if not (wanting := sorted(_wanting_to_run(records, now), key=lambda each: each.queued_at or now)):
        return
    config = conditions.config
    awake = [r.worker for r in records if r.worker.state in AWAKE and not r.worker.launch.is_trial]
    # Each of these leaves, or can be made to, and so is room for one more. The longest idle goes first.
    leaving = [worker for worker in awake if worker.state is State.STOPPING]
    resting = [r.worker for r in records if config.hibernate_after_minutes and lease.may_hibernate(r)]
    resting = [worker for worker in resting if lease.next_look_at_leftovers(worker, config) <= conditions.tick]
    leaving += sorted(resting, key=lambda worker: worker.clock.idle_since)

    for worker in wanting:
        harness = worker.launch.harness
        limit = config.max_workers_per_harness.get(harness, conditions.max_workers)
        harness_is_full = sum(each.launch.harness == harness for each in awake) >= limit
        if _is_exempt(worker, awake, conditions) or not (harness_is_full or len(awake) >= conditions.max_workers):
            awake += [] if worker.launch.is_trial else [worker]
            yield Admit(worker)
        elif other := next((each for each in leaving if not harness_is_full or each.launch.harness == harness), None):
            leaving.remove(other)
            yield from [Hibernate(other)] if other.state is State.IDLE else []
        else:
            is_own_limit = harness_is_full and harness in config.max_workers_per_harness
            why = (
                f"maxWorkersPerHarness.{harness} is {limit}"
                if is_own_limit
                else f"maxWorkers is {conditions.max_workers}"
            )
            yield from [Queue(worker, why)] if (worker.state, worker.held_by) != (State.QUEUED, why) else []
            yield now + _RECHECK_SECONDS


def _wanting_to_run(records: Sequence[Record], now: float) -> Iterator[Worker]:
    for record in records:
        is_woken = record.worker.state is State.HIBERNATED and (
            record.open_messages or record.has_letters or record.worker.at_terminal
        )
        if is_woken or (record.worker.state is State.QUEUED and record.worker.not_before <= now):
            yield record.worker


def _is_exempt(worker: Worker, awake: list[Worker], conditions: Conditions) -> bool:
    """Whoever waits for it holds a place meanwhile, and without this might hold it for ever."""
    is_only_child = worker.parent and not any(each.parent == worker.parent for each in awake)
    has_its_place = is_only_child and any(
        each.mailbox == worker.parent and each.state is not State.IDLE for each in awake
    )
    return worker.launch.is_trial or worker.id in conditions.awaited or bool(has_its_place or worker.at_terminal)
