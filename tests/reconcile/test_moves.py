"""When a workspace leaves a host that is drained or lost."""

import pytest

from fleet.model.launch import Placement
from fleet.model.states import AWAKE, State
from fleet.model.worker import Reservation
from fleet.reconcile.moves import EndRuns, HostFacts, Move, Stay, Wait, WorkspaceFacts, decide
from tests.support.records import LAUNCH, a_worker

DRAINED = HostFacts("old", harnesses=[LAUNCH.harness], is_draining=True)
LOST = HostFacts("old", harnesses=[LAUNCH.harness], is_reachable=False, is_lost=True)
OTHER = HostFacts("new", labels=["gpu"], harnesses=[LAUNCH.harness])


def worker(state, name="api", *, restart="never", host=None, labels=(), **fields):
    launch = LAUNCH.model_copy(update={"restart": restart, "placement": Placement(host=host, labels=labels)})
    reservation = Reservation(run_id="run", host="old") if state in AWAKE else None
    return a_worker(state, launch=launch, reservation=reservation, **fields).model_copy(update={"id": name})


def decision(source, *workers, other=OTHER, **facts):
    return decide(WorkspaceFacts(workers, **facts), source, [source, other])


@pytest.mark.parametrize("state", [State.HIBERNATED, State.STOPPED, State.QUEUED])
def test_a_drain_saves_and_moves_a_workspace_in_which_nothing_runs(state):
    assert decision(DRAINED, worker(state)) == Move("old was drained", saves_first=True)


def test_a_drain_hibernates_the_workers_of_a_workspace_only_when_none_is_in_a_turn():
    builder, reviewer = worker(State.WORKING), worker(State.IDLE, "reviewer")
    assert decision(DRAINED, builder, reviewer, in_a_turn=["api"]) == Wait("api is in a turn")
    assert decision(DRAINED, builder, reviewer) == EndRuns([builder, reviewer])


@pytest.mark.parametrize("fields", [{"tethered": True}, {"at_terminal": "request"}])
def test_a_drain_waits_for_a_worker_that_a_caller_holds(fields):
    assert isinstance(decision(DRAINED, worker(State.IDLE, **fields)), Wait)


@pytest.mark.parametrize("state", [State.IDLE, State.STOPPED])
def test_a_drain_leaves_a_workspace_whose_move_would_lose_work(state):
    assert decision(DRAINED, worker(state), aside=["a stash"]).why == "a move would lose a stash"


def test_a_pinned_worker_keeps_its_workspace_on_a_drained_host_until_it_has_ended():
    stay = decision(DRAINED, worker(State.IDLE), worker(State.HIBERNATED, "pinned", host="old"))
    assert stay.why == "pinned was started with --host old" and "--host auto" in stay.hint
    assert isinstance(decision(DRAINED, worker(State.STOPPED, host="old")), Move)


@pytest.mark.parametrize(
    "other",
    [
        OTHER._replace(labels=[]),
        OTHER._replace(harnesses=[]),
        OTHER._replace(is_draining=True),
        OTHER._replace(is_reachable=False),
    ],
)
@pytest.mark.parametrize("source", [DRAINED, LOST])
def test_nothing_moves_while_there_is_nowhere_to_go(source, other):
    queued = worker(State.QUEUED, restart="failure", labels=["gpu"])
    assert isinstance(decision(source, queued), Move)
    assert isinstance(decision(source, queued, other=other), Stay)


def test_a_lost_host_keeps_a_workspace_if_any_of_its_workers_may_not_move():
    restarting = worker(State.QUEUED, "reviewer", restart="failure")
    assert decision(LOST, restarting) == Move("old became unreachable", saves_first=False)
    for state in (State.IDLE, State.HIBERNATED, State.STOPPED):
        assert decision(LOST, restarting, worker(state)).hint.endswith("stop --force api")


def test_a_workspace_leaves_a_lost_host_only_after_its_last_run_has_been_given_up():
    queued, running = worker(State.QUEUED, restart="failure"), worker(State.WORKING, "other", restart="failure")
    assert isinstance(decision(LOST, queued, running), Wait)
    assert isinstance(decision(LOST._replace(is_lost=False), queued), Wait)


def test_a_workspace_that_nothing_needs_waits_for_its_host():
    ended = worker(State.STOPPED, restart="failure")
    assert isinstance(decision(LOST, ended), Stay)
    assert isinstance(decision(LOST, ended, has_job=True), Move)
