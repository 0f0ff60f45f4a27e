"""Decides what becomes of a worker when its run is over, and how long it waits before a restart."""

from __future__ import annotations

from enum import Enum, auto

from fleet.errors import ErrorCode
from fleet.model.message import Message
from fleet.model.states import State
from fleet.model.worker import Worker
from fleet.reconcile import watchdog

# These are the waits before each restart in a row. After the last one, the worker is given up.
_BACKOFF_SECONDS = (1, 2, 4, 8, 16)
# A run that lasts this long starts the count of restarts again.
_HEALTHY_SECONDS = 300
# After these errors, another run would end the same way.
_FINAL_ERRORS = (
    ErrorCode.AUTH,
    ErrorCode.BILLING,
    ErrorCode.CONFIG,
    ErrorCode.HARNESS_CONFIG,
    ErrorCode.HARNESS_TOO_OLD,
    ErrorCode.SANDBOX,
    ErrorCode.BAD_PATH,
)
# A message that has been repeated after this many crashes is not shown again.
_MOST_CRASHES = 2


class Outcome(Enum):
    """Says what a stopping worker does once its processes are gone."""

    HIBERNATE = auto()
    RESTART = auto()
    # It would restart, but has done so too often.
    CRASH_LOOP = auto()
    END = auto()


def restarts_in_a_row(worker: Worker, seconds_run: float) -> int:
    """Return a worker's count of restarts after a run of this length. A length below 0 means that a reboot came."""
    return worker.restarts if 0 <= seconds_run < _HEALTHY_SECONDS else 0


def outcome_of(worker: Worker) -> Outcome:
    """Return what becomes of a stopping worker."""
    if worker.ending is State.HIBERNATED:
        return Outcome.HIBERNATE
    if not _wants_restart(worker):
        return Outcome.END
    return Outcome.RESTART if worker.restarts < len(_BACKOFF_SECONDS) else Outcome.CRASH_LOOP


def outlives_partition(worker: Worker, tick: float) -> bool:
    """Return whether a stopping worker starts again because only the loss of its host has ended its run."""
    if worker.launch.is_utility or not watchdog.was_ended_by_partition(worker, tick):
        return False
    # A shim that never reached the home has started nothing, so even a worker without `--restart` loses nothing.
    return watchdog.may_move(worker) or worker.cgroup is None


def backoff_seconds(worker: Worker) -> float:
    """Return how long a worker that is to restart waits first."""
    return _BACKOFF_SECONDS[worker.restarts] * worker.launch.role_policy.restart_backoff


def backoff_left(worker: Worker, now: float, tick: float) -> float:
    """Return how many seconds a worker must still wait before its restart."""
    clock = worker.clock
    if worker.state is not State.QUEUED:
        return 0
    if clock.backoff_until:
        # After a reboot, the monotonic clock has started again.
        return clock.backoff_until - tick if tick >= clock.backoff_from else 0
    # Release 0.1.0 stored only the time of day.
    return worker.not_before - now if now >= (worker.queued_at or 0) else 0


def is_repeated(message: Message, *, after_crash: bool = True) -> bool:
    """Return whether a message that was in flight when its run ended is shown again after the restart."""
    return not (message.interrupted_by or message.is_unprompted or (after_crash and message.crashes >= _MOST_CRASHES))


def _wants_restart(worker: Worker) -> bool:
    assert worker.reason
    if not worker.may_come_back or worker.reason.code in _FINAL_ERRORS or not worker.became_ready:
        return False
    if worker.ending is State.STOPPED:
        return worker.launch.restart == "always" and worker.reason.code == ErrorCode.MAX_RUNTIME
    return True
