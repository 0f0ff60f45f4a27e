"""Decides when a ready worker is nudged, hibernated, marked as stalled, asked for a handoff, or stopped.

The times here are on the monotonic clock, apart from `now` and the time in a `Recheck`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from fleet.config.keys import Config
from fleet.errors import ErrorCode
from fleet.model.launch import Nudge
from fleet.model.reason import Reason
from fleet.model.states import Delivery, State
from fleet.model.worker import Worker
from fleet.reconcile.actions import (
    Action,
    Checkpoint,
    Directive,
    Expire,
    FleetFacts,
    Hibernate,
    MarkStalled,
    Recheck,
    SendNudge,
    WorkerFacts,
)

# The processes that keep a worker from hibernating are checked at least this often.
_LEFTOVER_SECONDS = 60


class _Scheduled(NamedTuple):
    due: float
    action: Action


def directives(facts: WorkerFacts, now: float, fleet: FleetFacts) -> Iterator[Directive]:
    """Yield each action that is due, and a recheck for each that is not due yet."""
    if facts.quiet_until is not None and fleet.tick < facts.quiet_until:
        yield Recheck(now + facts.quiet_until - fleet.tick)
        return
    for due, action in _schedule(facts, fleet):
        yield action if fleet.tick >= due else Recheck(now + due - fleet.tick)


def quiet_until(facts: WorkerFacts, fleet: FleetFacts) -> float:
    """Return when the first action is due, if nothing about the worker changes."""
    return min((each.due for each in _schedule(facts, fleet)), default=math.inf)


def expiry(worker: Worker, config: Config) -> float | None:
    """Return when a worker's lease runs out, or None if the worker has no lease or its lease is paused."""
    if worker.launch.persistent or worker.is_paused or worker.state not in (State.IDLE, State.WORKING):
        return None
    return worker.clock.active + 60 * (config.idle_timeout_minutes + config.cleanup_grace_minutes)


def may_hibernate(facts: WorkerFacts) -> bool:
    """Return whether a worker has nothing to do, and could be woken again."""
    worker = facts.worker
    is_at_rest = worker.state is State.IDLE and not facts.open_messages and not facts.has_unread
    return is_at_rest and not worker.at_terminal and worker.is_long_lived and worker.resumable


def silent_since(worker: Worker) -> float:
    """Return when a worker's turn last showed any activity, or else when the turn began."""
    return max(worker.clock.active, worker.clock.offered)


def next_leftover_check(worker: Worker, config: Config) -> float:
    """Return when to try again to hibernate a worker that had left processes running."""
    if worker.clock.leftovers_seen is None:
        return -math.inf
    return worker.clock.leftovers_seen + min(_LEFTOVER_SECONDS, 60 * (config.hibernate_after_minutes or 1))


def _schedule(facts: WorkerFacts, fleet: FleetFacts) -> Iterator[_Scheduled]:
    if facts.worker.state is State.WAITING:
        return
    yield from _runtime_limit(facts.worker)
    yield from _nudges(facts)
    yield from _hibernation(facts, fleet.config)
    yield from _stall(facts, fleet.config)
    yield from _end_of_lease(facts, fleet)


def _runtime_limit(worker: Worker) -> Iterator[_Scheduled]:
    limit = worker.launch.max_runtime
    if limit:
        message = f"it was awake for its maxRuntime of {limit / 60:g} minutes"
        due = worker.clock.started + limit - worker.clock.awake_before
        yield _Scheduled(due, Expire(worker, Reason(code=ErrorCode.MAX_RUNTIME, message=message)))


def _nudges(facts: WorkerFacts) -> Iterator[_Scheduled]:
    worker = facts.worker
    for name, nudge in _pending_nudges(worker).items():
        if nudge.on == "idle" and may_hibernate(facts):
            yield _Scheduled(worker.clock.idle_since + nudge.after_seconds, SendNudge(worker, name))
        elif nudge.on == "stalled" and any(message.state is Delivery.SEEN for message in facts.open_messages):
            yield _Scheduled(silent_since(worker) + nudge.after_seconds, SendNudge(worker, name))


def _pending_nudges(worker: Worker) -> dict[str, Nudge]:
    if worker.is_paused or worker.over_budget:
        return {}
    return {name: nudge for name, nudge in worker.launch.role_policy.nudges.items() if name not in worker.nudged}


def _hibernation(facts: WorkerFacts, config: Config) -> Iterator[_Scheduled]:
    worker = facts.worker
    awaits_nudge = any(nudge.on == "idle" for nudge in _pending_nudges(worker).values())
    if config.hibernate_after_minutes and may_hibernate(facts) and not awaits_nudge:
        idle_long_enough = worker.clock.idle_since + 60 * config.hibernate_after_minutes
        yield _Scheduled(max(idle_long_enough, next_leftover_check(worker, config)), Hibernate(worker))


def _stall(facts: WorkerFacts, config: Config) -> Iterator[_Scheduled]:
    worker = facts.worker
    is_in_turn = any(
        message.state is not Delivery.QUEUED and message.kind == "text" and not message.is_checkpoint
        for message in facts.open_messages
    )
    if is_in_turn and not worker.stalled and not worker.is_paused:
        seconds = worker.launch.role_policy.stall_seconds or 60 * config.stall_after_minutes
        yield _Scheduled(silent_since(worker) + seconds, MarkStalled(worker))


def _end_of_lease(facts: WorkerFacts, fleet: FleetFacts) -> Iterator[_Scheduled]:
    """Schedule the stop at the end of the lease, and the next request for a handoff before it."""
    worker, config = facts.worker, fleet.config
    clock = worker.clock
    end = expiry(worker, config)
    if end is None:
        return
    message = f"its lease ran out, after {(end - clock.active) / 60:g} idle minutes"
    yield _Scheduled(end, Expire(worker, Reason(code=ErrorCode.EXPIRED, message=message)))

    is_being_asked = any(each.is_checkpoint for each in facts.open_messages)
    if not worker.is_long_lived or clock.checkpoint_answered or is_being_asked:
        return
    first_request = clock.active + 60 * max(0, config.idle_timeout_minutes - config.checkpoint_warning_minutes)
    period = 60 * config.checkpoint_retry_minutes
    # The requests that were missed, as while no daemon ran, are skipped.
    requests_before = max(clock.checkpoints, int((fleet.tick - first_request) // period))
    due = first_request + requests_before * period
    if max(fleet.tick, due) < end:
        yield _Scheduled(due, Checkpoint(worker, requests_before + 1))
