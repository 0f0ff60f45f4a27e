"""What to do next, as a pure function of the records, the units and the time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from fleet.store.records import Message, Reason, Worker
from fleet.store.states import READY, Delivery, State
from fleet.systemd.units import Exit, Unit

# After a restart of the daemon, how long the caller of `run` has to come back.
TETHER_SECONDS = 10
# Only while a killed process is stuck in the kernel, when systemd has no more to tell us.
RECHECK_SECONDS = 1
# How often to try a login that stays due, and how long messages wait for one keeper.
RENEW_AGAIN_SECONDS = 60
RENEWAL_WAIT_SECONDS = 120


@dataclass(frozen=True)
class Login:
    """The user's subscription login, as it is on disk now."""

    keeper: str
    token: str
    renew_at: float
    renewing_since: float | None = None
    last_renewal: float | None = None


@dataclass(frozen=True)
class Record:
    """A live worker, and what the daemon knows beside the database."""

    worker: Worker
    open_messages: Sequence[Message] = ()
    shim_connected: bool = False
    # When a tethered worker's caller was last there, or None while it still is.
    alone_since: float | None = None
    cgroup_populated: bool = False
    # systemd stops it by itself, once the worker's unit has gone.
    has_proxy: bool = False
    has_letters: bool = False
    login: Login | None = None


@dataclass(frozen=True)
class StartUnit:
    worker: Worker


@dataclass(frozen=True)
class Offer:
    worker: Worker
    message: Message


@dataclass(frozen=True)
class HandOver:
    """Its unread letters, as a message."""

    worker: Worker


@dataclass(frozen=True)
class HandOut:
    worker: Worker
    token: str


@dataclass(frozen=True)
class Renew:
    """Equal for all the workers of one login, so that it is done once."""

    keeper: str
    worker: Worker = field(compare=False)
    rejected: str | None = field(compare=False)


@dataclass(frozen=True)
class BeginStop:
    worker: Worker
    ending: State
    reason: Reason


@dataclass(frozen=True)
class UnitDied:
    worker: Worker
    exit: Exit


@dataclass(frozen=True)
class StopUnit:
    unit: str


@dataclass(frozen=True)
class Finish:
    worker: Worker


@dataclass(frozen=True)
class ReleaseUnit:
    unit: str


Action = StartUnit | Offer | HandOver | HandOut | Renew | BeginStop | UnitDied | StopUnit | Finish | ReleaseUnit


def reconcile(records: Sequence[Record], units: Mapping[str, Unit], now: float) -> tuple[list[Action], float | None]:
    """Returns the actions, and the time at which to look again if nothing else happens."""
    controllers = {record.worker.mailbox for record in records if record.worker.state is not State.STOPPING}
    steps = [step for record in records for step in _steps(record, units.get(record.worker.unit), controllers, now)]
    recorded = {record.worker.unit for record in records}
    for name, unit in units.items():
        if name not in recorded and not unit.stopping:
            steps.append(StopUnit(name) if unit.running else ReleaseUnit(name))
    actions: list[Action] = []
    for step in steps:
        if not isinstance(step, float | int) and not (isinstance(step, Renew) and step in actions):
            actions.append(step)
    return actions, min((step for step in steps if isinstance(step, float | int) and step < math.inf), default=None)


def _steps(record: Record, unit: Unit | None, controllers: set[str], now: float) -> Iterator[Action | float]:
    """Actions for one worker, and deadlines."""
    worker = record.worker
    if worker.state is State.STOPPING:
        yield from _while_stopping(record, unit, now)
    elif unit and unit.exit:
        yield UnitDied(worker, unit.exit)
    elif unit is None and worker.unit_requested:
        message = "its unit is gone: the machine restarted, you logged out, or someone stopped it"
        yield BeginStop(worker, State.LOST, Reason(code="lost", message=message))
    elif worker.parent and worker.parent not in controllers:
        yield BeginStop(worker, State.STOPPED, Reason(code="stopped", message=f"its manager, {worker.manager}, ended"))
    elif record.alone_since is not None and now >= record.alone_since + TETHER_SECONDS:
        yield BeginStop(worker, State.STOPPED, Reason(code="stopped", message="its caller went away"))
    else:
        if record.alone_since is not None:
            yield record.alone_since + TETHER_SECONDS
        if worker.state is State.STARTING:
            yield from _while_starting(worker, unit, now)
        elif worker.state in READY and record.open_messages:
            yield from _while_there_is_work(record, now)
        elif worker.state is State.IDLE and record.has_letters and worker.takes_letters:
            yield HandOver(worker)
        elif worker.state in READY and worker.launch.one_shot and not worker.tethered:
            yield BeginStop(worker, State.STOPPED, Reason(code="stopped", message="its one task ended"))


def _while_starting(worker: Worker, unit: Unit | None, now: float) -> Iterator[Action | float]:
    deadline = worker.started_at + worker.launch.start_seconds
    if now >= deadline:
        reason = Reason(
            code="no_handshake",
            message=f"the harness did not answer its handshake in {worker.launch.start_seconds:g} s",
            hint="on a slow machine, raise AGENT_FLEET_START_TIMEOUT",
        )
        yield BeginStop(worker, State.FAILED, reason)
        return
    yield deadline
    if unit is None:
        yield StartUnit(worker)


def _while_there_is_work(record: Record, now: float) -> Iterator[Action | float]:
    """A login is kept fresh only while it is needed, so an idle worker sets no timer."""
    worker, login = record.worker, record.login
    if login:
        if login.token != worker.token:
            yield HandOut(worker, login.token)
        last = -math.inf if login.last_renewal is None else login.last_renewal
        due = max(login.renew_at, last + RENEW_AGAIN_SECONDS)
        rejected = any(m.rejected_at and m.rejected_at > last and m.token == login.token for m in record.open_messages)
        if login.renewing_since is not None:
            if now < login.renewing_since + RENEWAL_WAIT_SECONDS:
                yield login.renewing_since + RENEWAL_WAIT_SECONDS
                return
        elif rejected or now >= due:
            yield Renew(login.keeper, worker, login.token if rejected else None)
            return
        else:
            yield due
    if record.shim_connected:
        yield from (Offer(worker, message) for message in _deliverable(record.open_messages))


def _while_stopping(record: Record, unit: Unit | None, now: float) -> Iterator[Action | float]:
    if unit and unit.running:
        if not unit.stopping:
            yield StopUnit(record.worker.unit)
    elif record.cgroup_populated or record.has_proxy:
        yield now + RECHECK_SECONDS
    else:
        yield Finish(record.worker)


def _deliverable(messages: Sequence[Message]) -> list[Message]:
    """One message is in flight at a time, but a steer may join it."""
    queued = [message for message in messages if message.state is Delivery.QUEUED]
    in_flight = [message for message in messages if message.state is not Delivery.QUEUED]
    if not in_flight:
        return queued[:1]
    # Not before the turn has begun, or the steer might start one of its own.
    if any(message.state is Delivery.SEEN for message in in_flight):
        return [message for message in queued if message.steer]
    return []
