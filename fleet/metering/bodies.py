"""Splits the body of a reply into JSON events, however the network has cut it into pieces."""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping

from fleet.wire import Json

# An event that is larger than this is skipped. If it held the usage, the call gets an estimate.
_MAX_EVENT_BYTES = 64 * 2**20
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


class BodyEvents:
    """Reads a body of server-sent events, or one that is a single JSON value.

    The body's first character tells the two apart, because some servers send a wrong content type or none.
    """

    def __init__(self, headers: Mapping[str, str]) -> None:
        # The gateway asks for no compression, but a proxy on the way may compress the reply all the same.
        is_compressed = headers.get("content-encoding", "").lower() in ("gzip", "deflate")
        self._decompressor = zlib.decompressobj(_GZIP_OR_ZLIB) if is_compressed else None
        self._unread = bytearray()
        self._is_json: bool | None = None
        # The `data` lines of the current event that do not yet form a JSON value.
        self._data = b""

    def feed(self, piece: bytes) -> list[Json]:
        """Return the events that the next piece of the body completes."""
        if self._decompressor:
            try:
                piece = self._decompressor.decompress(piece, _MAX_EVENT_BYTES)
            except zlib.error:
                return []
        if len(self._unread) + len(self._data) > _MAX_EVENT_BYTES:
            self._unread.clear()
            self._data = b""
        self._unread += piece
        if self._is_json is None and piece.strip():
            self._is_json = piece.lstrip().startswith((b"{", b"["))
        if self._is_json:
            return self._whole_value() if piece.rstrip().endswith((b"}", b"]")) else []
        return self._whole_lines() if b"\n" in piece or b"\r" in piece else []

    def end(self) -> list[Json]:
        """Return the last event of a stream that has ended without a line break."""
        return [] if self._is_json else self._whole_lines(is_at_end=True)

    def _whole_value(self) -> list[Json]:
        events = parse_events(self._unread)
        if events:
            self._unread.clear()
        return events

    def _whole_lines(self, *, is_at_end: bool = False) -> list[Json]:
        lines = self._unread.splitlines(keepends=True)
        is_partial = lines and not is_at_end and not lines[-1].endswith((b"\n", b"\r"))
        self._unread = lines.pop() if is_partial else bytearray()
        events = []
        for line in lines:
            if line.startswith(b"data:"):
                data = bytes(line[5:])
                # An event's data is nearly always one line, so it is read without waiting for the empty line.
                parsed = parse_events(self._data + data) or (parse_events(data) if self._data else [])
                self._data = b"" if parsed else self._data + data
                events += parsed
        return events


def parse_events(text: str | bytes | bytearray) -> list[Json]:
    """Return the object that a JSON text holds, or the objects of its array. Any other text holds none."""
    try:
        value = json.loads(text if isinstance(text, str) else text.decode(errors="replace"))
    except (ValueError, RecursionError):
        return []
    return [event for event in (value if isinstance(value, list) else [value]) if isinstance(event, dict)]
