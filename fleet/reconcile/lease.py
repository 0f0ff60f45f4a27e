"""The rules for a worker that is awake: its lease, its time, and when it sleeps. Pure, and on the monotonic clock."""

from __future__ import annotations

import math
from collections.abc import Iterator

from fleet.config.keys import Config
from fleet.errors import ErrorCode
from fleet.model.reason import Reason
from fleet.model.states import Delivery, State
from fleet.model.worker import Worker
from fleet.reconcile.actions import (
    Action,
    Checkpoint,
    Expire,
    FleetFacts,
    Hibernate,
    MarkStalled,
    SendNudge,
    Step,
    WorkerFacts,
)

# How often to look whether the processes that keep a worker awake are still there.
LEFTOVER_SECONDS = 60


def steps(record: WorkerFacts, now: float, facts: FleetFacts) -> Iterator[Step]:
    if record.quiet_until is not None and facts.tick < record.quiet_until:
        yield now + record.quiet_until - facts.tick
        return
    for due, action in _due(record, facts):
        yield action if facts.tick >= due else now + due - facts.tick


def quiet_until(record: WorkerFacts, facts: FleetFacts) -> float:
    return min((due for due, _ in _due(record, facts)), default=math.inf)


def expiry(worker: Worker, config: Config) -> float | None:
    """When it is stopped, unless it is active first. None while it has no lease, or that is paused."""
    if worker.launch.persistent or worker.is_paused or worker.state not in (State.IDLE, State.WORKING):
        return None
    return worker.clock.active + 60 * (config.idle_timeout_minutes + config.cleanup_grace_minutes)


def may_hibernate(record: WorkerFacts) -> bool:
    worker = record.worker
    is_at_rest = worker.state is State.IDLE and not record.open_messages and not record.has_unread
    return is_at_rest and not worker.at_terminal and worker.is_long_lived and worker.resumable


def next_look_at_leftovers(worker: Worker, config: Config) -> float:
    seen = worker.clock.leftovers_seen
    return -math.inf if seen is None else seen + min(LEFTOVER_SECONDS, 60 * (config.hibernate_after_minutes or 1))


def _due(record: WorkerFacts, facts: FleetFacts) -> Iterator[tuple[float, Action]]:
    worker, clock, config = record.worker, record.worker.clock, facts.config
    if worker.state is State.WAITING:
        return
    if limit := worker.launch.max_runtime:
        reason = Reason(
            code=ErrorCode.MAX_RUNTIME, message=f"it was awake for its maxRuntime of {limit / 60:g} minutes"
        )
        yield clock.started + limit - clock.awake_before, Expire(worker, reason)
    nudges = {name: nudge for name, nudge in worker.launch.role_policy.nudges.items() if name not in worker.nudged}
    for name, nudge in () if worker.is_paused or worker.over_budget else nudges.items():
        if nudge.on == "idle" and may_hibernate(record):
            yield clock.idle_since + nudge.after_seconds, SendNudge(worker, name)
        elif nudge.on == "stalled" and any(message.state is Delivery.SEEN for message in record.open_messages):
            yield max(clock.active, clock.offered) + nudge.after_seconds, SendNudge(worker, name)
    awaits_a_nudge = (
        not worker.is_paused and not worker.over_budget and any(each.on == "idle" for each in nudges.values())
    )
    if config.hibernate_after_minutes and may_hibernate(record) and not awaits_a_nudge:
        rested = clock.idle_since + 60 * config.hibernate_after_minutes
        yield max(rested, next_look_at_leftovers(worker, config)), Hibernate(worker)
    in_flight = [m for m in record.open_messages if m.state is not Delivery.QUEUED and m.kind == "text"]
    if any(not message.is_checkpoint for message in in_flight) and not worker.stalled and not worker.is_paused:
        silence = worker.launch.role_policy.stall_seconds or 60 * config.stall_after_minutes
        yield max(clock.active, clock.offered) + silence, MarkStalled(worker)
    if (end := expiry(worker, config)) is None:
        return
    minutes = (end - clock.active) / 60
    yield (
        end,
        Expire(worker, Reason(code=ErrorCode.EXPIRED, message=f"its lease ran out, after {minutes:g} idle minutes")),
    )
    if (
        worker.is_long_lived
        and not clock.checkpoint_answered
        and not any(m.is_checkpoint for m in record.open_messages)
    ):
        first = clock.active + 60 * max(0, config.idle_timeout_minutes - config.checkpoint_warning_minutes)
        period = 60 * config.checkpoint_retry_minutes
        # Those that were missed, as while no daemon ran, are not made up for.
        number = max(clock.checkpoints, int((facts.tick - first) // period))
        if max(facts.tick, first + number * period) < end:
            yield first + number * period, Checkpoint(worker, number + 1)
