"""Clocks and scales."""

import statistics
import time
from pathlib import Path

from tests.support.apis import Say
from tests.support.user import eventually


def timed(action, *arguments, **options):
    start = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - start


def to_the_model(model, send):
    """From calling `send` with a new task, to that task's arrival at the model."""
    tag, before, start = model.script(Say("done")), len(model.requests), time.perf_counter()
    send(tag)
    return eventually(lambda: next((r.at for r in model.requests[before:] if r.tools and tag in r.text), None)) - start


def spread(values, scale=1, digits=3):
    low, middle, high = (f"{scale * each:.{digits}f}" for each in (min(values), statistics.median(values), max(values)))
    return f"{middle} ({low}-{high})" if len(values) > 1 else middle


def pss(*processes):
    return sum(process.memory_full_info().pss for process in processes) / 10**6


def idle_share(processes, seconds=10):
    """Of one core, in per cent. It has the children that they ran meanwhile, but those only in clock ticks."""

    def used():
        threads = (task for process in processes for task in Path(f"/proc/{process.pid}/task").iterdir())
        own = sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 10**9
        return own + sum(sum(process.cpu_times()[2:4]) for process in processes)

    before = used()
    time.sleep(seconds)
    return 100 * max(0, used() - before) / seconds
