"""Decides what to do next, as a pure function of the records, the units and the time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from fleet.errors import ErrorCode
from fleet.model.message import Message
from fleet.model.reason import Reason
from fleet.model.states import READY, Delivery, State
from fleet.model.unit import Unit
from fleet.model.worker import Worker
from fleet.reconcile import actions, capacity, lease, logins, reasons
from fleet.reconcile.actions import Action, Directive, FleetFacts, Recheck, WorkerFacts

# After a restart of the daemon, the caller of `run` has this long to come back.
TETHER_SECONDS = 10
# This matters only while a killed process is stuck in the kernel, when systemd has no more to tell us.
_RECHECK_SECONDS = 1
# A timer stands still while the machine is suspended, and a provider's clock does not.
_LONGEST_SLEEP_SECONDS = 60


class Decision(NamedTuple):
    """Holds the actions to take now, and the time of day at which to decide again if nothing else happens."""

    actions: list[Action]
    deadline: float | None


def reconcile(workers: Sequence[WorkerFacts], units: Mapping[str, Unit], now: float, fleet: FleetFacts) -> Decision:
    """Apply every rule to the workers and their units."""
    rules = _WorkerRules(now, fleet, _accounts_probing_a_limit(workers, fleet))
    directives = [directive for facts in workers for directive in rules.directives(facts, units.get(facts.worker.unit))]
    directives += capacity.directives(workers, now, fleet)
    directives += _clear_stray_units(workers, units)

    to_take: list[Action] = []
    for directive in directives:
        is_repeat = isinstance(directive, actions.RenewLogin) and directive in to_take
        if isinstance(directive, Action) and not is_repeat:
            to_take.append(directive)
    times = [directive.at for directive in directives if isinstance(directive, Recheck) and directive.at < math.inf]
    return Decision(to_take, min(times, default=None))


class _WorkerRules:
    """Applies the rules that concern one worker at a time, for one call of `reconcile`."""

    def __init__(self, now: float, fleet: FleetFacts, probing_accounts: set[str]) -> None:
        self._now = now
        self._fleet = fleet
        # An account joins this set when one of its messages is offered after a cool-down, and the others then wait.
        self._probing_accounts = probing_accounts

    def directives(self, facts: WorkerFacts, unit: Unit | None) -> Iterator[Directive]:
        """Yield the directives for one worker."""
        worker = facts.worker
        has_run = worker.state not in (State.QUEUED, State.HIBERNATED)
        caller_deadline = math.inf if facts.alone_since is None else facts.alone_since + TETHER_SECONDS
        if worker.state is State.STOPPING:
            yield from self._while_stopping(facts, unit)
        elif has_run and unit and unit.exit:
            yield actions.UnitDied(worker, unit.exit)
        elif has_run and unit is None and worker.unit_requested:
            yield actions.BeginStop(worker, State.LOST, reasons.unit_gone(worker))
        elif self._now >= caller_deadline:
            yield actions.LeaveTerminal(worker) if worker.at_terminal else _stop(worker, "its caller went away")
        else:
            if facts.alone_since is not None:
                yield Recheck(caller_deadline)
            if worker.state is State.STARTING:
                yield from self._while_starting(facts, unit)
            elif worker.state in READY:
                yield from self._while_ready(facts)

    def _while_starting(self, facts: WorkerFacts, unit: Unit | None) -> Iterator[Directive]:
        worker = facts.worker
        deadline = max(worker.clock.started, facts.start_counts_from) + worker.launch.start_seconds
        if self._fleet.tick >= deadline:
            yield actions.BeginStop(worker, State.FAILED, reasons.no_handshake(worker))
            return
        yield self._recheck_at_tick(deadline)
        if unit is None:
            yield actions.StartUnit(worker)

    def _while_ready(self, facts: WorkerFacts) -> Iterator[Directive]:
        worker = facts.worker
        if worker.has_no_harness != bool(worker.at_terminal):
            yield actions.SwitchTerminalMode(worker)
        elif worker.has_no_harness:
            yield from logins.keep_fresh(facts, self._now).directives
        elif facts.shim_deadline is not None and self._fleet.tick >= facts.shim_deadline:
            yield actions.GiveUpOnShim(worker)
        else:
            if facts.shim_deadline is not None:
                yield self._recheck_at_tick(facts.shim_deadline)
            yield from lease.directives(facts, self._now, self._fleet)
            yield from self._next_work(facts)

    def _next_work(self, facts: WorkerFacts) -> Iterator[Directive]:
        worker = facts.worker
        texts = [message for message in facts.open_messages if message.kind == "text"]
        refusal = reasons.over_budget(worker) if worker.over_budget else self._fleet.daily_refusal
        if refusal and texts:
            for message in texts:
                if message.state is Delivery.QUEUED:
                    yield actions.Refuse(worker, message, refusal)
                elif not message.interrupted_by:
                    yield actions.Interrupt(worker, message)
        elif _is_due_for_its_grants(facts):
            yield actions.RestartForGrant(worker)
        elif facts.open_messages:
            yield from self._deliver(facts)
        elif facts.has_unread and worker.is_long_lived:
            yield actions.DeliverInbox(worker)
        elif worker.launch.one_shot and not worker.tethered:
            yield _stop(worker, "its one task ended")

    def _deliver(self, facts: WorkerFacts) -> Iterator[Directive]:
        """Offer the next message. One is in flight at a time, but a steer may join it."""
        login = logins.keep_fresh(facts, self._now)
        yield from login.directives
        if login.is_renewing or not facts.shim_connected:
            return
        queued = [message for message in facts.open_messages if message.state is Delivery.QUEUED]
        if len(queued) == len(facts.open_messages):
            if self._fleet.tick < facts.workspace_held_until:
                yield self._recheck_at_tick(facts.workspace_held_until)
                return
            yield from self._offer_or_hold(facts.worker, queued[0])
        elif any(message.state is Delivery.SEEN for message in facts.open_messages):
            # A steer waits until the turn has begun, or it might start one of its own.
            yield from (actions.Offer(facts.worker, message) for message in queued if message.steer)

    def _offer_or_hold(self, worker: Worker, message: Message) -> Iterator[Directive]:
        """Offer a message that begins a turn, unless the worker's account is in a cool-down."""
        if message.switch == "under_way":  # A worker on another harness is answering it.
            return
        cooldown = self._fleet.cooldowns.get(worker.account_key)
        will_not_wait = worker.launch.on_limit == "fail"
        # Where the reset is only our guess, a caller that won't wait gets its one try.
        if cooldown is None or message.kind != "text" or (will_not_wait and not cooldown.is_stated):
            yield actions.Offer(worker, message)
        elif self._now >= cooldown.until and (will_not_wait or worker.account_key not in self._probing_accounts):
            self._probing_accounts.add(worker.account_key)
            yield actions.Offer(worker, message)
        elif will_not_wait:
            yield actions.RefuseForLimit(worker, message, cooldown.until)
        else:
            if worker.limited_until != cooldown.until:
                yield actions.WaitForLimit(worker, cooldown.until)
            if self._now < cooldown.until:
                yield Recheck(min(cooldown.until, self._now + _LONGEST_SLEEP_SECONDS))

    def _while_stopping(self, facts: WorkerFacts, unit: Unit | None) -> Iterator[Directive]:
        if unit and unit.running:
            if not unit.stopping:
                yield actions.StopUnit(facts.worker.unit)
        elif facts.cgroup_populated or facts.has_proxy:
            yield Recheck(self._now + _RECHECK_SECONDS)
        else:
            yield actions.Finish(facts.worker)

    def _recheck_at_tick(self, tick: float) -> Recheck:
        return Recheck(self._now + (tick - self._fleet.tick))


