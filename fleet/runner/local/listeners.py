"""Finds the TCP ports on which a worker's commands listen. This reads /proc, so the daemon does it in a thread."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import sys
from collections.abc import Iterator

from fleet.model.worker import Worker
from fleet.runner.local import processes

_LISTENING = "0A"
_MOST_PORTS = 20


def listening_ports(worker: Worker) -> dict[int, str]:
    """Return each port that a worker's commands serve on its loopback, with the address that reaches it there."""
    sockets = {name for process in processes.of_commands(worker) for name in _open_files(process.pid)}
    ports: dict[int, str] = {}
    # /proc/PID/net shows the network namespace of that process, so this also works for a closed network.
    for table in ("tcp", "tcp6") if sockets else ():
        with contextlib.suppress(OSError), open(f"/proc/{worker.shim_pid}/net/{table}") as rows:
            for columns in map(str.split, rows):
                if columns[3] == _LISTENING and f"socket:[{columns[9]}]" in sockets:
                    address, _, port = columns[1].partition(":")
                    if host := _loopback_name(address):
                        ports.setdefault(int(port, 16), host)
    return dict(sorted(ports.items())[:_MOST_PORTS])


def _open_files(pid: int) -> Iterator[str]:
    with contextlib.suppress(OSError):  # The process has just exited.
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                yield os.readlink(f"/proc/{pid}/fd/{descriptor}")


def _loopback_name(written: str) -> str | None:
    """Convert a listening address from /proc/net/tcp to the host for a URL. Return None if loopback misses it."""
    # The kernel prints an address as words of 32 bits, each in the machine's own byte order.
    words = (int(written[start : start + 8], 16) for start in range(0, len(written), 8))
    address = ipaddress.ip_address(b"".join(word.to_bytes(4, sys.byteorder) for word in words))
    if isinstance(address, ipaddress.IPv6Address):
        address = address.ipv4_mapped or address
    return {"0.0.0.0": "127.0.0.1", "127.0.0.1": "127.0.0.1", "::": "[::1]", "::1": "[::1]"}.get(str(address))
