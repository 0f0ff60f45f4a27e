"""Records the end of a run, whether its processes were seen to be gone or its unreachable host is given up."""

from __future__ import annotations

import time

from fleet.credentials import environment
from fleet.model.reason import Reason
from fleet.model.states import ENDED, State
from fleet.model.worker import Worker
from fleet.paths import delete_tree
from fleet.reconcile import watchdog
from fleet.workers import lifecycle, record_backup
from fleet.workers.core import Core


def record_end(core: Core, worker: Worker) -> Worker:
    """Hibernate, restart or end a stopping worker, drop what the daemon keeps for its run, and return its record."""
    records, paths = core.records, core.paths
    if environment.is_revoked(paths, worker.spawn_id):
        lifecycle.keep_stopped(records, worker)
    core.accounting.end_run(worker)
    worker = records.workers.current(worker)
    with core.observer.ending_run(worker):
        lifecycle.finish(records, worker)
    core.shims.forget(worker)
    core.callers.may_wait.discard(worker.spawn_id)
    if worker.state in ENDED:
        # This folder holds only a few small files, among them secrets that must be gone when the end is reported.
        delete_tree(paths.spawn_folder(worker.spawn_id))
    else:
        record_backup.save_record(paths, worker)
    return worker


def give_up_run(core: Core, worker: Worker, reason: Reason) -> None:
    """End a run in the records without a word from its host. The host stops what is left of the run when it returns.

    A worker that is already stopping keeps its first reason.
    """
    records = core.records
    worker = records.workers.current(worker)
    if worker.runs_on is None:
        return
    seconds_left = watchdog.certainly_ended_at(worker, core.shims.last_renewal(worker)) - time.monotonic()
    if worker.watchdog_seconds and seconds_left > 0:
        with records.workers.changing(worker):
            worker.conversation.copy_at_home.fenced_until = time.time() + seconds_left
    records.workers.begin_stop(worker, State.LOST, reason)
    record_end(core, worker)
