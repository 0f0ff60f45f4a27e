"""Defines how a terminal on another host travels as a stream of frames, since its descriptor cannot be passed."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from enum import IntEnum

# The host sends this byte where a shim at home would pass the terminal. It then waits for the terminal's size.
START = b"\1"
MAX_FRAME_BYTES = 2**16
_HEADER = struct.Struct("!BI")


class Frame(IntEnum):
    """Names the kinds of frame."""

    # These are keys on the way to the host, and output on the way back.
    DATA = 1
    # This holds the kernel's `struct winsize`, in network byte order.
    SIZE = 2
    # This holds the program's exit status in digits, and is the last frame.
    EXIT = 3


def encode(kind: Frame, payload: bytes) -> bytes:
    """Return one frame."""
    return _HEADER.pack(kind, len(payload)) + payload


class Decoder:
    """Splits a stream into frames."""

    def __init__(self) -> None:
        self._unread = b""

    def feed(self, chunk: bytes) -> Iterator[tuple[Frame, bytes]]:
        """Yield each frame that is complete with this chunk. Raise `ValueError` for one that is malformed."""
        self._unread += chunk
        while len(self._unread) >= _HEADER.size:
            kind, size = _HEADER.unpack_from(self._unread)
            if size > MAX_FRAME_BYTES:
                raise ValueError("the frame is too large")
            end = _HEADER.size + size
            if len(self._unread) < end:
                return
            payload, self._unread = self._unread[_HEADER.size : end], self._unread[end:]
            yield Frame(kind), payload
