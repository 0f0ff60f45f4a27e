"""The demo and the chaos run with several hosts."""

import subprocess
import sys

import pytest

from tests.support.isolate import CHECKOUT
from tools.chaos_hosts import RunWatcher


def run_tool(module, *arguments):
    done = subprocess.run([sys.executable, "-m", module, *arguments], cwd=CHECKOUT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_short_demo_lands_every_task_despite_a_power_cut():
    output = run_tool("tools.demo_hosts", "--hosts=3", "--short")
    assert "tasks: 3 done, 0 failed, 0 left" in output
    assert "All 3 tasks have landed" in output


@pytest.mark.full
def test_the_whole_demo():
    output = run_tool("tools.demo_hosts", "--hosts=3")
    assert "tasks: 6 done, 0 failed, 0 left" in output


@pytest.mark.full
@pytest.mark.timeout(1800)  # The faults alone take two minutes.
def test_a_short_chaos_run():
    output = run_tool("tools.chaos_hosts", "--hosts=3", "--workers=5", "--messages=60", "--tasks=4", "--rounds=1")
    assert "'power cut': 3" in output


@pytest.mark.full
def test_the_chaos_run_notices_a_worker_that_runs_twice(machines, host1, host2):
    def start(machine, unit):
        machine.run("systemd-run", "--user", "--service-type=exec", f"--unit=agent-fleet-worker-{unit}", "sleep", "999")

    def overlaps_after_two_looks():
        watcher.look()
        watcher.look()
        return list(watcher.check())

    watcher = RunWatcher(machines)
    start(host1, "api-000000000001")
    start(host2, "api-2-000000000002")
    assert overlaps_after_two_looks() == []
    host1.systemctl("stop", "agent-fleet-worker-api-000000000001")
    start(host2, "api-000000000003")
    assert overlaps_after_two_looks() == []
    start(host1, "api-000000000004")
    [found] = overlaps_after_two_looks()
    assert "api-000000000003.service on host2" in found and "api-000000000004.service on host1" in found
