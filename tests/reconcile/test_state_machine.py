"""A state machine over reconcile, with the real ledger and database. systemd, the shims and the clock are made up."""

import itertools
import time
from collections import Counter
from pathlib import Path
from unittest import mock

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from fleet.config.keys import Config
from fleet.credentials.redactor import Redactor
from fleet.errors import FleetError
from fleet.model.message import Message
from fleet.model.reason import Reason
from fleet.model.states import AWAKE, ENDED, OPEN, READY, Delivery, State
from fleet.model.unit import Exit, Unit
from fleet.model.worker import Conversation
from fleet.paths import FleetPaths
from fleet.reconcile import actions as act
from fleet.reconcile import reasons
from fleet.reconcile.rules import reconcile
from fleet.store.database import Store
from fleet.workers import lifecycle, shim_events
from fleet.workers.records import Records
from tests.support.records import LAUNCH, a_worker

HOME, MAX_WORKERS = FleetPaths("fleet", Path("/"), Path("/")), 2
ids = st.sampled_from(["a", "b", "c"])


class Fleet(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.records, self.time = Records(Store(":memory:"), Redactor(lambda _: [])), 1000.0
        self.store = self.records.store
        self.clock = mock.patch.multiple(time, time=lambda: self.time, monotonic=lambda: self.time)
        self.clock.start()
        self.units, self.numbers = {}, map(str, itertools.count())
        self.accepted, self.shown, self.stopped = [], Counter(), set()

    def tell(self, worker, **event):
        worker = self.records.workers.current(worker)
        shim_events.apply(self.records, worker, worker.acked + 1, event, shim_events.EventContext(Config()))

    @rule(name=ids, restart=st.sampled_from(["never", "failure"]))
    def spawn(self, name, restart):
        if (earlier := self.store.worker(name)) is None or earlier.state in ENDED:
            spawn_id, launch = next(self.numbers), LAUNCH.model_copy(update={"restart": restart})
            worker = a_worker(State.QUEUED, spawn_id, id=name, unit=HOME.worker_unit(name, spawn_id), launch=launch)
            with self.records.workers.changing(worker):
                worker.conversation, worker.queued_at = Conversation(id=spawn_id), self.time

    @rule(name=ids)
    def send(self, name):
        if worker := self.store.worker(name):
            facts = {"worker": name, "spawn_id": worker.spawn_id, "sender": "operator", "mailbox": "operator"}
            try:
                self.accepted.append(
                    self.records.messages.enqueue(worker, Message(id=next(self.numbers), created_at=0, **facts), "x").id
                )
            except FleetError:
                assert worker.state in (State.STOPPING, *ENDED)

    @rule(name=ids)
    def stop(self, name):
        if worker := self.store.worker(name):
            self.records.workers.begin_stop(worker, State.STOPPED, Reason(code="stopped", message=""))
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
        records = [act.WorkerFacts(w, self.store.open_messages(w.spawn_id), True) for w in self.store.live_workers()]
        conditions = act.FleetFacts(Config(), self.time, MAX_WORKERS, self.store.limits.cooldowns())
        actions, deadline = reconcile(records, self.units, self.time, conditions)
        assert deadline is None or deadline > self.time
        for action in actions[:actions_before_a_kill]:
            self.carry_out(action)

    def carry_out(self, action):
        worker = self.records.workers.current(action.worker) if isinstance(action, act.OnWorker) else None
        match action:
            case act.StartUnit():
                self.units[worker.unit] = Unit(True)
                with self.records.workers.changing(worker):
                    worker.unit_requested = True
            case act.Offer() if worker.state in READY:
                self.records.messages.offer(worker, action.message.id)
            case act.UnitDied():
                self.records.workers.begin_stop(worker, State.FAILED, reasons.unit_died(worker, action.exit, ""))
            case act.Finish():
                self.units.pop(worker.unit, None)
                lifecycle.finish(self.records, worker)
            case act.StopUnit() | act.ReleaseUnit():
                del self.units[action.unit]
            case _:
                lifecycle.apply(self.records, HOME, action)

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
        try:
            self.check_that_it_settles()
        finally:
            self.clock.stop()

    def check_that_it_settles(self):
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
