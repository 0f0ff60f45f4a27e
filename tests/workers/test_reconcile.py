import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.store.states import ENDED, OPEN, Delivery, State
from fleet.systemd.units import Exit, Unit
from fleet.workers.reconcile import (
    TETHER_SECONDS,
    BeginStop,
    Finish,
    Offer,
    Record,
    ReleaseUnit,
    StartUnit,
    StopUnit,
    UnitDied,
    reconcile,
)
from tests.support.records import a_message, a_worker

RUNNING, STOPPING, FAILED = Unit(True), Unit(True, stopping=True), Unit(False, exit=Exit("signal", 9, True))


def decide(state, unit, now=0, requested=True, **facts):
    worker = a_worker(state, unit_requested=requested)
    return reconcile([Record(worker, **facts)], {worker.unit: unit} if unit else {}, now)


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


@given(
    state=st.sampled_from(sorted(set(State) - ENDED)),
    mail=st.lists(st.tuples(st.sampled_from(sorted(OPEN)), st.booleans()), max_size=5),
    connected=st.booleans(),
)
def test_one_message_is_in_flight_at_a_time_and_in_order_steering_aside(state, mail, connected):
    messages = [a_message(str(n), delivery, steer=steer) for n, (delivery, steer) in enumerate(mail)]
    actions, _ = decide(state, RUNNING, open_messages=messages, shim_connected=connected)
    offered = [action.message for action in actions if isinstance(action, Offer)]
    if not connected or state not in (State.IDLE, State.WORKING):
        assert offered == []
    elif all(message.state is Delivery.QUEUED for message in messages):
        assert offered == messages[:1]
    else:
        assert all(message.steer and message.state is Delivery.QUEUED for message in offered)
