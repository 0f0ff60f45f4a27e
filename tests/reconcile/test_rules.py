import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.config.keys import Config
from fleet.model.states import ENDED, OPEN, Delivery, State
from fleet.model.unit import Exit, Unit
from fleet.reconcile import rules
from fleet.reconcile.actions import (
    BeginStop,
    Finish,
    FleetFacts,
    InstallToken,
    LoginState,
    Offer,
    ReleaseUnit,
    RenewLogin,
    StartUnit,
    StopUnit,
    UnitDied,
    WorkerFacts,
)
from fleet.reconcile.rules import TETHER_SECONDS
from tests.support.records import a_message, a_worker

RUNNING, STOPPING, FAILED = Unit(True), Unit(True, stopping=True), Unit(False, exit=Exit("signal", 9, True))


def reconcile(records, units, now):
    """With no lease in sight: those have tests of their own."""
    timeless = Config(hibernateAfterMinutes=None, idleTimeoutMinutes=1e9, stallAfterMinutes=1e9)
    actions, deadline = rules.reconcile(records, units, now, FleetFacts(timeless, tick=now))
    return actions, deadline if deadline and deadline < 1e9 else None


def decide(state, unit, now=0, requested=True, **facts):
    worker = a_worker(state, unit_requested=requested)
    return reconcile([WorkerFacts(worker, **facts)], {worker.unit: unit} if unit else {}, now)


@pytest.mark.parametrize(
    ("state", "unit", "requested", "expected"),
    [
        (State.STARTING, None, False, [StartUnit]),
        (State.STARTING, RUNNING, False, []),
        (State.STARTING, None, True, [BeginStop]),
        (State.STARTING, FAILED, False, [UnitDied]),
        (State.IDLE, RUNNING, True, []),
        (State.WORKING, None, True, [BeginStop]),
        (State.WORKING, FAILED, True, [UnitDied]),
        (State.STOPPING, RUNNING, True, [StopUnit]),
        (State.STOPPING, STOPPING, True, []),
        (State.STOPPING, FAILED, True, [Finish]),
        (State.STOPPING, None, False, [Finish]),
    ],
)
def test_what_follows_from_a_state_and_its_unit(state, unit, requested, expected):
    assert [type(action) for action in decide(state, unit, requested=requested)[0]] == expected


def test_a_settled_fleet_has_no_deadline():
    assert decide(State.IDLE, RUNNING, shim_connected=True) == ([], None)


def test_a_worker_is_not_finished_while_its_cgroup_holds_a_process():
    assert decide(State.STOPPING, FAILED, now=5, cgroup_populated=True) == ([], 6)


def test_a_start_has_a_deadline():
    assert decide(State.STARTING, RUNNING, now=59) == ([], 60)
    [action], _ = decide(State.STARTING, RUNNING, now=60)
    assert (action.ending, action.reason.code) == (State.FAILED, "no_handshake")


def test_a_caller_has_a_while_to_come_back():
    assert decide(State.WORKING, RUNNING, now=101, alone_since=100) == ([], 100 + TETHER_SECONDS)
    [action], _ = decide(State.WORKING, RUNNING, now=100 + TETHER_SECONDS, alone_since=100)
    assert action.ending is State.STOPPED


def test_a_unit_without_a_live_record_is_cleared():
    assert reconcile([], {"a": RUNNING, "b": FAILED, "c": STOPPING}, 0) == ([StopUnit("a"), ReleaseUnit("b")], None)


def with_a_login(now, message=None, token="old", **login):
    worker = a_worker(State.IDLE, unit_requested=True, token="old")
    record = WorkerFacts(
        worker, [message or a_message("m", Delivery.QUEUED)], True, login=LoginState("keeper", token, 1000, **login)
    )
    actions, deadline = reconcile([record, record], {worker.unit: RUNNING}, now)
    return [type(action) for action in actions], deadline


def test_a_login_is_renewed_once_when_it_is_due_and_messages_wait_for_that():
    assert with_a_login(999) == ([Offer, Offer], 1000)
    assert with_a_login(1000) == ([RenewLogin], None)
    assert with_a_login(1001, renewing_since=1000, last_renewal=1001) == ([], 1120)
    assert with_a_login(1120, renewing_since=1000, last_renewal=1120) == ([Offer, Offer], None)
    assert with_a_login(1005, last_renewal=1004) == ([Offer, Offer], 1064)
    assert with_a_login(5, token="new") == ([InstallToken, Offer, InstallToken, Offer], 1000)


def test_a_person_is_handed_the_login_only_once_its_renewal_is_over():
    def actions(now, **login):
        worker = a_worker(State.IDLE, unit_requested=True, has_no_harness=True, at_terminal="request")
        record = WorkerFacts(worker, login=LoginState("keeper", "token", 1000, **login))
        return [type(action) for action in reconcile([record], {worker.unit: RUNNING}, now)[0]]

    assert actions(999) == actions(1005, last_renewal=1004) == actions(1120, renewing_since=1000) == [InstallToken]
    assert actions(1000) == [RenewLogin] and actions(1001, renewing_since=1000) == []


def test_a_rejected_token_is_renewed_unless_that_has_been_done():
    rejected = a_message("m", Delivery.QUEUED, token="old", rejected_at=10)
    assert with_a_login(11, rejected, last_renewal=9)[0] == [RenewLogin]
    assert with_a_login(11, rejected, last_renewal=11)[0] == [Offer, Offer]
    assert RenewLogin not in with_a_login(11, rejected, token="new")[0]


def test_an_idle_worker_s_login_sets_no_timer():
    assert decide(State.IDLE, RUNNING, now=5, shim_connected=True, login=LoginState("keeper", "token", 0)) == ([], None)


@given(
    state=st.sampled_from(sorted(set(State) - ENDED)),
    mail=st.lists(st.tuples(st.sampled_from(sorted(OPEN)), st.booleans()), max_size=5),
    connected=st.booleans(),
)
def test_one_message_is_in_flight_at_a_time_and_in_order_steering_aside(state, mail, connected):
    messages = [a_message(str(n), delivery, steer=steer) for n, (delivery, steer) in enumerate(mail)]
    actions, _ = decide(state, RUNNING, open_messages=messages, shim_connected=connected)
    offered = [action.message for action in actions if isinstance(action, Offer)]
    if not connected or state not in (State.IDLE, State.WORKING, State.WAITING):
        assert offered == []
    elif all(message.state is Delivery.QUEUED for message in messages):
        assert offered == messages[:1]
    else:
        assert all(message.steer and message.state is Delivery.QUEUED for message in offered)
