"""Decides which runs have a watchdog, when the home may give such a run up, and what a partition does to its clocks.

All times here are on the home's monotonic clock.
"""

from __future__ import annotations

import math
import signal

from fleet.config.keys import Config
from fleet.errors import ErrorCode
from fleet.model.states import State
from fleet.model.unit import Exit
from fleet.model.worker import Clock, Worker

# This covers the accuracy of the host's timers, and the moment in which systemd kills what the shim has left.
_MARGIN_SECONDS = 2
# The host's clock may run slower than the home's.
_CLOCK_DRIFT = 1.001
# A host that has only just dropped, as at a restart of the daemon, is usually back within this time.
GRACE_SECONDS = 5
# The end of a run is put down to a partition if the home sees it within this time of the host's return.
_JUST_RETURNED_SECONDS = 30


def may_move(worker: Worker) -> bool:
    """Return whether a worker may go on on another host, without the user's word, when its own host is lost."""
    return not worker.launch.is_utility and (worker.launch.restart != "never" or worker.launch.job is not None)


def period_for(worker: Worker, config: Config) -> float | None:
    """Return the watchdog's period for a remote worker's next run, or None if that run needs no watchdog."""
    return config.hosts.watchdog_seconds if may_move(worker) else None


def certainly_ended_at(worker: Worker, last_renewal: float) -> float:
    """Return when no process of a run can be left, if the home renews it no more. Without a watchdog, that is never."""
    if worker.watchdog_seconds is None:
        return math.inf
    # systemd suspends the watchdog of a unit that it is stopping, and kills that unit after its stop timeout.
    return last_renewal + (worker.watchdog_seconds + worker.launch.stop_seconds) * _CLOCK_DRIFT + _MARGIN_SECONDS


def give_up_at(worker: Worker, *, last_renewal: float, unreachable_since: float) -> float:
    """Return when the home gives up the run of a worker whose host stays unreachable."""
    if worker.launch.is_utility:  # It holds no conversation, and a command or a job is waiting for it.
        return unreachable_since + GRACE_SECONDS
    if may_move(worker) and worker.state is State.STARTING and worker.watchdog_seconds is None:
        return unreachable_since + GRACE_SECONDS  # A run gets its watchdog before its unit, so nothing has started.
    return certainly_ended_at(worker, last_renewal)


def has_ended_run(worker: Worker, unit_exit: Exit) -> bool:
    """Return whether a unit was ended by systemd's watchdog, or by the timer that its shim had set in the kernel."""
    by_kernel_timer = unit_exit.by_signal and unit_exit.status == signal.SIGALRM
    return worker.watchdog_seconds is not None and (unit_exit.result == "watchdog" or by_kernel_timer)


def was_ended_by_partition(worker: Worker, tick: float) -> bool:
    """Return whether a stopping worker's run has ended through no fault of its own, because its host was cut off."""
    code = worker.reason.code if worker.reason else None
    returned = worker.clock.reconnected_at
    has_just_returned = returned is not None and tick - returned < _JUST_RETURNED_SECONDS
    return code == ErrorCode.HOST_UNREACHABLE or (code in (ErrorCode.WATCHDOG, ErrorCode.LOST) and has_just_returned)


def after_return(clock: Clock, tick: float) -> Clock:
    """Return a run's clock with the time left out during which its host was unreachable.

    No time is moved into the future. That also corrects the times from before a reboot of the home.
    """
    away = 0 if clock.cut_off_since is None else max(0, tick - clock.cut_off_since)
    times = {name: min(tick, getattr(clock, name) + away) for name in ("started", "active", "offered", "idle_since")}
    for name in ("paused_since", "held_since"):  # A pause that spans the partition must not count it a second time.
        if (since := getattr(clock, name)) is not None:
            times[name] = min(tick, since + away)
    return clock.model_copy(update={**times, "cut_off_since": None, "reconnected_at": tick})
