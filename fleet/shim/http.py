"""Just enough of an HTTP client for a harness that serves on loopback. The standard one blocks, and is large."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable

from fleet.shim.loop import Lines, Loop, Reader, Writer
from fleet.wire import MAX_LINE_BYTES, Json, encode


class Exchange:
    """One request, on a connection of its own. `done` gets the status, or 0 if the answer was cut short."""

    def __init__(self, done: Callable[[int, bytes], None], on_line: Callable[[bytes], None] | None) -> None:
        self._done: Callable[[int, bytes], None] | None = done
        self._lines = Lines(MAX_LINE_BYTES, on_line) if on_line else None
        self._unread = bytearray()
        self._body = bytearray()
        self._status = 0
        self._chunked = False
        self._length: int | None = None

    def send(self, loop: Loop, port: int, head: str, body: Json | None) -> None:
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
        self._unread += chunk
        if not self._status and b"\r\n\r\n" in self._unread:
            self._read_head()
        if self._status and (self._read_chunks() if self._chunked else self._read_plain(at_end=not chunk)):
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
        if self._length is not None:
            self._length -= len(self._unread)
        self._take(self._unread)
        self._unread = bytearray()
        return at_end if self._length is None else self._length <= 0

    def _read_chunks(self) -> bool:
        while (end := self._unread.find(b"\r\n")) >= 0:
            size = int(self._unread[:end].partition(b";")[0], 16)
            if size == 0:
                return True
            if len(self._unread) < end + size + 4:
                break
            self._take(self._unread[end + 2 : end + 2 + size])
            del self._unread[: end + size + 4]
        return False

    def _take(self, data: bytearray) -> None:
        if not (self._lines and self._status == 200):
            self._body += data
        elif data:
            self._lines.feed(bytes(data))

    def _finish(self, status: int) -> None:
        done, self._done = self._done, None
        if done:
            done(status, bytes(self._body))
