"""Runs one worker's proxy, as `python -m fleet.proxy POLICY SOCKET`.

The shim makes listening sockets on its own loopback and hands them over, so no byte passes through the shim. Nothing
that comes from the sandbox is trusted: the policy is in a file that no sandbox shows.
"""

from __future__ import annotations

import contextlib
import json
import os
import socket
import sys
import threading
from collections.abc import Callable

from fleet.proxy import http
from fleet.proxy.host_filter import HostFilter, Refusal
from fleet.wire import encode
from fleet.wire_types import ProxyPolicy

_connection_slots = threading.BoundedSemaphore(256)


def main(policy_file: str, socket_path: str) -> None:
    """Serve each listener that the shim hands over, until the shim hangs up."""
    with open(policy_file, "rb") as file:
        policy: ProxyPolicy = json.load(file)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(socket_path)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as handover:
        handover.bind(socket_path)
        handover.listen()
        shim, _ = handover.accept()
    os.unlink(socket_path)

    def report(refusal: Refusal) -> None:
        with contextlib.suppress(OSError):
            shim.send(encode({"text": refusal.text, "fix": refusal.fix}))

    host_filter = HostFilter(policy, report)
    while True:
        message, descriptors, _, _ = socket.recv_fds(shim, 1024, 1)
        if not descriptors:
            return
        _in_thread(_accept, socket.socket(fileno=descriptors[0]), host_filter, json.loads(message))


def _accept(listener: socket.socket, host_filter: HostFilter, destination: tuple[str, int] | None) -> None:
    """Serve a listener's connections: forward each to `destination`, or act as an HTTP proxy if there is none."""

    def serve(client: socket.socket) -> None:
        with client, contextlib.suppress(OSError, Refusal):
            if destination is None:
                http.serve(client, host_filter)
            else:
                with host_filter.open_tunnel(*destination) as server:
                    http.splice(client, client.makefile("rb"), server)
        _connection_slots.release()

    while _connection_slots.acquire():
        try:
            _in_thread(serve, listener.accept()[0])
        except ConnectionError:
            _connection_slots.release()


def _in_thread(work: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


main(*sys.argv[1:])
