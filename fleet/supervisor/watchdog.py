"""Looks after the runs on hosts that cannot be reached: it stops their clocks, and gives up those that have ended."""

from __future__ import annotations

import asyncio
import contextlib
import sqlite3
import time
from typing import NoReturn

from fleet.model.worker import Worker
from fleet.reconcile import reasons, watchdog
from fleet.workers import lifecycle, run_ending
from fleet.workers.changes import HOSTS
from fleet.workers.core import Core

_CHECK_SECONDS = 0.5
_EXTENSION_SECONDS = 5


async def set_watchdog(core: Core, worker: Worker) -> None:
    """Give a remote run that is about to be prepared its watchdog, if the worker may move.

    If the user has given up an earlier run, this first waits until that run's watchdog must have ended it.
    """
    await asyncio.sleep(max(0, worker.conversation.copy_at_home.fenced_until - time.time()))
    starting = lifecycle.still_starting(core.records, worker)
    # A run that is prepared again may have its unit already, so a changed config must not change its period.
    if starting and starting.watchdog_seconds is None:
        with core.records.workers.changing(starting):
            starting.watchdog_seconds = watchdog.period_for(starting, core.config_cache.config)


async def watch_unreachable_hosts(core: Core) -> NoReturn:
    """Check the remote runs whenever a host drops or returns, and regularly while a host is unreachable."""
    hosts = core.hosts
    extended_until: dict[str, float] = {}
    while True:
        needs_timer = True
        with contextlib.suppress(sqlite3.Error):  # Whoever calls is told of a broken database.
            is_any_cut_off = _check_runs(core)
            needs_timer = is_any_cut_off or not all(map(hosts.is_reachable, hosts.all()))
            if needs_timer:
                _extend_jobs(core, extended_until)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CHECK_SECONDS if needs_timer else None):
                await core.records.changes.next_change([HOSTS])


def _check_runs(core: Core) -> bool:
    """Act on each remote run whose host has dropped, stays away or has returned. Return whether any is cut off."""
    records, tick = core.records, time.monotonic()
    remote = [(worker, worker.runs_on) for worker in records.workers.awake() if worker.runs_on]
    cut_off = [(worker, host) for worker, host in remote if not core.hosts.is_reachable(host)]
    returned = [each for each, host in remote if each.clock.cut_off_since is not None and core.hosts.is_reachable(host)]
    due = [(worker, host) for worker, host in cut_off if tick >= _give_up_at(core, worker, host, tick)]

    for worker in map(records.workers.current, returned):
        with records.workers.changing(worker):
            worker.clock = watchdog.after_return(worker.clock, tick)
    for worker in [records.workers.current(each) for each, _ in cut_off if each.clock.cut_off_since is None]:
        with records.workers.changing(worker):
            worker.clock.cut_off_since = tick
    for worker, host in due:
        run_ending.give_up_run(core, worker, reasons.given_up(worker, host))
    return bool(cut_off)


def _give_up_at(core: Core, worker: Worker, host: str, tick: float) -> float:
    last_renewal = core.shims.last_renewal(worker)
    return watchdog.give_up_at(worker, last_renewal=last_renewal, unreachable_since=tick - seconds_away(core, host))


def seconds_away(core: Core, host: str) -> float:
    """Return for how long a host has been known to be unreachable, which is 0 while the first connection is made."""
    state = core.hosts.state(host)
    return 0 if state.problem is None or state.is_connecting else max(0, time.time() - state.since)


def _extend_jobs(core: Core, extended_until: dict[str, float]) -> None:
    """Add to the time limit of each active job that has its workspace or a worker on an unreachable host.

    The time is added a little in advance. `extended_until` holds, by job, when the last addition is used up.
    """
    store, tick = core.records.store, time.monotonic()
    with_cut_off_worker = {each.launch.job for each in core.records.workers.awake() if each.clock.cut_off_since}
    for job in store.jobs.open():
        if job.state != "active" or tick < extended_until.get(job.id, 0):
            continue
        extended_until.pop(job.id, None)
        workspace = store.workspaces.get(job.params.get("workspace") or "")
        if job.id in with_cut_off_worker or (workspace and workspace.host and seconds_away(core, workspace.host)):
            seconds = _EXTENSION_SECONDS + _CHECK_SECONDS  # The next addition can come that much late.
            resumed_at = (job.resumed_at or job.started_at) + seconds
            store.jobs.update(job.id, resumed_at=resumed_at, seconds_cut_off=job.seconds_cut_off + seconds)
            extended_until[job.id] = tick + _EXTENSION_SECONDS
