"""Splits a reply in AWS's binary event-stream format into JSON events."""

from __future__ import annotations

import base64
import struct
import zlib

from fleet.metering.bodies import parse_events
from fleet.wire import Json

CONTENT_TYPE = "application/vnd.amazon.eventstream"
# A frame starts with its own length, the length of its headers and a checksum of those two. Another checksum ends it.
_PRELUDE = struct.Struct(">III")
_CHECKSUM_BYTES = 4
_MAX_FRAME_BYTES = 32 * 2**20
_FAILURES = (b"\x0d:message-type\x07\x00\x09exception", b"\x0d:message-type\x07\x00\x05error")


class AwsEvents:
    """Reads the frames of one reply, and has the methods of `BodyEvents`.

    botocore has a reader too, but a reply to an API key must be metered without that optional library.
    """

    def __init__(self) -> None:
        self._unread = bytearray()
        self._is_damaged = False

    def feed(self, piece: bytes) -> list[Json]:
        """Return the events that the next piece of the body completes."""
        if not self._is_damaged:
            self._unread += piece
        events = []
        while len(self._unread) >= _PRELUDE.size:
            size, header_size, checksum = _PRELUDE.unpack_from(self._unread)
            start, end = _PRELUDE.size + header_size, size - _CHECKSUM_BYTES
            if zlib.crc32(self._unread[:8]) != checksum or not start <= end < _MAX_FRAME_BYTES:
                # The start of the next frame cannot be found, so the call gets an estimate.
                self._is_damaged = True
                self._unread.clear()
            elif len(self._unread) < size:
                break
            else:
                events += _events_in(self._unread[_PRELUDE.size : start], self._unread[start:end])
                del self._unread[:size]
        return events

    def end(self) -> list[Json]:
        """Return no event, since an incomplete frame cannot be read."""
        return []


def _events_in(headers: bytearray, payload: bytearray) -> list[Json]:
    """Return a frame's event. `invoke` wraps the model's own event in base64, whereas `converse` sends it plainly."""
    if any(failure in headers for failure in _FAILURES):
        return [{"type": "error"}]
    events = parse_events(payload)
    if not events or not isinstance(events[0].get("bytes"), str):
        return events
    try:
        return parse_events(base64.b64decode(events[0]["bytes"]))
    except ValueError:
        return []
