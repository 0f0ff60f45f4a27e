"""Reads the processes in a worker's cgroup. This walks /proc, so the daemon does it in a thread."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping

import psutil

from fleet.drivers.mcp_servers import SERVER_VARIABLE
from fleet.entry_points import Script
from fleet.model.worker import Worker
from fleet.runner.interface import Process
from fleet.systemd import cgroups


def tree(cgroup: str) -> list[Process]:
    """Return the processes in a cgroup, each followed by its descendants."""
    found = {}
    for pid in cgroups.pids(cgroup):
        with contextlib.suppress(psutil.Error):  # It has just exited.
            process = psutil.Process(pid)
            rss_bytes = process.memory_info().rss
            found[pid] = Process(pid=pid, parent=process.ppid(), name=process.name(), rss_bytes=rss_bytes)

    def below(parent: int | None, depth: int) -> Iterator[Process]:
        for pid, process in sorted(found.items()):
            parent_in_cgroup = process.parent if process.parent in found else None
            if parent_in_cgroup == parent:
                yield process._replace(depth=depth)
                yield from below(pid, depth + 1)

    return list(below(None, 0))


def memory(cgroup_by_name: Mapping[str, str]) -> dict[str, int]:
    """Add up the resident bytes in each cgroup, since the kernel's own count is missing on many hosts."""
    return {name: sum(map(_resident_bytes, cgroups.pids(cgroup))) for name, cgroup in cgroup_by_name.items()}


def leftovers(worker: Worker) -> list[str]:
    """Return the names of the processes that a worker's tool calls have left running."""
    return [process.name for process in of_commands(worker)]


def of_commands(worker: Worker) -> list[Process]:
    """Return the processes that a worker's tool calls have started.

    A harness's own helpers stay in its session and remain its descendants. A tool call's process either has a new
    session or has been orphaned. Our MCP relay may also have a new session, so it is excluded by its command line.
    An MCP server with a session of its own is recognised by a variable, and counts as a helper too.
    """
    processes = tree(worker.cgroup) if worker.cgroup else []
    harness = next((process for process in processes if process.parent == worker.shim_pid), None)
    helper_sessions = set()
    if harness:
        servers = (each.pid for each in processes if each.parent == harness.pid and _is_mcp_server(each.pid))
        helper_sessions = {harness.pid, *servers}
    found = []
    for process in processes:
        if process.pid == worker.shim_pid:
            continue
        with contextlib.suppress(psutil.Error, OSError):
            is_helper = process.depth > 0 and os.getsid(process.pid) in helper_sessions
            if not is_helper and not _is_relay(process.pid):
                found.append(process)
    return found


def _is_mcp_server(pid: int) -> bool:
    with contextlib.suppress(psutil.Error, OSError):
        return SERVER_VARIABLE in psutil.Process(pid).environ()
    return False


def _is_relay(pid: int) -> bool:
    return any(word.endswith(f"/{Script.RELAY}") for word in psutil.Process(pid).cmdline())


def _resident_bytes(pid: int) -> int:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/statm") as counts:
        return int(counts.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return 0
