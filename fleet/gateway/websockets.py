"""Relays a WebSocket between a worker and a route's server, and meters each model call that it carries."""

from __future__ import annotations

import collections
import contextlib
import json
import select
from collections.abc import Iterator

from wsproto.connection import Connection, ConnectionState, ConnectionType
from wsproto.events import BytesMessage, CloseConnection, Event, Message, TextMessage
from wsproto.frame_protocol import CloseReason
from wsproto.utilities import LocalProtocolError

from fleet.gateway.bodies import MAX_BODY_BYTES, Allowance
from fleet.gateway.interfaces import Call, Meter
from fleet.gateway.refusals import ApiError
from fleet.gateway.routes import Match
from fleet.proxy.peers import HttpError, Peer

# Parsing JSON holds up every thread of the gateway, so a worker's larger message counts as a call without being parsed.
_MAX_PARSED_BYTES = 2**16
_MOST_OPEN_CALLS = 64


class _Side:
    """Reads whole messages from one end of the relay, and writes to that end."""

    def __init__(self, peer: Peer, our_role: ConnectionType, allowance: Allowance) -> None:
        self.stream = peer.stream
        self._frames = Connection(our_role, trailing_data=peer.unread())
        self._allowance = allowance
        self._parts: list[bytes] = []
        self._size = 0
        self.has_closed = False

    def receive(self) -> bool:
        """Read what has arrived, and return whether there was anything. Raise `OSError` if the connection is broken."""
        data = None if self.has_closed else self.stream.read_now()
        if data == b"":
            raise ConnectionError("the WebSocket was cut")
        if data:
            self._frames.receive_data(data)
        return bool(data)

    def events(self) -> Iterator[Event]:
        """Yield the control frames and the complete messages that have been received."""
        for event in () if self.has_closed else self._frames.events():
            if isinstance(event, CloseConnection):
                if self._frames.state is ConnectionState.OPEN:  # This is how wsproto reports an invalid frame.
                    raise ConnectionError("the WebSocket sent an invalid frame")
                self.has_closed = True
            if not isinstance(event, Message):
                yield event
                continue
            part = event.data.encode() if isinstance(event.data, str) else bytes(event.data)
            self._allowance.take(len(part))
            self._size += len(part)
            self._parts += [part] if part else []
            if self._size > MAX_BODY_BYTES:
                raise HttpError(413, f"the message is larger than {MAX_BODY_BYTES // 2**20} MiB")
            if event.message_finished:
                whole = b"".join(self._parts)
                self._parts = []
                yield TextMessage(whole.decode()) if isinstance(event, TextMessage) else BytesMessage(whole)
                self.release()

    def send(self, event: Event) -> None:
        """Send a frame, unless the closing handshake no longer allows one."""
        with contextlib.suppress(LocalProtocolError):
            self.stream.write(self._frames.send(event))

    def release(self) -> None:
        """Drop the parts of the present message."""
        self._allowance.give_back(self._size)
        self._parts = []
        self._size = 0


class WebSocketRelay:
    """Passes messages both ways after the handshake. The server answers the calls in the order of their requests."""

    def __init__(self, client: Peer, server: Peer, *, match: Match, path: str, meter: Meter, allowance: Allowance):
        self._client = _Side(client, ConnectionType.SERVER, allowance)
        self._server = _Side(server, ConnectionType.CLIENT, allowance)
        self._route = match.route
        self._api = match.rule.get("api")
        self._path = path
        self._meter = meter
        self._calls: collections.deque[Call] = collections.deque()

    def run(self) -> None:
        """Relay until both ends have closed. If either end is cut, the other gets no closing frame."""
        sides = (self._client, self._server)
        try:
            while not all(side.has_closed for side in sides):
                has_moved = self._server.receive()
                for event in self._server.events():
                    self._from_server(event)
                has_moved |= self._client.receive()
                for event in self._client.events():
                    self._from_client(event)
                waiting = {side.stream: select.POLLIN for side in sides if not side.has_closed}
                if waiting and not has_moved:
                    self._server.stream.wait(waiting)
        except HttpError as error:
            self._client.send(CloseConnection(CloseReason.MESSAGE_TOO_BIG, f"agent-fleet: {error}"))
        finally:
            for side in sides:
                side.release()
            for call in self._calls:
                call.abort()

    def _from_client(self, event: Event) -> None:
        if self._api and isinstance(event, Message):
            request = event.data.encode() if isinstance(event.data, str) else bytes(event.data)
            if _may_start_a_call(request):
                if refusal := self._meter.refusal(self._route):
                    error = ApiError(self._route["budgetStatus"], refusal)
                    self._client.send(TextMessage(json.dumps(error.document())))
                    return
                if len(self._calls) == _MOST_OPEN_CALLS:
                    raise HttpError(413, f"{_MOST_OPEN_CALLS} calls on this WebSocket are still unanswered")
                self._calls.append(self._meter.begin(self._route, self._api, self._path, request))
        self._server.send(event)

    def _from_server(self, event: Event) -> None:
        if self._calls and isinstance(event, TextMessage):
            if self._calls[0].feed_message(event.data):
                self._calls.popleft().finish()
        elif self._api and isinstance(event, TextMessage) and '"usage"' in event.data:
            # An error that answered some other message has been taken for the end of this call.
            call = self._meter.begin(self._route, self._api, self._path, b"")
            call.feed_message(event.data)
            call.finish()
        self._client.send(event)


def _may_start_a_call(message: bytes) -> bool:
    """Return whether a server might take a message for `response.create`, however the server reads unclear JSON."""
    if len(message) > _MAX_PARSED_BYTES:
        return True
    try:
        fields = json.loads(message, object_pairs_hook=tuple)
    except (ValueError, RecursionError):
        return True
    types = [value for name, value in fields if name.lower() == "type"] if isinstance(fields, tuple) else []
    return len(types) != 1 or types[0] == "response.create"
