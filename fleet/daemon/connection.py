"""Writes to one caller or shim, without buffering more than the peer reads."""

from __future__ import annotations

import asyncio
import contextlib
import json
from collections.abc import Iterator

from fleet.wire import HEARTBEAT_SECONDS, Json, encode

READ_BYTES = 2**18
# A large result is encoded and written in pieces of about this many characters.
_PIECE_CHARS = 2**16
_SHORT_LIST_ITEMS = 50
# While this much is unread, progress notes are counted and not sent.
_PROGRESS_BACKLOG_BYTES = 2**18


class Connection:
    """Sends messages to one peer, as lines of JSON."""

    def __init__(self, writer: asyncio.StreamWriter) -> None:
        self._writer = writer
        self._is_inside_a_line = False
        self._skipped_notes = 0

    @property
    def unsent_bytes(self) -> int:
        """Return how much has been written that the peer has not taken yet."""
        return self._writer.transport.get_write_buffer_size()

    def write(self, data: bytes) -> bool:
        """Write without waiting, and return whether the peer is still there.

        A write to a Unix socket fails at once if the peer has closed it, so the answer is current.
        """
        if not self._writer.is_closing() and not self._is_inside_a_line:
            self._writer.write(data)
        return not self._writer.is_closing()

    def send(self, message: Json) -> None:
        """Send a small message without waiting."""
        self.write(encode(message))

    def send_note(self, note: Json) -> None:
        """Send a note. Progress is left out while the caller is far behind, and the caller is told how much."""
        if "info" in note and self.unsent_bytes > _PROGRESS_BACKLOG_BYTES:
            self._skipped_notes += 1
            return
        self._report_skipped_notes()
        self.send(note)

    async def drain(self) -> None:
        """Wait until the peer has read most of what was sent, and let other tasks run meanwhile."""
        # The task that serves this connection is cancelled when the peer hangs up, so there is nothing to report.
        with contextlib.suppress(ConnectionError):
            await self._writer.drain()
        await asyncio.sleep(0)

    async def send_last(self, message: Json, *, stall_seconds: float | None = None) -> None:
        """Send a result or an error of any size, as fast as the caller reads it.

        An iterator in the message is sent as a list. A caller that reads nothing for `stall_seconds` is disconnected,
        which frees the message. That caller repeats its request when it runs again.
        """
        if self._is_inside_a_line:  # An earlier message failed half way, so nothing more could be understood.
            self.abort()
        self._report_skipped_notes()
        batch: list[str] = []
        batch_chars = 0
        for piece in _encode_in_pieces(message):
            batch.append(piece)
            batch_chars += len(piece)
            if batch_chars < _PIECE_CHARS:
                continue
            if self._writer.is_closing():
                return
            self._is_inside_a_line = True
            self._writer.write("".join(batch).encode())
            batch = []
            batch_chars = 0
            try:
                async with asyncio.timeout(stall_seconds):
                    await self.drain()
            except TimeoutError:
                self.abort()
        self._is_inside_a_line = False
        self.write("".join(batch).encode() + b"\n")

    @contextlib.contextmanager
    def sending_heartbeats(self, heartbeat: bytes) -> Iterator[None]:
        """Show at intervals that the daemon still runs, so that a caller can tell a long wait from a stopped daemon."""
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def beat() -> None:
            nonlocal timer
            if not self.unsent_bytes:
                self.write(heartbeat)
            timer = loop.call_later(HEARTBEAT_SECONDS, beat)

        timer = loop.call_later(HEARTBEAT_SECONDS, beat)
        try:
            yield
        finally:
            timer.cancel()

    def abort(self) -> None:
        """Disconnect, and discard what has not been sent."""
        self._writer.transport.abort()

    async def close(self) -> None:
        """Disconnect once the peer has taken what has not been sent."""
        self._writer.close()
        with contextlib.suppress(ConnectionError):  # The peer left first.
            await self._writer.wait_closed()

    def _report_skipped_notes(self) -> None:
        if self._skipped_notes:
            self.send({"warning": f"{self._skipped_notes:,} progress lines were left out while the output was paused"})
            self._skipped_notes = 0


def _encode_in_pieces(value: object) -> Iterator[str]:
    """Yield the JSON of a value in pieces, so that no large value is ever encoded whole."""
    if not _may_be_large(value):
        yield json.dumps(value, separators=(",", ":"))
    elif isinstance(value, str):
        yield '"'
        for start in range(0, len(value), _PIECE_CHARS):
            yield json.dumps(value[start : start + _PIECE_CHARS])[1:-1]
        yield '"'
    elif isinstance(value, dict):
        yield "{"
        for number, (key, item) in enumerate(value.items()):
            separator = "," if number else ""
            yield f"{separator}{json.dumps(str(key))}:"
            yield from _encode_in_pieces(item)
        yield "}"
    elif isinstance(value, list | Iterator):
        yield "["
        for number, item in enumerate(value):
            yield "," if number else ""
            yield from _encode_in_pieces(item)
        yield "]"


def _may_be_large(value: object) -> bool:
    if isinstance(value, str):
        return len(value) > _PIECE_CHARS
    if isinstance(value, dict):
        return any(_may_be_large(item) for item in value.values() if item)
    if isinstance(value, list):
        return len(value) > _SHORT_LIST_ITEMS or any(map(_may_be_large, value))
    return hasattr(value, "__next__")
