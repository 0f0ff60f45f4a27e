"""Noticing that the unit has run into its memory or task limit. The kernel's counts go when the unit does."""

from __future__ import annotations

import contextlib
import os
import select
import selectors
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from fleet.shim.loop import Loop

if TYPE_CHECKING:
    from fleet.wire_types import Hindered

_JUST_SECONDS = 10


def own_cgroup() -> str:
    with open("/proc/self/cgroup") as file:
        path = next(line[3:].rstrip("\n") for line in file if line.startswith("0::"))
    return "/sys/fs/cgroup" + ("" if os.path.exists("/sys/fs/cgroup/cgroup.controllers") else "/unified") + path


class Pressure:
    def __init__(self, loop: Loop, report: Callable[[Hindered], None]) -> None:
        self._report = report
        self._counts: dict[bytes, int] = {}
        self._killed_at = -float(_JUST_SECONDS)
        self._files: list[int] = []
        # A change shows as a priority event, which the loop can wait for only through a poller of its own.
        self._poller = select.epoll()
        for name in ("memory.events", "pids.events"):
            with contextlib.suppress(OSError):  # The host lacks that controller.
                self._files.append(os.open(f"{own_cgroup()}/{name}", os.O_RDONLY))
                self._poller.register(self._files[-1], select.EPOLLPRI)
        loop.watch(self._poller.fileno(), selectors.EVENT_READ, self.look)

    def has_just_killed(self) -> bool:
        return time.monotonic() - self._killed_at < _JUST_SECONDS

    def look(self) -> None:
        before, words = dict(self._counts), [os.pread(file, 4096, 0).split() for file in self._files]
        for pairs in words:
            found = dict(zip(pairs[::2], map(int, pairs[1::2]), strict=True))
            self._counts |= {b"forks": found[b"max"]} if len(found) == 1 else found
        if (kills := self._counts.get(b"oom_kill", 0)) > before.get(b"oom_kill", 0):
            self._killed_at = time.monotonic()
            own = self._counts[b"oom"] > 0
            whose = "this worker's limit" if own else "the fleet's limit, or the machine's"
            text = f"a process was killed for want of memory, at {whose} (kill {kills} of this run)"
            fix = f"raise limits.{'worker' if own else 'fleet'}.memory in the config, or run less at once"
            self._report({"type": "hindered", "kind": "memory", "text": text, "fix": fix})
        if self._counts.get(b"forks") and not before.get(b"forks"):
            text, fix = (
                "a process or thread could not start, at the task limit",
                "raise limits.worker.tasks in the config",
            )
            self._report({"type": "hindered", "kind": "tasks", "text": text, "fix": fix})
