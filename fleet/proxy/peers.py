"""Exchanges HTTP/1.1 messages with a client or a server. `h11` does all the parsing."""

from __future__ import annotations

import http
import time
from collections.abc import Iterable

import h11

from fleet.proxy.streams import Stream

MAX_HEAD_BYTES = 2**16
# These describe one connection, so they are not passed from one side to the other.
_HOP_HEADERS = frozenset(
    (b"connection", b"host", b"keep-alive", b"proxy-authorization", b"proxy-connection", b"te", b"upgrade")
)

RawHeaders = list[tuple[bytes, bytes]]
Head = h11.Request | h11.Response | h11.InformationalResponse


class HttpError(Exception):
    """Ends a request with an answer of our own. The worker reads the text, so it must hold no secret."""

    def __init__(self, status: int, text: str, headers: Iterable[tuple[str, str]] = ()) -> None:
        super().__init__(text)
        self.status = status
        self.headers = list(headers)

    def body(self) -> tuple[str, bytes]:
        """Return the content type and the body of the answer."""
        return "text/plain; charset=utf-8", f"agent-fleet: {self}\n".encode(errors="replace")


class Peer:
    """Holds the HTTP state of one connection."""

    def __init__(self, stream: Stream, *, is_client: bool, received: bytes = b"") -> None:
        """Wrap the connection to a client or to a server. `received` is what has been read from it already."""
        self.stream = stream
        self.http = h11.Connection(h11.SERVER if is_client else h11.CLIENT, MAX_HEAD_BYTES - 1)
        if received:
            self.http.receive_data(received)

    def buffered_event(self) -> h11.Event | None:
        """Return the next event if all of it has been read from the connection already, and otherwise None."""
        event = self.http.next_event()
        return event if isinstance(event, h11.Event) else None

    def event_now(self) -> h11.Event | None:
        """Return the next event, or None if it has not arrived yet or the other side must wait for its turn."""
        while (event := self.http.next_event()) is h11.NEED_DATA:
            data = self.stream.read_now()
            if data is None:
                return None
            self.http.receive_data(data)
        return event if isinstance(event, h11.Event) else None

    def event(self, deadline: float | None = None) -> h11.Event:
        """Wait for the next event of the present message, and return it."""
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(self.stream.read(deadline))
        assert isinstance(event, h11.Event)
        return event

    def send(self, *events: h11.Event) -> None:
        """Send these events in one write."""
        self.stream.write(b"".join(self.http.send(event) or b"" for event in events))

    def unread(self) -> bytes:
        """Return the bytes that were received after the last HTTP message."""
        return self.http.trailing_data[0]

    def read_request(self, seconds: float | None) -> h11.Request | None:
        """Wait for the head of a client's request. Return None if the client hangs up instead."""
        too_large = HttpError(431, f"the request's headers are larger than {MAX_HEAD_BYTES // 1024} KiB")
        try:
            request = self.event(None if seconds is None else time.monotonic() + seconds)
        except h11.RemoteProtocolError as error:
            raise too_large if error.error_status_hint == 431 else HttpError(400, "this is not valid HTTP") from None
        if not isinstance(request, h11.Request):
            return None
        # h11 limits only a head that is still incomplete after a read.
        if len(request.target) + sum(len(name) + len(value) + 4 for name, value in request.headers) > MAX_HEAD_BYTES:
            raise too_large
        if header(request, b"transfer-encoding") and header(request, b"content-length"):
            raise HttpError(400, "the request has both Content-Length and Transfer-Encoding")
        return request

    def refuse(self, error: HttpError, *, method: bytes = b"GET") -> None:
        """Answer a client's request with an error. The connection cannot be used afterwards."""
        content_type, body = error.body()
        headers = [("Content-Type", content_type), ("Content-Length", str(len(body))), ("Connection", "close")]
        reason = http.HTTPStatus(error.status).phrase
        self.send(h11.Response(status_code=error.status, headers=[*headers, *error.headers], reason=reason))
        if method != b"HEAD":
            self.send(h11.Data(data=body), h11.EndOfMessage())
        self.stream.discard_input()

    def break_off(self) -> None:
        """End a reply that is incomplete, in such a way that the client can tell."""
        if self.http.their_http_version == b"1.0":  # Such a client may take a plain close for the end of the body.
            self.stream.reset()
        self.stream.close()

    def start_next_exchange(self) -> bool:
        """Prepare for the next request on this connection, and return whether there can be one."""
        if self.http.our_state is not h11.DONE or self.http.their_state is not h11.DONE:
            return False
        self.http.start_next_cycle()
        return True


def header(head: Head, name: bytes) -> bytes:
    """Return the first value of a header, whose name is in lower case, or b"" if the message lacks it."""
    return next((value for each, value in head.headers if each == name), b"")


def passed_on(head: Head) -> RawHeaders:
    """Return the headers of a message that are meant for the far side, spelled as they were sent."""
    dropped = _HOP_HEADERS | {b"content-length"} if header(head, b"transfer-encoding") else _HOP_HEADERS
    return [(name, value) for name, value in head.headers.raw_items() if name.lower() not in dropped]


def websocket_headers(head: Head) -> RawHeaders:
    """Return the headers that pass on a message's switch to the WebSocket protocol, or none if it has no switch."""
    is_switch = header(head, b"upgrade").lower() == b"websocket"
    return [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")] if is_switch else []