def _is_due_for_its_grants(facts: WorkerFacts) -> bool:
    """Return whether a worker has grants that take a new run, and is between turns."""
    worker = facts.worker
    if worker.pending_grant is None or worker.pending_grant.is_held or not (worker.is_long_lived and worker.resumable):
        return False
    return all(message.state is Delivery.QUEUED for message in facts.open_messages)


def _accounts_probing_a_limit(workers: Sequence[WorkerFacts], fleet: FleetFacts) -> set[str]:
    """Return the accounts whose cool-down is over, and for which one message is finding out if the limit is too."""
    accounts = set()
    for facts in workers:
        cooldown = fleet.cooldowns.get(facts.worker.account_key)
        in_flight = (message for message in facts.open_messages if message.state is not Delivery.QUEUED)
        if cooldown and any(message.offered_at >= cooldown.until for message in in_flight):
            accounts.add(facts.worker.account_key)
    return accounts


def _clear_stray_units(workers: Sequence[WorkerFacts], units: Mapping[str, Unit]) -> Iterator[Directive]:
    """Stop or release each unit that belongs to none of the workers."""
    recorded = {facts.worker.unit for facts in workers}
    for name, unit in units.items():
        if name not in recorded and not unit.stopping:
            yield actions.StopUnit(name) if unit.running else actions.ReleaseUnit(name)


def _stop(worker: Worker, why: str) -> actions.BeginStop:
    return actions.BeginStop(worker, State.STOPPED, Reason(code=ErrorCode.STOPPED, message=why))
