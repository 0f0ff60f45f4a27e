"""The queue for heavy commands."""

import asyncio
import contextlib
import os
import signal

import pytest

from fleet.workers import heavy_queue
from tests.support.steps import Gate, configure
from tests.support.user import eventually, finish


def states(user):
    return [(each["caller"], each["state"]) for each in user.ok("queue")["commands"]]


def queued(gate):
    return f"shell agent_fleet queue -- sh -c '{gate.step.command}; ls -d ~/project; exit 3'; echo status $?"


def test_workers_take_turns_through_a_daemon_restart_and_a_dead_holder_frees_its_slot(tiny):
    configure(tiny, queueSlots=1)
    gates = {name: Gate(tiny, name) for name in ("first", "second")}
    tiny.ok("spawn", "--id=first", queued(gates["first"]))
    holder = gates["first"].reached()
    tiny.ok("spawn", "--id=second", queued(gates["second"]))
    eventually(lambda: tiny.status("second")["waitsForSlot"])
    assert "waiting for a slot" in tiny.cli("list").stdout

    tiny.daemon().kill()
    assert states(tiny) == [("first", "running"), ("second", "waiting")]
    assert not (tiny.repo / "second.reached").exists()

    os.kill(holder, signal.SIGKILL)
    gates["second"].reached()
    assert states(tiny) == [("second", "running")] and not tiny.status("second")["waitsForSlot"]
    gates["second"].open()
    # The user's home is hidden in the sandbox, so `ls` prints nothing.
    assert tiny.ok("wait", "second")["workers"][0]["reply"].strip() == "status 3"
    eventually(lambda: states(tiny) == [])


@pytest.mark.full
def test_waiting_is_no_stall_and_a_new_slot_is_used_at_once(tiny):
    configure(tiny, queueSlots=1, stallAfterMinutes=0.05)
    own, waiting = Gate(tiny, "own"), Gate(tiny, "waiting")
    process = tiny.start("queue", "--", "sh", "-c", own.step.command)
    own.reached()
    tiny.ok("spawn", "--id=waiting", queued(waiting))
    eventually(lambda: tiny.status("waiting")["waitsForSlot"])
    tiny.ok("spawn", "--id=silent", "hang")
    eventually(lambda: tiny.status("silent")["stalled"])
    assert not tiny.status("waiting")["stalled"]
    configure(tiny, queueSlots=2)
    waiting.reached()
    own.open()
    assert finish(process).returncode == 0


@pytest.mark.full
def test_a_queued_command_keeps_its_input_and_may_queue_another(tiny):
    configure(tiny, queueSlots=1)
    done = tiny.cli("queue", "--", *tiny.program, "queue", "--", "grep", "--count", "", stdin="one\ntwo\n")
    assert (done.returncode, done.stdout, done.stderr) == (0, "2\n", "")


def test_a_command_that_cannot_run_is_refused_before_it_waits(services):
    assert "after `--`" in services.cli("queue", "npm", "test", "--json").stdout
    assert "sh -c" in services.cli("queue", "--", "make && make test").stderr
    services.add_worker("plain")
    assert "name the command" in services.cli("queue", worker="plain").stderr
    assert "no heavy command" in services.cli("queue").stdout


def test_a_new_daemon_frees_the_slot_of_a_command_that_does_not_come_back(services, monkeypatch):
    configure(services, queueSlots=1)
    monkeypatch.setattr(heavy_queue, "RECONNECT_SECONDS", 0)
    core = services.core
    abandoned = core.heavy_queue.place("gone", caller="operator", worker=None, command="make")
    assert abandoned.__enter__().started_at

    async def next_daemon():
        queue = heavy_queue.HeavyQueue(core.records, core.config_cache)
        with queue.place("new", caller="operator", worker=None, command="make") as entry:
            assert entry.started_at is None
            queue.pick_up()
            await asyncio.wait_for(queue.until_started(entry), 20)
            return [each.request_id for each in queue.entries]

    assert services.run(next_daemon()) == ["new"]


def test_a_worker_has_one_slot_at_a_time_and_its_manager_hears_of_a_long_wait(services, monkeypatch):
    monkeypatch.setattr(heavy_queue, "LONG_WAIT_SECONDS", 0)
    queue, greedy, other = services.core.heavy_queue, services.add_worker("greedy"), services.add_worker("other")

    async def wait_briefly(entry):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(queue.until_started(entry), 0.01)

    with (
        queue.place("1", caller="greedy", worker=greedy.worker, command="make"),
        queue.place("2", caller="greedy", worker=greedy.worker, command="make") as second,
        queue.place("3", caller="other", worker=other.worker, command="make") as third,
    ):
        assert second.started_at is None and third.started_at
        services.run(wait_briefly(second))
    assert "for a slot" in services.cli("inbox").stdout
