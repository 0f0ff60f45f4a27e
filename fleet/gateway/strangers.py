"""Limits the connections that have not shown a ticket or a password yet, so that they cannot crowd out the others."""

from __future__ import annotations

import contextlib
import socket
import struct
import threading

_MOST_PER_GROUP = 64


class Strangers:
    """Tracks unidentified connections by group. When a group is full, a new connection ends the group's oldest."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # Each connection is a duplicate of its own, so that it can be shut down whatever its thread is doing.
        self._groups: dict[str, list[socket.socket]] = {}

    def add(self, descriptor: int, group: str = "") -> socket.socket:
        """Start tracking a connection, and return the handle to pass to `remove`."""
        handle = socket.socket(fileno=socket.dup(descriptor))
        with self._lock:
            waiting = self._groups.setdefault(group, [])
            waiting.append(handle)
            if len(waiting) > _MOST_PER_GROUP:
                with contextlib.suppress(OSError):
                    waiting.pop(0).shutdown(socket.SHUT_RDWR)
        return handle

    def remove(self, handle: socket.socket, group: str = "") -> None:
        """Stop tracking a connection that has identified itself or has ended. Calling this again does nothing."""
        with self._lock:
            if handle in (waiting := self._groups.get(group, [])):
                waiting.remove(handle)
                if not waiting:
                    del self._groups[group]
            handle.close()


def cgroup_of_peer(connection: socket.socket) -> str:
    """Return a text that identifies the cgroup of a Unix socket's peer, or "" if that process has ended."""
    pid, _, _ = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    try:
        with open(f"/proc/{pid}/cgroup") as file:
            return file.read()
    except OSError:
        return ""
