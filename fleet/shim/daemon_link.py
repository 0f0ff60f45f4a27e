"""Connects the shim to the daemon, which may die and come back at any moment."""

from __future__ import annotations

import json
import os
import socket
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from fleet.shim.long_strings import cut_long_strings
from fleet.shim.loop import Lines, Loop, Reader, Writer
from fleet.wire import MAX_LINE_BYTES, Json, encode, is_on_another_host

if TYPE_CHECKING:  # Importing the types would slow the start of every shim.
    from fleet.wire_types import Event

_FIRST_RETRY_SECONDS = 0.1
_LONGEST_RETRY_SECONDS = 30
# On another host, an attempt starts no daemon and costs almost nothing, and a partition can end at any moment.
_LONGEST_RETRY_ON_HOST_SECONDS = 0.5
# While more than this waits for the daemon, the harness's output is not read, so the harness waits too.
MAX_BACKLOG_BYTES = 16 * 2**20


class DaemonLink:
    """Numbers the shim's events, and keeps each until the daemon has stored it."""

    def __init__(self, loop: Loop, path: str, on_message: Callable[[Json], None]) -> None:
        self._loop = loop
        self._path = path
        self._on_message = on_message
        self.is_on_another_host = is_on_another_host(path)
        # This is called at each welcome, before the events that have waited are sent.
        self.on_welcome: Callable[[Json], None] = lambda _: None
        self._unacknowledged: deque[tuple[int, bytes]] = deque()
        self._backlog_bytes = 0
        self._last_seq = 0
        self._writer: Writer | None = None
        self._welcomed = False
        self._needs_plan = True
        self._retry_in = 0.0
        self._when_flushed: Callable[[], None] | None = None

    def connect(self) -> None:
        """Connect to the daemon and say hello. If that fails, try again later."""
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.connect(self._path)  # This starts the daemon, if it is not running.
                fd = connection.detach()
        except OSError:
            self._reconnect()
            return
        lines = Lines(MAX_LINE_BYTES, self._on_line, verbatim=True)
        Reader(self._loop, fd, lambda chunk: lines.feed(chunk) if chunk else self._reconnect(), may_pause=False)
        self._writer = Writer(self._loop, os.dup(fd))
        self._writer.write(encode({"type": "hello", "needsPlan": self._needs_plan}))

    def send_if_connected(self, message: Json) -> None:
        """Send a message that is no event. It is not kept, and not sent again."""
        if self._writer and self._welcomed:
            self._writer.write(encode(message))

    def send(self, event: Event) -> None:
        """Queue an event, and send it at once if the daemon is connected."""
        self._last_seq += 1
        message = json.dumps({"type": "event", "seq": self._last_seq, "event": event}, ensure_ascii=False)
        # JSON can hold half of a surrogate pair, which nothing after this could store or print.
        line = cut_long_strings(message.encode(errors="replace")) + b"\n"
        self._unacknowledged.append((self._last_seq, line))
        self._backlog_bytes += len(line)
        self._loop.pause_inputs(self._backlog_bytes > MAX_BACKLOG_BYTES)
        if self._writer and self._welcomed:
            self._writer.write(line)

    def when_flushed(self, callback: Callable[[], None]) -> None:
        """Call back when an acknowledgement leaves no event waiting."""
        self._when_flushed = callback

    def _on_line(self, line: bytes) -> None:
        message = json.loads(line)
        if message["type"] == "welcome":
            self._welcomed = True
            self._needs_plan = False
            self._retry_in = 0
            self._acknowledge(message["acked"])
            self.on_welcome(message)
            assert self._writer
            self._writer.write(b"".join(line for _, line in self._unacknowledged))
        elif message["type"] == "ack":
            self._acknowledge(message["seq"])
        self._on_message(message)

    def _acknowledge(self, seq: int) -> None:
        while self._unacknowledged and self._unacknowledged[0][0] <= seq:
            _, line = self._unacknowledged.popleft()
            self._backlog_bytes -= len(line)
        self._loop.pause_inputs(self._backlog_bytes > MAX_BACKLOG_BYTES)
        if self._when_flushed and not self._unacknowledged:
            self._when_flushed()

    def _reconnect(self) -> None:
        """Connect again: at once the first time, and then after a delay that doubles."""
        if self._writer:
            self._writer.close()
        self._writer = None
        self._welcomed = False
        self._loop.after(self._retry_in, self.connect)
        longest = _LONGEST_RETRY_ON_HOST_SECONDS if self.is_on_another_host else _LONGEST_RETRY_SECONDS
        self._retry_in = min(max(2 * self._retry_in, _FIRST_RETRY_SECONDS), longest)
