"""A state machine over reconcile, with the real ledger and database. systemd, the shims and the clock are made up."""

import itertools
from collections import Counter
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from fleet.config.keys import Config
from fleet.errors import FleetError
from fleet.paths import Home
from fleet.store.database import Store
from fleet.store.records import Conversation, Message, Reason
from fleet.store.states import AWAKE, ENDED, OPEN, READY, Delivery, State
from fleet.systemd.units import Exit, Unit
from fleet.workers import actions as act
from fleet.workers import events, lifecycle, reasons
from fleet.workers.ledger import Ledger
from fleet.workers.reconcile import reconcile
from tests.support.records import LAUNCH, a_worker

HOME, MAX_WORKERS = Home("fleet", Path("/"), Path("/")), 2
ids = st.sampled_from(["a", "b", "c"])


class Fleet(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.ledger, self.time = Ledger(Store(":memory:"), lambda _: []), 1000.0
        self.store = self.ledger.store
        self.ledger.now = self.ledger.tick = lambda: self.time
        self.units, self.numbers = {}, map(str, itertools.count())
        self.accepted, self.shown, self.stopped = [], Counter(), set()

    def tell(self, worker, **event):
        worker = self.ledger.current(worker)
        events.apply(self.ledger, worker, worker.acked + 1, event)

    @rule(name=ids, restart=st.sampled_from(["never", "failure"]))
    def spawn(self, name, restart):
        if (earlier := self.store.worker(name)) is None or earlier.state in ENDED:
            spawn_id, launch = next(self.numbers), LAUNCH.model_copy(update={"restart": restart})
            worker = a_worker(State.QUEUED, spawn_id, id=name, unit=HOME.worker_unit(name, spawn_id), launch=launch)
            with self.ledger.changing(worker):
                worker.conversation, worker.queued_at = Conversation(id=spawn_id), self.time

    @rule(name=ids)
    def send(self, name):
        if worker := self.store.worker(name):
            facts = {"worker": name, "spawn_id": worker.spawn_id, "sender": "operator", "mailbox": "operator"}
            try:
                self.accepted.append(
                    self.ledger.post(worker, Message(id=next(self.numbers), created_at=0, **facts), "x").id
                )
            except FleetError:
                assert worker.state in (State.STOPPING, *ENDED)

    @rule(name=ids)
    def stop(self, name):
        if worker := self.store.worker(name):
            self.ledger.begin_stop(worker, State.STOPPED, Reason(code="stopped", message=""))
            self.stopped.add(worker.spawn_id)

    @rule(name=ids, leaves_a_trace=st.booleans())
    def kill(self, name, leaves_a_trace):
        if (worker := self.store.worker(name)) and self.units.pop(worker.unit, None) and leaves_a_trace:
            self.units[worker.unit] = Unit(False, exit=Exit("signal", 9, True))

    @rule(seconds=st.sampled_from([1, 30, 601, 3001, 4501]))
    def wait(self, seconds):
        self.time += seconds

    @rule(name=ids, cause=st.sampled_from([None, None, "rate_limit", "server"]))
    def shim_goes_on(self, name, cause):
        if not (worker := self.store.worker(name)) or self.units.get(worker.unit) != Unit(True):
            return
        in_flight = [m for m in self.store.open_messages(worker.spawn_id) if m.state is not Delivery.QUEUED]
        if worker.state is State.STARTING:
            self.tell(worker, type="ready", sessionId="s", resumed=True, account="")
        elif in_flight and in_flight[0].state is Delivery.OFFERED:
            self.shown[in_flight[0].id, in_flight[0].repeats] += 1
            self.tell(worker, type="seen", message=in_flight[0].id)
        elif in_flight:
            self.tell(worker, type="text", text="x") if not cause else None
            outcome = "failed" if cause else "answered"
            self.tell(worker, type="turnEnded", messages=[in_flight[0].id], outcome=outcome, text="x", cause=cause)

    @rule(actions_before_a_kill=st.sampled_from([0, 1, 2, 99, 99, 99]))
    def daemon_steps(self, actions_before_a_kill):
        records = [act.Record(w, self.store.open_messages(w.spawn_id), True) for w in self.store.live_workers()]
        conditions = act.Conditions(Config(), self.time, MAX_WORKERS, self.store.limits.cooldowns())
        actions, deadline = reconcile(records, self.units, self.time, conditions)
        assert deadline is None or deadline > self.time
        for action in actions[:actions_before_a_kill]:
            self.carry_out(action)

    def carry_out(self, action):
        worker = self.ledger.current(action.worker) if isinstance(action, act.OnWorker) else None
        match action:
            case act.StartUnit():
                self.units[worker.unit] = Unit(True)
                with self.ledger.changing(worker):
                    worker.unit_requested = True
            case act.Offer() if worker.state in READY:
                self.ledger.offer(worker, action.message.id)
            case act.UnitDied():
                self.ledger.begin_stop(worker, State.FAILED, reasons.unit_died(worker, action.exit, ""))
            case act.Finish():
                self.units.pop(worker.unit, None)
                lifecycle.finish(self.ledger, worker)
            case act.StopUnit() | act.ReleaseUnit():
                del self.units[action.unit]
            case _:
                lifecycle.apply(self.ledger, HOME, action)

    @invariant()
    def nothing_leaks_or_is_shown_twice(self):
        awake = [worker for worker in self.store.live_workers() if worker.state in AWAKE]
        assert set(self.units) <= {worker.unit for worker in awake}
        assert sum(worker.state is not State.STOPPING for worker in awake) <= MAX_WORKERS
        assert set(self.shown.values()) <= {1}
        assert all(
            worker.state is State.STOPPING for worker in self.store.live_workers() if worker.spawn_id in self.stopped
        )

    def teardown(self):
        """Left in peace, it settles, and each sender has been told."""
        for _ in range(60 + 10 * len(self.accepted)):
            self.daemon_steps(99)
            for name in "abc":
                self.shim_goes_on(name, None)
            self.time += 40
        assert {worker.state for worker in self.store.live_workers()} <= {State.HIBERNATED}
        for message_id in self.accepted:
            assert self.store.message(message_id).state not in OPEN and self.store.mail.answer_to(message_id)


TestFleet = Fleet.TestCase
TestFleet.settings = settings(max_examples=120, stateful_step_count=80)
