"""What to do next, as a pure function of the records, the units and the time."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator, Mapping, Sequence

from fleet.store.records import Message, Reason, Worker
from fleet.store.states import READY, Delivery, State
from fleet.systemd.units import Unit
from fleet.workers import actions as act
from fleet.workers import lease, reasons, room
from fleet.workers.actions import Action, Conditions, Record, Step

# After a restart of the daemon, how long the caller of `run` has to come back.
TETHER_SECONDS = 10
# Only while a killed process is stuck in the kernel, when systemd has no more to tell us.
RECHECK_SECONDS = 1
# How often to try a login that stays due, and how long messages wait for one keeper.
RENEW_AGAIN_SECONDS = 60
RENEWAL_WAIT_SECONDS = 120
# A timer stands still while the machine is suspended, and a provider's clock does not.
_LONGEST_SLEEP_SECONDS = 60


def reconcile(
    records: Sequence[Record], units: Mapping[str, Unit], now: float, conditions: Conditions
) -> tuple[list[Action], float | None]:
    """Returns the actions, and the time at which to look again if nothing else happens."""
    # The accounts whose limit has reset, and for which one message is finding out whether that is so.
    on_trial = {
        record.worker.account_key
        for record in records
        if (cooldown := conditions.cooldowns.get(record.worker.account_key))
        and any(m.state is not Delivery.QUEUED and m.offered_at >= cooldown.until for m in record.open_messages)
    }
    steps = [step for each in records for step in _steps(each, units.get(each.worker.unit), now, conditions, on_trial)]
    steps += room.steps(records, now, conditions)
    recorded = {record.worker.unit for record in records}
    for name, unit in units.items():
        if name not in recorded and not unit.stopping:
            steps.append(act.StopUnit(name) if unit.running else act.ReleaseUnit(name))
    actions: list[Action] = []
    for step in steps:
        if not isinstance(step, float | int) and not (isinstance(step, act.Renew) and step in actions):
            actions.append(step)
    return actions, min((step for step in steps if isinstance(step, float | int) and step < math.inf), default=None)


def _steps(record: Record, unit: Unit | None, now: float, conditions: Conditions, on_trial: set[str]) -> Iterator[Step]:
    worker = record.worker
    has_a_run = worker.state not in (State.QUEUED, State.HIBERNATED)
    if worker.state is State.STOPPING:
        yield from _while_stopping(record, unit, now)
    elif has_a_run and unit and unit.exit:
        yield act.UnitDied(worker, unit.exit)
    elif has_a_run and unit is None and worker.unit_requested:
        message = "its unit is gone: the machine restarted, you logged out, or someone stopped it"
        yield act.BeginStop(worker, State.LOST, Reason(code="lost", message=message))
    elif record.alone_since is not None and now >= record.alone_since + TETHER_SECONDS:
        reason = Reason(code="stopped", message="its caller went away")
        yield act.LeaveTerminal(worker) if worker.at_terminal else act.BeginStop(worker, State.STOPPED, reason)
    else:
        if record.alone_since is not None:
            yield record.alone_since + TETHER_SECONDS
        if worker.state is State.STARTING:
            yield from _while_starting(record, unit, now, conditions.tick)
        elif worker.state in READY and worker.is_bare != bool(worker.at_terminal):
            yield act.ChangeHands(worker)
        elif worker.state in READY and worker.is_bare:
            yield from _keep_login_fresh(record, now)
        elif worker.state in READY and record.shim_deadline is not None and conditions.tick >= record.shim_deadline:
            yield act.GiveUpOnShim(worker)
        elif worker.state in READY:
            if record.shim_deadline is not None:
                yield now + record.shim_deadline - conditions.tick
            yield from lease.steps(record, now, conditions)
            yield from _while_ready(record, now, conditions, on_trial)


def _while_starting(record: Record, unit: Unit | None, now: float, tick: float) -> Iterator[Step]:
    worker = record.worker
    left = max(worker.clock.started, record.start_counts_from) + worker.launch.start_seconds - tick
    if left <= 0:
        reason = Reason(
            code="no_handshake",
            message=f"the harness did not answer its handshake in {worker.launch.start_seconds:g} s",
            hint="on a slow machine, raise AGENT_FLEET_START_TIMEOUT",
        )
        yield act.BeginStop(worker, State.FAILED, reason)
        return
    yield now + left
    if unit is None:
        yield act.StartUnit(worker)


def _while_ready(record: Record, now: float, conditions: Conditions, on_trial: set[str]) -> Iterator[Step]:
    worker = record.worker
    if worker.over_budget and (texts := [message for message in record.open_messages if message.kind == "text"]):
        for message in texts:
            if message.state is Delivery.QUEUED:
                yield act.Refuse(worker, message, reasons.over_budget(worker))
            elif not message.interrupted_by:
                yield act.Interrupt(worker, message)
    elif record.open_messages:
        is_renewing = yield from _keep_login_fresh(record, now)
        for message in _deliverable(record.open_messages) if record.shim_connected and not is_renewing else []:
            joins_a_turn = any(each.state is Delivery.SEEN for each in record.open_messages)
            yield from (
                [act.Offer(worker, message)]
                if joins_a_turn
                else _offer_or_hold(worker, message, now, conditions, on_trial)
            )
    elif record.has_letters and worker.takes_letters:
        yield act.HandOver(worker)
    elif worker.launch.one_shot and not worker.tethered:
        yield act.BeginStop(worker, State.STOPPED, Reason(code="stopped", message="its one task ended"))


def _offer_or_hold(
    worker: Worker, message: Message, now: float, conditions: Conditions, on_trial: set[str]
) -> Iterator[Step]:
    cooldown, fails = conditions.cooldowns.get(worker.account_key), worker.launch.on_limit == "fail"
    # Where the reset is only our guess, a caller that won't wait gets its one try.
    if cooldown is None or message.kind != "text" or (fails and not cooldown.is_stated):
        yield act.Offer(worker, message)
    elif now >= cooldown.until and (fails or worker.account_key not in on_trial):
        on_trial.add(worker.account_key)
        yield act.Offer(worker, message)
    elif fails:
        yield act.Refuse(worker, message, reasons.limited(worker, cooldown.until))
    else:
        yield from [act.Hold(worker, cooldown.until)] if worker.limited_until != cooldown.until else []
        yield from [min(cooldown.until, now + _LONGEST_SLEEP_SECONDS)] if now < cooldown.until else []


def _keep_login_fresh(record: Record, now: float) -> Generator[Step, None, bool]:
    """Only while it is needed, so an idle worker sets no timer. Returns whether messages must wait."""
    worker, login = record.worker, record.login
    if login is None or (worker.limited_until or 0) > now:
        return False
    is_renewing = yield from _renew_if_due(record, login, now)
    # A person is let in by the first token, since an interface may read its login only once.
    if login.token != worker.token and not (is_renewing and worker.is_bare and worker.token is None):
        yield act.HandOut(worker, login.token)
    return is_renewing


def _renew_if_due(record: Record, login: act.Login, now: float) -> Generator[Step, None, bool]:
    worker = record.worker
    last = -math.inf if login.last_renewal is None else login.last_renewal
    due = max(login.renew_at, last + RENEW_AGAIN_SECONDS)
    rejected = any(
        # After the clock has been set back, an old rejection must not look newer than every renewal.
        message.rejected_at and last < message.rejected_at <= now and message.token == login.token
        for message in record.open_messages
    )
    if login.renewing_since is not None:
        if is_waiting := now < login.renewing_since + RENEWAL_WAIT_SECONDS:
            yield login.renewing_since + RENEWAL_WAIT_SECONDS
        return is_waiting
    yield act.Renew(login.keeper, worker, login.token if rejected else None) if rejected or now >= due else due
    return rejected or now >= due


def _while_stopping(record: Record, unit: Unit | None, now: float) -> Iterator[Step]:
    if unit and unit.running:
        if not unit.stopping:
            yield act.StopUnit(record.worker.unit)
    elif record.cgroup_populated or record.has_proxy:
        yield now + RECHECK_SECONDS
    else:
        yield act.Finish(record.worker)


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
