from datetime import datetime

import pytest

from fleet.config.keys import Config
from fleet.drivers.resets import reset_in
from fleet.model.message import Question
from fleet.model.states import Delivery, State
from fleet.model.worker import Clock
from fleet.reconcile import lease
from fleet.reconcile.actions import Checkpoint, Expire, FleetFacts, MarkStalled, Recheck, WorkerFacts
from tests.support.apis import Say, Shell
from tests.support.records import LAUNCH, a_message, a_worker
from tests.support.steps import configure
from tests.support.user import eventually, is_gone

SECOND = 1 / 60
# A checkpoint after 2 seconds, and the end after 5.
SHORT = {
    "idleTimeoutMinutes": 3 * SECOND,
    "checkpointWarningMinutes": SECOND,
    "checkpointRetryMinutes": SECOND,
    "cleanupGraceMinutes": 2 * SECOND,
    "hibernateAfterMinutes": None,
}


def timeline(worker, messages=(), minutes=100):
    """Each action up to the first stop, with its minute. No request is answered."""
    found = []
    for minute in range(minutes):
        conditions = FleetFacts(Config(hibernateAfterMinutes=None), tick=minute * 60)
        for action in lease.directives(WorkerFacts(worker, messages), 10**9, conditions):
            found += [] if isinstance(action, Recheck) else [(minute, type(action))]
            worker.clock.checkpoints = getattr(action, "number", worker.clock.checkpoints)
            worker.stalled |= isinstance(action, MarkStalled)
            if isinstance(action, Expire):
                return found
    return found


def test_the_arithmetic():
    checkpoints = [(minute, Checkpoint) for minute in (50, 55, 60, 65, 70)]
    assert timeline(a_worker(State.IDLE)) == [*checkpoints, (75, Expire)]
    assert timeline(a_worker(State.IDLE, clock=Clock(checkpoint_answered=True))) == [(75, Expire)]
    assert timeline(a_worker(State.WORKING), [a_message("m", Delivery.SEEN)])[0] == (10, MarkStalled)
    capped = a_worker(State.IDLE, launch=LAUNCH.model_copy(update={"max_runtime": 1800}), clock=Clock(awake_before=600))
    assert timeline(capped) == [(20, Expire)]


def test_who_has_no_lease():
    assert timeline(a_worker(State.WAITING)) == []
    assert timeline(a_worker(State.IDLE, question=Question(id="q", text="?", options=[]))) == []
    assert timeline(a_worker(State.IDLE, launch=LAUNCH.model_copy(update={"persistent": True}))) == []


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ('{"resets_at":1800000600}', 600),
        ("{'retry-after': '90'}", 90),
        ("Please try again in 1m30.5s.", 90.5),
        ("Try again in ~5 min.", 330),
        ("retry after 2 hours and 5 minutes", 7500),
        ("429 Too many requests", None),
    ],
)
def test_when_a_limit_resets(text, seconds):
    assert reset_in(text, 1800000000) == (seconds and 1800000000 + seconds)


def test_an_idle_worker_is_asked_for_a_handoff_once_and_then_stopped_with_no_manager_there(user, model):
    configure(user, defaultHarness="claude", **SHORT)
    task = model.script(Say("done"), Shell("true"), Say("tests pass; docs are left"))
    user.ok("spawn", "--id=api", task)
    eventually(lambda: user.units() == [])
    worker = user.status("api")
    assert (worker["reason"]["code"], worker["handoff"], worker["reply"]) == (
        "expired",
        "tests pass; docs are left",
        "done",
    )
    assert model.requests[-1].text.count("Start nothing new") == 1
    assert [each["kind"] for each in user.ok("inbox")["messages"]] == ["reply", "handoff", "failure"]


def test_what_extends_a_lease_and_what_does_not(tiny):
    tiny.ok("spawn", "--id=api", "--manager=lead")
    ends = [tiny.status("api")["leaseEndsAt"]]

    def has_moved(*command):
        tiny.cli(*command)
        ends.append(tiny.status("api")["leaseEndsAt"])
        return seconds(ends[-1]) - seconds(ends[-2]) > 0.02

    assert not has_moved("ask", "api", "error -32603")
    assert has_moved("ask", "api", "hello") and has_moved("renew") and has_moved("adopt", "api", "--manager=new")
    assert not has_moved("send", "api", "hang") and not has_moved("status", "api")


def seconds(moment):
    return datetime.fromisoformat(moment.rstrip("Z")).timestamp()


@pytest.mark.full
def test_a_silent_turn_is_reported_as_stalled_and_ends_with_its_lease_but_a_persistent_worker_stays(tiny):
    configure(tiny, **SHORT, stallAfterMinutes=SECOND, roles={"standing": {"persistent": True}})
    tiny.ok("spawn", "--id=api-2", "--role=standing")
    tiny.ok("spawn", "--id=api", "deaf")
    [notice] = tiny.ok("inbox", "--wait")["messages"]
    assert "stalled" in notice["text"]
    assert tiny.fails("wait", "api")["error"]["code"] == "expired"
    assert is_gone(int((tiny.repo / "deaf.pid").read_text())) and tiny.status("api-2")["state"] == "idle"


def test_max_runtime_ends_a_worker_however_active_it_is(tiny):
    configure(tiny, profiles={"brief": {"harness": "tiny", "mode": "one-shot", "maxRuntime": "2s"}})
    busy = "shell while agent_fleet intercom status busy; do sleep 0.2; done"
    assert tiny.fails("run", "--profile=brief", busy)["error"]["code"] == "max_runtime"
