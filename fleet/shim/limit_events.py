"""Notices when the unit runs into its memory or task limit. The daemon cannot, as the counts vanish with the unit."""

from __future__ import annotations

import contextlib
import os
import select
import selectors
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from fleet.shim.loop import Loop

if TYPE_CHECKING:  # Importing the types would slow the start of every shim.
    from fleet.wire_types import Denied

_RECENT_SECONDS = 10


def own_cgroup() -> str:
    """Return the folder of this process's cgroup."""
    with open("/proc/self/cgroup") as file:
        path = next(line[3:].rstrip("\n") for line in file if line.startswith("0::"))
    # A host that also has cgroup v1 mounts version 2 in a folder below.
    root = "/sys/fs/cgroup" if os.path.exists("/sys/fs/cgroup/cgroup.controllers") else "/sys/fs/cgroup/unified"
    return root + path


class LimitWatcher:
    """Watches the event counts of the unit's cgroup, and reports when a limit has stopped something."""

    def __init__(self, loop: Loop, report: Callable[[Denied], None]) -> None:
        self._report = report
        self._counts: dict[bytes, int] = {}
        self._killed_at = -float(_RECENT_SECONDS)
        self._files: list[int] = []
        # A change shows as a priority event, which the loop can wait for only through a poller of its own.
        self._poller = select.epoll()
        for name in ("memory.events", "pids.events"):
            with contextlib.suppress(OSError):  # The host lacks that controller.
                self._files.append(os.open(f"{own_cgroup()}/{name}", os.O_RDONLY))
                self._poller.register(self._files[-1], select.EPOLLPRI)
        loop.watch(self._poller.fileno(), selectors.EVENT_READ, self.check)

    def had_recent_oom_kill(self) -> bool:
        """Return whether the kernel has killed one of the unit's processes for want of memory in the last seconds."""
        return time.monotonic() - self._killed_at < _RECENT_SECONDS

    def check(self) -> None:
        """Read the kernel's counts, and report a new kill for want of memory, or the first refused fork."""
        before = dict(self._counts)
        for file in self._files:
            words = os.pread(file, 4096, 0).split()
            counts = dict(zip(words[::2], map(int, words[1::2]), strict=True))
            # pids.events has only the count `max`, and memory.events has another of that name.
            self._counts |= {b"forks": counts[b"max"]} if len(counts) == 1 else counts
        kills = self._counts.get(b"oom_kill", 0)
        if kills > before.get(b"oom_kill", 0):
            self._killed_at = time.monotonic()
            is_own_limit = self._counts[b"oom"] > 0
            whose = "this worker's limit" if is_own_limit else "the fleet's limit, or the machine's"
            text = f"a process was killed because memory ran out, at {whose} (kill {kills} of this run)"
            fix = f"raise limits.{'worker' if is_own_limit else 'fleet'}.memory in the config, or run less at once"
            self._report({"type": "hindered", "kind": "memory", "text": text, "fix": fix})
        if self._counts.get(b"forks") and not before.get(b"forks"):
            text = "a process or thread could not start, at the task limit"
            fix = "raise limits.worker.tasks in the config"
            self._report({"type": "hindered", "kind": "tasks", "text": text, "fix": fix})
