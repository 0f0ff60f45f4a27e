"""Who is at the other end of a socket. A worker is known by its cgroup, never by what it says."""

from __future__ import annotations

import contextlib
import errno
import fnmatch
import os
import select
import socket
import struct
from typing import NamedTuple

from fleet.paths import FleetPaths
from fleet.systemd import cgroups

_SO_PEERPIDFD = 77


class Peer(NamedTuple):
    pid: int
    cgroup: str
    unit: str


def in_a_worker_unit(connection: socket.socket, paths: FleetPaths) -> Peer | None:
    pid, _, _ = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    try:
        cgroup = cgroups.of_process(pid)
    except OSError:  # Gone, or outside a private manager's PID namespace.
        return None
    units = fnmatch.filter(cgroup.split("/"), paths.worker_units)
    return Peer(pid, cgroup, units[0]) if units and not _has_exited(connection) else None


def _has_exited(connection: socket.socket) -> bool:
    """Its PID could then be another worker's by now. Before Linux 6.5 there is no way to tell."""
    try:
        handle = connection.getsockopt(socket.SOL_SOCKET, _SO_PEERPIDFD)
    except OSError as error:
        return error.errno != errno.ENOPROTOOPT
    poller = select.poll()
    poller.register(handle)
    with contextlib.ExitStack() as afterwards:
        afterwards.callback(os.close, handle)
        return bool(poller.poll(0))
