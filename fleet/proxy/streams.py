"""Reads and writes TCP and TLS connections, in such a way that every wait ends when the run does."""

from __future__ import annotations

import contextlib
import select
import socket
import ssl
import struct
import time
from collections.abc import Mapping

_CHUNK_BYTES = 2**16
_HANDSHAKE_SECONDS = 30
_DISCARD_SECONDS = 2
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Abandoned(ConnectionError):
    """Reports that nobody needs a connection any more, because its client has hung up or its run has ended."""


class Stream:
    """Wraps one connection. `stop` is a descriptor that becomes readable when the run ends."""

    def __init__(self, connection: socket.socket, stop: int) -> None:
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket = connection
        self.stop = stop
        # If this is set, a wait is abandoned as soon as that client hangs up.
        self.client: Stream | None = None

    def fileno(self) -> int:
        """Return the connection's descriptor."""
        return self._socket.fileno()

    def addresses(self) -> tuple[tuple[str, int], tuple[str, int]]:
        """Return the address of our end of the connection, and that of the other end."""
        return self._socket.getsockname(), self._socket.getpeername()

    def start_tls(self, context: ssl.SSLContext, server_name: str | None = None) -> None:
        """Do the TLS handshake, as the client of `server_name`, or as a server if there is no name."""
        self._socket = context.wrap_socket(
            self._socket, server_side=server_name is None, server_hostname=server_name, do_handshake_on_connect=False
        )
        deadline = time.monotonic() + _HANDSHAKE_SECONDS
        while True:
            try:
                return self._socket.do_handshake()
            except ssl.SSLWantReadError:
                self.wait({self: select.POLLIN}, deadline)
            except ssl.SSLWantWriteError:
                self.wait({self: select.POLLOUT}, deadline)

    def read_now(self) -> bytes | None:
        """Return the bytes that have arrived, or b"" at the end of the stream, or None if there are none yet."""
        try:
            return self._socket.recv(_CHUNK_BYTES)
        except _WOULD_BLOCK:
            return None

    def read(self, deadline: float | None = None) -> bytes:
        """Wait for the next bytes, and return them. The result is b"" at the end of the stream."""
        while (data := self.read_now()) is None:
            self.wait({self: select.POLLIN}, deadline)
        return data

    def write_now(self, data: bytes | memoryview) -> int:
        """Send as much as the connection takes without waiting, and return the number of bytes sent."""
        try:
            return self._socket.send(data)
        except _WOULD_BLOCK:
            return 0

    def write(self, data: bytes) -> None:
        """Send all of the data."""
        unsent = memoryview(data)
        while unsent := unsent[self.write_now(unsent) if unsent else 0 :]:
            self.wait({self: select.POLLOUT})

    def wait(self, wanted: Mapping[Stream, int], deadline: float | None = None) -> None:
        """Wait until one of the streams is ready for its poll events. `deadline` is a time of the monotonic clock."""
        poll = select.poll()
        endings = {self.stop: select.POLLIN}
        if self.client and self.client not in wanted:
            endings[self.client.fileno()] = select.POLLRDHUP
        for descriptor, events in (endings | {stream.fileno(): events for stream, events in wanted.items()}).items():
            poll.register(descriptor, events)
        ready = poll.poll(None if deadline is None else max(0, deadline - time.monotonic()) * 1000)
        if not ready:
            raise TimeoutError("timed out")
        if any(descriptor in endings for descriptor, _ in ready):
            raise Abandoned

    def end_writing(self) -> None:
        """Tell the other side that no more data will come."""
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_WR)  # A TLS socket's own method would stop decrypting.

    def discard_input(self) -> None:
        """Drop what the other side is still sending, for a short time, so that it can read our answer.

        Closing a socket with unread data resets the connection, and the other side may then lose the answer.
        """
        self.end_writing()
        deadline = time.monotonic() + _DISCARD_SECONDS
        with contextlib.suppress(OSError):
            while self.read(deadline) and time.monotonic() < deadline:
                pass

    def reset(self) -> None:
        """Close the connection in a way that the other side cannot take for a clean end."""
        with contextlib.suppress(OSError):
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()

    def close(self) -> None:
        """Close the connection."""
        self._socket.close()


def splice(client: Stream, server: Stream, *, to_server: bytes = b"", to_client: bytes = b"") -> None:
    """Copy bytes in both directions until the server hangs up. A failure on either side resets both."""
    unsent = {server: to_server, client: to_client}
    directions = [(client, server), (server, client)]
    try:
        while (server, client) in directions:
            wanted: dict[Stream, int] = {}
            has_moved = False
            for source, target in list(directions):
                data = unsent[target] or source.read_now()
                if data is None:
                    wanted[source] = wanted.get(source, 0) | select.POLLIN
                    continue
                sent = _pass_on(data, target, may_drop=target is server)
                unsent[target] = data[sent:]
                if not data:
                    directions.remove((source, target))
                if unsent[target]:
                    wanted[target] = wanted.get(target, 0) | select.POLLOUT
                else:
                    has_moved = True
            if not has_moved:
                client.wait(wanted)
    except OSError:
        client.reset()
        server.reset()


def _pass_on(data: bytes, target: Stream, *, may_drop: bool) -> int:
    """Send some of the data, or pass on the end of the stream if it is empty. Return the number of bytes taken."""
    if not data:
        target.end_writing()
        return 0
    try:
        return target.write_now(data)
    except BrokenPipeError:
        if not may_drop:
            raise
        return len(data)  # A server may answer and hang up before it has read the whole request.
