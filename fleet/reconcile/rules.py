"""What to do next, as a pure function of the records, the units and the time."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator, Mapping, Sequence

from fleet.errors import ErrorCode
from fleet.model.message import Message
from fleet.model.reason import Reason
from fleet.model.states import READY, Delivery, State
from fleet.model.worker import Worker
from fleet.reconcile import actions as act
from fleet.reconcile import capacity, lease, reasons
from fleet.reconcile.actions import Action, FleetFacts, Step, WorkerFacts
from fleet.systemd.units import Unit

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
    records: Sequence[WorkerFacts], units: Mapping[str, Unit], now: float, facts: FleetFacts
) -> tuple[list[Action], float | None]:
    """Returns the actions, and the time at which to look again if nothing else happens."""
    # The accounts whose limit has reset, and for which one message is finding out whether that is so.
    is_probing_limit = {
        record.worker.account_key
        for record in records
        if (cooldown := facts.cooldowns.get(record.worker.account_key))
        and any(m.state is not Delivery.QUEUED and m.offered_at >= cooldown.until for m in record.open_messages)
    }
    steps = [
        step for each in records for step in _steps(each, units.get(each.worker.unit), now, facts, is_probing_limit)
    ]
    steps += capacity.steps(records, now, facts)
    recorded = {record.worker.unit for record in records}
    for name, unit in units.items():
        if name not in recorded and not unit.stopping:
            steps.append(act.StopUnit(name) if unit.running else act.ReleaseUnit(name))
    actions: list[Action] = []
    for step in steps:
        if not isinstance(step, float | int) and not (isinstance(step, act.RenewLogin) and step in actions):
            actions.append(step)
    return actions, min((step for step in steps if isinstance(step, float | int) and step < math.inf), default=None)


def _steps(
    record: WorkerFacts, unit: Unit | None, now: float, facts: FleetFacts, is_probing_limit: set[str]
) -> Iterator[Step]:
    worker = record.worker
    has_a_run = worker.state not in (State.QUEUED, State.HIBERNATED)
    if worker.state is State.STOPPING:
        yield from _while_stopping(record, unit, now)
    elif has_a_run and unit and unit.exit:
        yield act.UnitDied(worker, unit.exit)
    elif has_a_run and unit is None and worker.unit_requested:
        message = "its unit is gone: the machine restarted, you logged out, or someone stopped it"
        yield act.BeginStop(worker, State.LOST, Reason(code=ErrorCode.LOST, message=message))
    elif record.alone_since is not None and now >= record.alone_since + TETHER_SECONDS:
        reason = Reason(code=ErrorCode.STOPPED, message="its caller went away")
        yield act.LeaveTerminal(worker) if worker.at_terminal else act.BeginStop(worker, State.STOPPED, reason)
    else:
        if record.alone_since is not None:
            yield record.alone_since + TETHER_SECONDS
        if worker.state is State.STARTING:
            yield from _while_starting(record, unit, now, facts.tick)
        elif worker.state in READY and worker.has_no_harness != bool(worker.at_terminal):
            yield act.SwitchTerminalMode(worker)
        elif worker.state in READY and worker.has_no_harness:
            yield from _keep_login_fresh(record, now)
        elif worker.state in READY and record.shim_deadline is not None and facts.tick >= record.shim_deadline:
            yield act.GiveUpOnShim(worker)
        elif worker.state in READY:
            if record.shim_deadline is not None:
                yield now + record.shim_deadline - facts.tick
            yield from lease.steps(record, now, facts)
            yield from _while_ready(record, now, facts, is_probing_limit)


def _while_starting(record: WorkerFacts, unit: Unit | None, now: float, tick: float) -> Iterator[Step]:
    worker = record.worker
    left = max(worker.clock.started, record.start_counts_from) + worker.launch.start_seconds - tick
    if left <= 0:
        reason = Reason(
            code=ErrorCode.NO_HANDSHAKE,
            message=f"the harness did not answer its handshake in {worker.launch.start_seconds:g} s",
            hint="on a slow machine, raise AGENT_FLEET_START_TIMEOUT",
        )
        yield act.BeginStop(worker, State.FAILED, reason)
        return
    yield now + left
    if unit is None:
        yield act.StartUnit(worker)


def _while_ready(record: WorkerFacts, now: float, facts: FleetFacts, is_probing_limit: set[str]) -> Iterator[Step]:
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
                else _offer_or_hold(worker, message, now, facts, is_probing_limit)
            )
    elif record.has_unread and worker.is_long_lived:
        yield act.DeliverInbox(worker)
    elif worker.launch.one_shot and not worker.tethered:
        yield act.BeginStop(worker, State.STOPPED, Reason(code=ErrorCode.STOPPED, message="its one task ended"))


def _offer_or_hold(
    worker: Worker, message: Message, now: float, facts: FleetFacts, is_probing_limit: set[str]
) -> Iterator[Step]:
    cooldown, fails = facts.cooldowns.get(worker.account_key), worker.launch.on_limit == "fail"
    # Where the reset is only our guess, a caller that won't wait gets its one try.
    if cooldown is None or message.kind != "text" or (fails and not cooldown.is_stated):
        yield act.Offer(worker, message)
    elif now >= cooldown.until and (fails or worker.account_key not in is_probing_limit):
        is_probing_limit.add(worker.account_key)
        yield act.Offer(worker, message)
    elif fails:
        yield act.RefuseForLimit(worker, message, cooldown.until)
    else:
        yield from [act.WaitForLimit(worker, cooldown.until)] if worker.limited_until != cooldown.until else []
        yield from [min(cooldown.until, now + _LONGEST_SLEEP_SECONDS)] if now < cooldown.until else []


def _keep_login_fresh(record: WorkerFacts, now: float) -> Generator[Step, None, bool]:
    """Only while it is needed, so an idle worker sets no timer. Returns whether messages must wait."""
    worker, login = record.worker, record.login
    if login is None or (worker.limited_until or 0) > now:
        return False
    is_renewing = yield from _renew_if_due(record, login, now)
    # A person is let in by the first token, since an interface may read its login only once.
    if login.token != worker.token and not (is_renewing and worker.has_no_harness and worker.token is None):
        yield act.InstallToken(worker, login.token)
    return is_renewing


def _renew_if_due(record: WorkerFacts, login: act.LoginState, now: float) -> Generator[Step, None, bool]:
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
    yield act.RenewLogin(login.keeper, worker, login.token if rejected else None) if rejected or now >= due else due
    return rejected or now >= due


def _while_stopping(record: WorkerFacts, unit: Unit | None, now: float) -> Iterator[Step]:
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
