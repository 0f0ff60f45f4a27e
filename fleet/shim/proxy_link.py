"""Opens the ports on the worker's loopback that the gateway serves. They are the only ways out of a closed network.

This module also makes the sockets with which the gateway connects to the worker's published ports.
"""

from __future__ import annotations

import contextlib
import json
import socket
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from fleet.shim.loop import Lines, Loop, Reader
from fleet.wire import encode

if TYPE_CHECKING:  # Importing the types would slow the start of every shim.
    from fleet.wire_types import Event, Exits

_RETRY_SECONDS = 0.02
_GIVE_UP_SECONDS = 30
# An agent that tries a new name each time can't flood the log.
_MAX_REFUSALS = 200

# A listener comes with the one destination that it forwards to, or None if it speaks HTTP as a proxy.
_Listener = tuple[socket.socket, tuple[str, int] | None]


class ProxyLink:
    """Makes the listening sockets, hands them to the proxy, and reports each connection that the proxy refuses."""

    def __init__(self, loop: Loop, exits: Exits, emit: Callable[[Event], None]) -> None:
        self._loop = loop
        self._path = exits["socket"]
        self._greeting = encode({"runId": exits["runId"], "ticket": exits["ticket"]})
        self._emit = emit
        self._listeners: list[_Listener] = [(socket.create_server(("127.0.0.1", exits["proxyPort"])), None)]
        self._taken: set[tuple[str, int]] = set()
        self._refusals: set[bytes] = set()
        self._tries = 0
        self._proxy: socket.socket | None = None
        self._listen_for(exits["forwarded"])
        self._connect()

    def reload(self, forwarded: Iterable[tuple[str, int]]) -> None:
        """Listen for the destinations that are new, and have the proxy read its policy again."""
        added = self._listen_for(forwarded)
        if self._proxy:
            with contextlib.suppress(OSError):  # The proxy has ended, and the next one is handed everything.
                _hand_over(self._proxy, added)

    def _listen_for(self, forwarded: Iterable[tuple[str, int]]) -> list[_Listener]:
        """Make a listener for each destination that has none yet, and return the new listeners."""
        added: list[_Listener] = []
        # `localhost` comes last, so that an explicit 127.0.0.1 with the same port gets the listener.
        for host, port in sorted(forwarded, key=lambda destination: destination[0] == "localhost"):
            address = ("127.0.0.1" if host == "localhost" else host, port)
            try:
                if address not in self._taken:
                    family = socket.AF_INET6 if ":" in host else socket.AF_INET
                    added.append((socket.create_server(address, family=family), (host, port)))
                    self._taken.add(address)
            except OSError as error:
                text = f"port {port} of {host} cannot be reached directly: {error.strerror}"
                self._emit({"type": "warning", "text": text})
        self._listeners += added
        return added

    def _connect(self) -> None:
        """Hand the listeners to the proxy. We keep them open too, so a connection waits while the proxy (re)starts."""
        self._tries += 1
        if self._proxy:
            self._proxy.close()
            self._proxy = None
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as proxy:
                proxy.connect(self._path)
                proxy.send(self._greeting)
                _hand_over(proxy, self._listeners)
                self._proxy = proxy.dup()
                handle = proxy.detach()
        except OSError:
            if self._tries * _RETRY_SECONDS > _GIVE_UP_SECONDS:
                self._end("lost its connection to the gateway, whose socket has stopped")
            else:
                self._loop.after(_RETRY_SECONDS, self._connect)
            return
        self._tries = 0
        lines = Lines(2**16, self._on_line)
        Reader(self._loop, handle, lambda chunk: lines.feed(chunk) if chunk else self._connect(), may_pause=False)

    def _on_line(self, line: bytes) -> None:
        message = json.loads(line)
        if message.get("wants") == "sockets":
            self._send_sockets()
        elif message.get("unknown"):
            self._end("the gateway does not know this run, because the run's folder was deleted")
        elif "text" in message and line not in self._refusals and len(self._refusals) < _MAX_REFUSALS:
            self._refusals.add(line)
            self._emit({"type": "hindered", "kind": "network", "text": message["text"], "fix": message["fix"]})

    def _end(self, reason: str) -> None:
        self._emit({"type": "ended", "why": "crash", "text": reason, "output": ""})

    def _send_sockets(self) -> None:
        """Give the proxy an unconnected socket in the worker's network for each address family."""
        assert self._proxy
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            descriptors = []
            for family in (socket.AF_INET, socket.AF_INET6):
                with contextlib.suppress(OSError):  # The host may lack IPv6.
                    descriptors.append(stack.enter_context(socket.socket(family)).fileno())
            socket.send_fds(self._proxy, [encode("sockets")], descriptors)


def _hand_over(proxy: socket.socket, listeners: list[_Listener]) -> None:
    for listener, destination in listeners:
        socket.send_fds(proxy, [encode(destination)], [listener.fileno()])
    proxy.send(encode("reload"))
