"""Reads the body of a request into memory, within limits. The gateway may have to sign the body, or send it twice."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator

import h11

from fleet.proxy.peers import HttpError, Peer, header

MAX_BODY_BYTES = 64 * 2**20
MAX_BYTES_PER_RUN = 256 * 2**20


class Allowance:
    """Counts the bytes that the gateway holds for one run, so that no worker can use up the memory of all."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held = 0

    def take(self, count: int) -> None:
        """Count more bytes, or raise `HttpError` if the run would be over its limit."""
        with self._lock:
            if self._held + count > MAX_BYTES_PER_RUN:
                raise HttpError(503, f"this worker's open requests are larger than {MAX_BYTES_PER_RUN // 2**20} MiB")
            self._held += count

    def give_back(self, count: int) -> None:
        """Stop counting bytes that have been released."""
        with self._lock:
            self._held -= count


@contextlib.contextmanager
def whole_body(client: Peer, request: h11.Request, allowance: Allowance) -> Iterator[bytes]:
    """Read a request's body, and count it against the run's allowance for as long as the block lasts."""
    too_large = HttpError(413, f"the request's body is larger than {MAX_BODY_BYTES // 2**20} MiB")
    if int(header(request, b"content-length") or 0) > MAX_BODY_BYTES:
        raise too_large
    if client.http.they_are_waiting_for_100_continue:
        client.send(h11.InformationalResponse(status_code=100, headers=[]))
    received = bytearray()
    size = 0
    try:
        while isinstance(event := _next_event(client), h11.Data):
            if size + len(event.data) > MAX_BODY_BYTES:
                raise too_large
            allowance.take(len(event.data))
            size += len(event.data)
            received += event.data
        body = bytes(received)
        received.clear()
        yield body
    finally:
        allowance.give_back(size)


def _next_event(client: Peer) -> h11.Event:
    try:
        return client.event()
    except h11.RemoteProtocolError:
        raise HttpError(400, "the request's body is not valid HTTP") from None
