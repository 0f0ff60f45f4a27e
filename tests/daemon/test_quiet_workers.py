"""Tests that the daemon's work for one worker does not grow with the number of others, and that it misses no change."""

import asyncio
import math
import os
import resource
from pathlib import Path

import pytest

from fleet.model.states import State
from fleet.model.unit import Unit
from fleet.reconcile.actions import WorkerFacts
from fleet.supervisor.quiet_workers import QuietWorkers
from fleet.systemd.manager import SystemdClient
from fleet.systemd.unit_tracker import UnitTracker
from tests.support.records import a_worker
from tests.support.user import systemctl

CONFIG = object()
UNITS = {f"{name}.service": Unit(running=True) for name in ("one", "two", "busy")}
NOTHING_NEW = {"changed_ids": [], "units": UNITS, "config": CONFIG, "tick": 5}


def quiet_workers():
    """Return a set in which `one` is quiet until the time 10 and `two` until 20, and which has refused `busy`."""
    quiet = QuietWorkers()
    quiet.release(**NOTHING_NEW)
    deadlines = {"one": 10, "two": 20, "busy": None}
    workers = {name: a_worker(State.IDLE, id=name, unit=f"{name}.service") for name in deadlines}
    quiet.add([WorkerFacts(workers[name], quiet_until=at) for name, at in deadlines.items()], UNITS)
    return quiet


@pytest.mark.parametrize(
    ("event", "still_quiet", "deadline"),
    [
        ({}, ["one", "two"], 10),
        ({"changed_ids": ["two", "[journal]"]}, ["one"], 10),
        ({"units": {**UNITS, "two.service": Unit(running=True, stopping=True)}}, ["one"], 10),
        ({"units": {"one.service": Unit(running=True)}}, ["one"], 10),
        ({"tick": 10}, ["two"], 20),
        ({"tick": 20}, [], math.inf),
        ({"config": object()}, [], 10),
    ],
)
def test_a_worker_stays_out_of_the_passes_until_something_concerns_it(event, still_quiet, deadline):
    quiet = quiet_workers()
    quiet.release(**NOTHING_NEW | event)
    assert (list(quiet.ids), quiet.deadline) == (still_quiet, deadline)
    assert UNITS.keys() - quiet.units_of_others(UNITS).keys() == {f"{name}.service" for name in still_quiet}


def test_mail_brings_a_worker_back_into_the_passes():
    quiet = quiet_workers()
    quiet.remove_owners_of([quiet.facts[0].worker.mailbox, "[two older-conversation]"])
    assert list(quiet.ids) == ["two"]


def test_systemd_is_asked_only_about_the_units_that_have_changed():
    prefix = f"tracked-{os.urandom(4).hex()}"
    pattern, kept, stopped = (f"{prefix}-{name}.service" for name in ("*", "kept", "stopped"))
    asked, reloads = [], []

    class CountingClient(SystemdClient):
        async def units(self, *patterns):
            asked.extend(patterns)
            return await super().units(*patterns)

    async def run():
        runtime = Path(os.environ["XDG_RUNTIME_DIR"])
        ours, other = await CountingClient.connect(runtime), await SystemdClient.connect(runtime)
        tracker, changed = UnitTracker(ours, [pattern]), asyncio.Event()
        await ours.watch_names([], reloads.append)
        await tracker.watch(changed.set)
        try:
            assert await tracker.units() == {pattern: {}}
            for name in (kept, stopped):
                await ours.start_transient(name, {"ExecStart": ["/bin/sleep", "600"]})
                assert name in (await tracker.units())[pattern]
            await other.stop(stopped)
            while stopped in (await tracker.units())[pattern]:
                await changed.wait()
                changed.clear()
            assert list((await tracker.units())[pattern]) == [kept]
        finally:
            await other.stop_and_wait(kept)
            ours.close()
            other.close()

    asyncio.run(asyncio.wait_for(run(), 60))
    # The whole list is also fetched after a reload of the manager, which another test may cause at any time.
    assert 1 <= asked.count(pattern) <= 1 + len(reloads)


@pytest.mark.fresh_daemons
def test_the_usual_soft_limit_on_open_files_does_not_cap_the_fleet(tiny):
    unit = tiny.ok("spawn")["worker"]["unit"]
    soft, hard = tiny.daemon().rlimit(resource.RLIMIT_NOFILE)
    assert soft == hard
    assert int(systemctl("show", "--value", "--property=LimitNOFILESoft", unit)) == hard
