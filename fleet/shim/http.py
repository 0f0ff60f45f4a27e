"""Makes HTTP requests to a harness that serves on loopback. The standard library's client blocks, and is large."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable

from fleet.shim.loop import Lines, Loop, Reader, Writer
from fleet.wire import MAX_LINE_BYTES, Json, encode


class Exchange:
    """Makes one request on a connection of its own.

    `done` gets the status and the body, and the status is 0 if the answer was cut short. With `on_line`, the body of a
    successful answer is passed on line by line instead.
    """

    def __init__(self, done: Callable[[int, bytes], None], on_line: Callable[[bytes], None] | None) -> None:
        self._done: Callable[[int, bytes], None] | None = done
        self._lines = Lines(MAX_LINE_BYTES, on_line) if on_line else None
        self._unread = bytearray()
        self._body = bytearray()
        self._status = 0
        self._chunked = False
        self._length: int | None = None

    def send(self, loop: Loop, *, port: int, head: str, body: Json | None) -> None:
        """Connect to the port and send the request. `head` is its request line and any headers of the caller's."""
        content = b"" if body is None else encode(body)
        head += f"\r\nHost: 127.0.0.1:{port}\r\nConnection: close\r\nContent-Type: application/json"
        try:
            with socket.socket() as connection:
                connection.connect(("127.0.0.1", port))
                fd = connection.detach()
        except OSError:
            self.feed(b"")
            return
        writer = Writer(loop, os.dup(fd))

        def on_chunk(chunk: bytes) -> None:
            self.feed(chunk)
            if self._done is None:
                writer.close()
                reader.close()

        reader = Reader(loop, fd, on_chunk)
        writer.write(f"{head}\r\nContent-Length: {len(content)}\r\n\r\n".encode() + content)

    def feed(self, chunk: bytes) -> None:
        """Take the next part of the answer. An empty chunk means that the connection has ended."""
        self._unread += chunk
        if not self._status and b"\r\n\r\n" in self._unread:
            self._read_head()
        is_complete = False
        if self._status:
            is_complete = self._read_chunks() if self._chunked else self._read_plain(at_end=not chunk)
        if is_complete:
            self._finish(self._status)
        elif not chunk:
            self._finish(0)

    def _read_head(self) -> None:
        head, _, self._unread = self._unread.partition(b"\r\n\r\n")
        first, *lines = head.decode("latin-1").lower().split("\r\n")
        fields = {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}
        self._status = int(first.split()[1])
        self._chunked = fields.get("transfer-encoding") == "chunked"
        self._length = int(fields["content-length"]) if "content-length" in fields else None

    def _read_plain(self, *, at_end: bool) -> bool:
        """Take what has arrived of a body that is not chunked, and return whether it is complete."""
        if self._length is not None:
            self._length -= len(self._unread)
        self._take_body(self._unread)
        self._unread = bytearray()
        return at_end if self._length is None else self._length <= 0

    def _read_chunks(self) -> bool:
        """Take the whole chunks that have arrived, and return whether the last one has."""
        while (end := self._unread.find(b"\r\n")) >= 0:
            size = int(self._unread[:end].partition(b";")[0], 16)
            if size == 0:
                return True
            if len(self._unread) < end + size + 4:
                break
            self._take_body(self._unread[end + 2 : end + 2 + size])
            del self._unread[: end + size + 4]
        return False

    def _take_body(self, data: bytearray) -> None:
        if not (self._lines and self._status == 200):
            self._body += data
        elif data:
            self._lines.feed(bytes(data))

    def _finish(self, status: int) -> None:
        done, self._done = self._done, None
        if done:
            done(status, bytes(self._body))
