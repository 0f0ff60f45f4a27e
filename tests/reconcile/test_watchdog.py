"""When a run on an unreachable host may be given up, and what a partition costs a worker."""

import math
import signal
import subprocess
import sys

import pytest

from fleet.config.keys import Config
from fleet.model.reason import Reason
from fleet.model.states import Delivery, State
from fleet.model.unit import Exit
from fleet.model.worker import Clock, Reservation
from fleet.reconcile import reasons, restarts, watchdog
from tests.support.records import LAUNCH, a_message, a_worker


def remote(state=State.WORKING, *, restart="failure", is_utility=False, **fields):
    launch = LAUNCH.model_copy(update={"restart": restart, "is_utility": is_utility, "stop_seconds": 5})
    worker = a_worker(state, launch=launch, reservation=Reservation(run_id="run", host="big"), **fields)
    worker.watchdog_seconds = watchdog.period_for(worker, Config())
    return worker


def test_a_run_is_given_up_only_after_its_period_and_the_time_to_kill_it():
    at = watchdog.give_up_at(remote(), last_renewal=1000, unreachable_since=0)
    assert 1000 + 60 + 5 < at < 1000 + 70


def test_a_worker_without_restart_is_never_given_up_but_a_utility_sandbox_soon_is():
    assert watchdog.give_up_at(remote(restart="never"), last_renewal=0, unreachable_since=0) == math.inf
    assert watchdog.give_up_at(remote(is_utility=True), last_renewal=0, unreachable_since=100) == 105


@pytest.mark.parametrize(("restart", "at"), [("failure", 105), ("never", math.inf)])
def test_a_worker_with_restart_leaves_a_host_that_drops_before_its_run_has_a_watchdog(restart, at):
    worker = remote(State.STARTING, restart=restart).model_copy(update={"watchdog_seconds": None})
    assert watchdog.give_up_at(worker, last_renewal=0, unreachable_since=100) == at


@pytest.mark.parametrize(
    ("unit_exit", "code"),
    [
        (Exit("watchdog", signal.SIGKILL, by_signal=True), "watchdog"),
        (Exit("signal", signal.SIGALRM, by_signal=True), "watchdog"),
        (Exit("signal", signal.SIGKILL, by_signal=True), "crash"),
    ],
)
def test_a_run_that_the_watchdog_ended_is_reported_as_that(unit_exit, code):
    assert reasons.unit_died(remote(), unit_exit, "").code == code


@pytest.mark.parametrize(
    ("restart", "code", "returned_at", "cgroup", "outlives"),
    [
        ("failure", "host_unreachable", None, "/run", True),
        ("failure", "watchdog", 995, "/run", True),
        ("failure", "lost", 995, "/run", True),
        ("failure", "watchdog", 100, "/run", False),  # Its shim froze while the link was up, which counts as a crash.
        ("failure", "crash", 995, "/run", False),
        ("failure", "stopped", 995, "/run", False),
        ("never", "lost", 995, "/run", False),
        ("never", "lost", 995, None, True),
    ],
)
def test_only_a_partition_restarts_a_worker_without_counting(restart, code, returned_at, cgroup, outlives):
    reason, clock = Reason(code=code, message=""), Clock(reconnected_at=returned_at)
    worker = remote(State.STOPPING, restart=restart, reason=reason, clock=clock, cgroup=cgroup, restarts=5)
    assert restarts.outlives_partition(worker, 1000) is outlives


def test_a_message_is_repeated_after_a_partition_however_often_it_has_seen_a_crash():
    assert restarts.is_repeated(a_message("m", Delivery.SEEN, crashes=2), after_crash=False)


def test_a_partition_counts_against_no_lease_or_time_limit():
    clock = Clock(started=100, active=190, offered=150, idle_since=120, cut_off_since=200)
    after = watchdog.after_return(clock, 5200)
    assert (after.started, after.active, after.offered, after.idle_since) == (5100, 5190, 5150, 5120)
    assert after.cut_off_since is None


def test_times_from_before_a_reboot_of_the_home_do_not_stay_in_the_future():
    assert watchdog.after_return(Clock(started=9000, active=9500, cut_off_since=9600), 30).active == 30


SHIM_WITH_ONE_RENEWAL = """
import time
from fleet.shim.watchdog import Watchdog
watchdog = Watchdog(60, None, None, lambda state: print(state.decode(), flush=True))
now = time.clock_gettime(time.CLOCK_BOOTTIME)
assert not watchdog.renew(now - 61)
watchdog.renew(now - 59.9)
watchdog._timer.set(now)
time.sleep(600)
"""


def test_a_delayed_renewal_counts_from_its_request_and_the_kernel_ends_the_shim():
    done = subprocess.run([sys.executable, "-c", SHIM_WITH_ONE_RENEWAL], capture_output=True, text=True, timeout=120)
    assert done.returncode == -signal.SIGALRM, done.stderr
    periods = [int(line.partition("=")[2]) for line in done.stdout.split() if line.startswith("WATCHDOG_USEC")]
    assert all(period <= 100_000 for period in periods)
