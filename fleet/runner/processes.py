"""The processes in a worker's cgroup, as a tree."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping

import psutil

from fleet.entry_points import Script
from fleet.model.worker import Worker
from fleet.runner.interface import Process
from fleet.systemd import cgroups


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


def memory(groups: Mapping[str, str]) -> dict[str, int]:
    """The resident bytes in each of these cgroups. The kernel's own count is missing on many hosts."""

    def resident(pid: int) -> int:
        with contextlib.suppress(OSError), open(f"/proc/{pid}/statm") as counts:
            return int(counts.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return 0

    return {name: sum(map(resident, cgroups.pids(cgroup))) for name, cgroup in groups.items()}


def leftovers(worker: Worker) -> list[str]:
    """The names of what its tool calls left running.

    A harness runs a command in a session of its own, or else what outlives the command is an orphan. Its own
    helpers are neither, but for some harnesses' MCP servers.
    """
    found, names = tree(worker.cgroup) if worker.cgroup else [], []
    harness = next((process for process in found if process.parent == worker.shim_pid), None)
    for process in (each for each in found if each.pid != worker.shim_pid):
        with contextlib.suppress(psutil.Error, OSError):
            is_a_helper = process.depth and harness and os.getsid(process.pid) == harness.pid
            if not is_a_helper and not any(
                word.endswith(f"/{Script.RELAY}") for word in psutil.Process(process.pid).cmdline()
            ):
                names.append(process.name)
    return names
