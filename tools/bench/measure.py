"""Measures time, memory and CPU use, and compares two measurements."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

from tests.support.apis import Say
from tests.support.user import eventually

HARNESSES = {"claude": "Claude Code", "codex": "Codex", "pi": "Pi", "opencode": "OpenCode"}
# This lets the work that follows one measurement end before the next begins.
PAUSE_SECONDS = 0.2


def timed(action, *arguments, **options):
    """Return how many seconds a call takes."""
    start = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - start


def to_the_model(model, send):
    """Return the seconds from calling `send` with a new task until that task arrives at the model."""
    tag, before, start = model.script(Say("done")), len(model.requests), time.perf_counter()
    send(tag)
    return eventually(lambda: next((r.at for r in model.requests[before:] if r.tools and tag in r.text), None)) - start


def process_seconds(user, *command):
    """Return how long a process takes in a user's repository, and what it has printed. It must succeed."""
    start = time.perf_counter()
    done = subprocess.run(command, env=user.env, cwd=user.repo, stdin=subprocess.DEVNULL, capture_output=True)
    seconds = time.perf_counter() - start
    assert done.returncode == 0, done
    return seconds, done.stdout.decode()


def python_start():
    """Return how long this installation's Python takes to start and exit.

    Small additions are stated in this unit, which follows the machine's speed and load as they do.
    """
    return timed(subprocess.run, [sys.executable, "-c", ""], stdin=subprocess.DEVNULL, capture_output=True)


def ratio(values, others):
    """Return the median of some values, divided by the median of others."""
    return statistics.median(values) / statistics.median(others)


def spread(values, scale=1, digits=3):
    """Return the median of some values as text, with the least and the most in brackets."""
    low, middle, high = (f"{scale * each:.{digits}f}" for each in (min(values), statistics.median(values), max(values)))
    return f"{middle} ({low}-{high})" if len(values) > 1 else middle


def pss(*processes):
    """Return the proportional set size of these processes together, in MB."""
    return sum(process.memory_full_info().pss for process in processes) / 10**6


def idle_share(processes, seconds=10):
    """Return the percentage of one core that these processes use, with any children that they run meanwhile."""

    def used():
        threads = (task for process in processes for task in Path(f"/proc/{process.pid}/task").iterdir())
        own = sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 10**9
        return own + sum(sum(process.cpu_times()[2:4]) for process in processes)

    before = used()
    time.sleep(seconds)
    return 100 * max(0, used() - before) / seconds
