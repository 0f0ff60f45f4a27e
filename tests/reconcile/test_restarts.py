import pytest

from fleet.model.reason import Reason
from fleet.model.states import Delivery, State
from fleet.reconcile import restarts
from fleet.reconcile.restarts import Outcome
from tests.support.records import LAUNCH, a_message, a_worker


def stopping(restart, ending, code, **fields):
    launch = LAUNCH.model_copy(update={"restart": restart})
    fields = {"became_ready": True, "reason": Reason(code=code, message="")} | fields
    return a_worker(State.STOPPING, launch=launch, ending=ending, **fields)


@pytest.mark.parametrize(
    ("worker", "outcome"),
    [
        (stopping("never", State.FAILED, "crash"), Outcome.END),
        (stopping("failure", State.FAILED, "crash"), Outcome.RESTART),
        (stopping("failure", State.LOST, "lost"), Outcome.RESTART),
        (stopping("failure", State.FAILED, "crash", restarts=5), Outcome.CRASH_LOOP),
        (stopping("failure", State.FAILED, "crash", became_ready=False), Outcome.END),
        (stopping("always", State.FAILED, "auth"), Outcome.END),
        (stopping("always", State.STOPPED, "stopped"), Outcome.END),
        (stopping("always", State.STOPPED, "max_runtime"), Outcome.RESTART),
        (stopping("failure", State.STOPPED, "max_runtime"), Outcome.END),
        (a_worker(State.STOPPING, ending=State.HIBERNATED), Outcome.HIBERNATE),
    ],
)
def test_what_becomes_of_a_stopping_worker(worker, outcome):
    assert restarts.outcome_of(worker) is outcome


def test_the_wait_doubles_with_each_restart():
    assert [restarts.backoff_seconds(a_worker(State.STOPPING, restarts=n)) for n in range(5)] == [1, 2, 4, 8, 16]


def test_a_long_run_or_a_reboot_starts_the_count_again():
    worker = a_worker(State.STOPPING, restarts=3)
    assert [restarts.restarts_in_a_row(worker, seconds) for seconds in (-1, 0, 299, 300)] == [0, 3, 3, 0]


def test_a_message_is_repeated_after_two_crashes_at_most():
    repeated = [restarts.is_repeated(a_message("m", Delivery.SEEN, crashes=n)) for n in range(3)]
    assert repeated == [True, True, False]
    assert not restarts.is_repeated(a_message("m", Delivery.SEEN, interrupted_by="request"))
