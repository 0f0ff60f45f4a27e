"""Opens the ways out of a closed network: ports on its own loopback, which the proxy's unit serves."""

from __future__ import annotations

import json
import socket
from collections.abc import Callable
from typing import TYPE_CHECKING

from fleet.shim.loop import Lines, Loop, Reader
from fleet.wire import encode

if TYPE_CHECKING:  # Importing the types would slow the start of every shim.
    from fleet.wire_types import Event, Exits

_RETRY_SECONDS = 0.02
_GIVE_UP_SECONDS = 30
# An agent that tries a new name each time can't flood the log.
_MAX_REFUSALS = 200


class ProxyLink:
    """Makes the listening sockets, hands them to the proxy, and reports each connection that the proxy refuses."""

    def __init__(self, loop: Loop, exits: Exits, emit: Callable[[Event], None]) -> None:
        self._loop = loop
        self._path = exits["socket"]
        self._emit = emit
        # Each listener has the one destination that it forwards to, or None if it speaks HTTP as a proxy.
        self._listeners: list[tuple[socket.socket, tuple[str, int] | None]] = [
            (socket.create_server(("127.0.0.1", exits["proxyPort"])), None)
        ]
        self._refusals: set[bytes] = set()
        self._tries = 0
        taken = set()
        # `localhost` comes last, so that an explicit 127.0.0.1 with the same port gets the listener.
        for host, port in sorted(exits["forwarded"], key=lambda destination: destination[0] == "localhost"):
            address = ("127.0.0.1" if host == "localhost" else host, port)
            try:
                if address not in taken:
                    family = socket.AF_INET6 if ":" in host else socket.AF_INET
                    self._listeners.append((socket.create_server(address, family=family), (host, port)))
                    taken.add(address)
            except OSError as error:
                emit({"type": "warning", "text": f"port {port} of {host} cannot be reached directly: {error.strerror}"})
        self._connect()

    def _connect(self) -> None:
        """Hand the listeners to the proxy. We keep them open too, so a connection waits while the proxy (re)starts."""
        self._tries += 1
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as proxy:
                proxy.connect(self._path)
                for listener, destination in self._listeners:
                    socket.send_fds(proxy, [encode(destination)], [listener.fileno()])
                handle = proxy.detach()
        except OSError:
            if self._tries * _RETRY_SECONDS > _GIVE_UP_SECONDS:
                self._emit({"type": "ended", "why": "crash", "text": "lost its network proxy", "output": ""})
            else:
                self._loop.after(_RETRY_SECONDS, self._connect)
            return
        self._tries = 0
        lines = Lines(2**16, self._on_refusal)
        Reader(self._loop, handle, lambda chunk: lines.feed(chunk) if chunk else self._connect())

    def _on_refusal(self, line: bytes) -> None:
        if line not in self._refusals and len(self._refusals) < _MAX_REFUSALS:
            self._refusals.add(line)
            refusal = json.loads(line)
            self._emit({"type": "hindered", "kind": "network", "text": refusal["text"], "fix": refusal["fix"]})
