"""The processes in a worker's cgroup, as a tree."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import psutil

from fleet.systemd import cgroups


class Process(NamedTuple):
    pid: int
    parent: int
    # The name alone: a command line may hold a secret.
    name: str
    rss_bytes: int
    depth: int = 0


def tree(cgroup: str) -> list[Process]:
    """Each process, followed by its descendants."""
    found = {}
    for pid in cgroups.pids(cgroup):
        with contextlib.suppress(psutil.Error):  # It has just exited.
            process = psutil.Process(pid)
            found[pid] = Process(pid, process.ppid(), process.name(), process.memory_info().rss)

    def below(parent: int | None, depth: int) -> Iterator[Process]:
        for pid, process in sorted(found.items()):
            if (process.parent if process.parent in found else None) == parent:
                yield process._replace(depth=depth)
                yield from below(pid, depth + 1)

    return list(below(None, 0))
