"""Finds out who is at the other end of a socket. A worker is known by its cgroup, never by what it says."""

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
    """Describes a connected process that runs in a worker's unit."""

    pid: int
    cgroup: str
    unit: str


def peer_pid(connection: socket.socket) -> int:
    """Return the PID of the process at the other end of a Unix socket."""
    pid, _, _ = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return int(pid)


def in_a_worker_unit(connection: socket.socket, paths: FleetPaths) -> Peer | None:
    """Return the process at the other end, or None if it is not in the unit of one of this fleet's workers."""
    pid = peer_pid(connection)
    try:
        cgroup = cgroups.of_process(pid)
    except OSError:  # The process is gone, or is outside a private manager's PID namespace.
        return None
    units = fnmatch.filter(cgroup.split("/"), paths.worker_units)
    return Peer(pid, cgroup, units[0]) if units and not _has_exited(connection) else None


def _has_exited(connection: socket.socket) -> bool:
    """Return whether the peer has exited, so that its PID may have been reused. Linux before 6.5 cannot tell."""
    try:
        handle = connection.getsockopt(socket.SOL_SOCKET, _SO_PEERPIDFD)
    except OSError as error:
        return error.errno != errno.ENOPROTOOPT
    poller = select.poll()
    poller.register(handle)
    with contextlib.ExitStack() as afterwards:
        afterwards.callback(os.close, handle)
        return bool(poller.poll(0))
