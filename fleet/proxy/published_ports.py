"""Carries connections from the host's loopback to the servers that a worker runs in its closed network.

A socket stays in the network in which it was made. For each connection the shim therefore makes sockets, and the proxy
connects one of them to the worker's server. No socket of the host's ever enters the sandbox.
"""

from __future__ import annotations

import contextlib
import functools
import queue
import socket
import threading
from collections.abc import Callable, Iterable

from fleet.proxy.accepting import Acceptor
from fleet.proxy.streams import Stream, splice

_WAIT_SECONDS = 10
_CONNECTIONS_PER_PORT = 128
# A server that listens on `localhost` may have taken either of these.
_LOOPBACK = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}


class PublishedPorts:
    """Listens on the host's loopback for each of the worker's ports that the policy lists."""

    def __init__(self, acceptor: Acceptor, ask_for_sockets: Callable[[], object]) -> None:
        self._acceptor = acceptor
        self._ask_for_sockets = ask_for_sockets
        self._host_ports: dict[int, int] = {}
        self._from_shim: queue.SimpleQueue[list[socket.socket]] = queue.SimpleQueue()
        # The shim never waits to send, so it is asked for one answer at a time.
        self._asking = threading.Lock()

    def publish(self, ports: Iterable[int]) -> None:
        """Listen for each new port, under the same number if that is free on the host, and otherwise under any."""
        for port in ports:
            if port in self._host_ports:
                continue
            try:
                listener = socket.create_server(("127.0.0.1", port))
            except OSError:
                listener = socket.create_server(("127.0.0.1", 0))
            self._host_ports[port] = listener.getsockname()[1]
            self._acceptor.serve(listener, functools.partial(self._serve, port), _CONNECTIONS_PER_PORT)

    def pairs(self) -> list[tuple[int, int]]:
        """Return each published port of the worker's, with the host's port that leads to it."""
        return list(self._host_ports.items())

    def take_sockets(self, sockets: list[socket.socket]) -> None:
        """Pass the shim's answer to the connection that waits for it."""
        self._from_shim.put(sockets)

    def _serve(self, port: int, client: Stream) -> None:
        with contextlib.ExitStack() as stack:
            for server in [stack.enter_context(each) for each in self._new_sockets()]:
                server.settimeout(_WAIT_SECONDS)
                if server.family in _LOOPBACK and server.connect_ex((_LOOPBACK[server.family], port)) == 0:
                    splice(client, Stream(server, client.stop))
                    return

    def _new_sockets(self) -> list[socket.socket]:
        with self._asking:
            self._ask_for_sockets()
            try:
                return self._from_shim.get(timeout=_WAIT_SECONDS)
            except queue.Empty:
                return []
