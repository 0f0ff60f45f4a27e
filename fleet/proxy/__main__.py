"""Run as `python -m fleet.proxy POLICY SOCKET`.

The shim makes listening sockets on its own loopback and hands them over, so no byte passes through it. All that
comes from there is trusted with nothing: the policy is in a file that no sandbox shows.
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

_CONNECTIONS = threading.BoundedSemaphore(256)


def main(policy_file: str, socket_path: str) -> None:
    with open(policy_file, "rb") as file:
        policy: ProxyPolicy = json.load(file)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(socket_path)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as door:
        door.bind(socket_path)
        door.listen()
        shim = door.accept()[0]
    os.unlink(socket_path)

    def report(refusal: Refusal) -> None:
        with contextlib.suppress(OSError):
            shim.send(encode({"text": refusal.text, "fix": refusal.fix}))

    gate = HostFilter(policy, report)
    while True:
        message, descriptors, _, _ = socket.recv_fds(shim, 1024, 1)
        if not descriptors:
            return
        _in_thread(_accept, socket.socket(fileno=descriptors[0]), gate, json.loads(message))


def _accept(listener: socket.socket, gate: HostFilter, destination: tuple[str, int] | None) -> None:
    """A listener stands for one destination, or else speaks HTTP."""

    def serve(client: socket.socket) -> None:
        with client, contextlib.suppress(OSError, Refusal):
            if destination is None:
                http.serve(client, gate)
            else:
                with gate.connect(*destination) as server:
                    http.splice(client, client.makefile("rb"), server)
        _CONNECTIONS.release()

    while _CONNECTIONS.acquire():
        try:
            _in_thread(serve, listener.accept()[0])
        except ConnectionError:
            _CONNECTIONS.release()


def _in_thread(work: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


main(*sys.argv[1:])
