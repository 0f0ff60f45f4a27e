"""Sends one admitted request to a route's server with the real credential, and streams the reply to the worker."""

from __future__ import annotations

import contextlib
import itertools
import ssl
from collections.abc import Callable

import h11

from fleet.gateway.interfaces import Call, CredentialError, Headers
from fleet.gateway.routes import Match
from fleet.gateway.run import Run
from fleet.gateway.sent_secrets import secrets_in
from fleet.proxy.http import Server
from fleet.proxy.peers import HttpError, Peer, RawHeaders, header, passed_on, websocket_headers
from fleet.proxy.streams import Abandoned
from fleet.proxy.targets import Origin

_MAX_ERROR_BYTES = 2**20
# A shorter key is a dummy such as "none", and replacing it in a reply would only garble the reply.
_SHORTEST_SECRET = 8
_NOT_SENT = frozenset(
    (
        # The gateway has read the whole body, and frames it anew.
        *("content-length", "transfer-encoding", "expect", "trailer"),
        # The meter cannot read compressed frames.
        "sec-websocket-extensions",
        # Some servers let these replace the method, the path or the host that a rule has admitted.
        *("x-http-method-override", "x-http-method", "x-method-override", "x-original-url", "x-rewrite-url"),
        "x-forwarded-host",
    )
)

Reply = h11.Response | h11.InformationalResponse


def text_headers(headers: RawHeaders) -> Headers:
    """Return headers as text, with their names in lower case."""
    return [(name.decode().lower(), value.decode("latin-1")) for name, value in headers]


class Exchange:
    """Carries one request and its reply. `connect` returns a connection to the server that is ready for a request."""

    def __init__(
        self,
        client: Peer,
        request: h11.Request,
        *,
        origin: Origin,
        target: str,
        match: Match,
        connect: Callable[[], Server],
        run: Run,
    ) -> None:
        self._client = client
        self._request = request
        self._origin = origin
        self._target = target
        self._path = target.partition("?")[0]
        self._match = match
        self._connect = connect
        self._credentials = [(route, each) for route in match.authenticating if (each := run.credential_of(route))]
        self._meter = run.meter
        self._allowance = run.allowance
        self._api = None if websocket_headers(request) else match.rule.get("api")
        self._call: Call | None = None
        # These are the keys of the latest attempt, in the order of the credentials.
        self._keys: list[str] = []
        # This has the text that replaces each key in a reply.
        self._stand_ins: dict[bytes, bytes] = {}

    def run(self, body: bytes) -> None:
        """Check the budgets, send the request, and pass on the reply. Raise `HttpError` if no reply has begun."""
        route = self._match.route
        if own_reply := self._match.rule.get("reply", "").encode():
            headers = [("Content-Type", "application/json"), ("Content-Length", str(len(own_reply)))]
            head = h11.Response(status_code=200, headers=headers)
            return self._client.send(head, h11.Data(data=own_reply), h11.EndOfMessage())
        if self._api and (refusal := self._meter.refusal(route)):
            raise HttpError(route["budgetStatus"], refusal)
        try:
            server, reply = self._send(body)
            if reply.status_code in (401, 403) and self._credentials:
                rejection = self._read_error(server)
                if not self._renew(reply.status_code):
                    return self._pass_error(reply, rejection)
                server, reply = self._send(body)
            if reply.status_code == 101:
                self._relay_websocket(server, reply)
            elif reply.status_code >= 300 and reply.status_code != 304 and self._stand_ins:
                self._pass_error(reply, self._read_error(server))
            else:
                self._stream_reply(server, reply)
        except Abandoned:
            raise
        except (OSError, h11.ProtocolError):
            if self._client.http.our_state is h11.SEND_RESPONSE:
                raise HttpError(502, f"the connection to {self._origin.authority} broke before its reply") from None
            self._client.break_off()
            raise Abandoned from None
        finally:
            if self._call:
                self._call.abort()

    def _send(self, body: bytes) -> tuple[Server, Reply]:
        """Send the request, and wait for the head of the reply."""
        headers = self._headers(body)
        server = self._connect()
        head = server.request(self._request.method, self._target, headers)
        if self._api:
            self._call = self._meter.begin(self._match.route, self._api, self._path, body)
        # A server may refuse a request before it has read all of the body.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
            server.send(head, h11.Data(data=body), h11.EndOfMessage())
        while isinstance(reply := server.event(), h11.InformationalResponse) and reply.status_code != 101:
            pass
        if not isinstance(reply, Reply):
            raise ConnectionError("the server hung up")
        if self._call:
            self._call.start_reply(reply.status_code, dict(text_headers(list(reply.headers))))
        return server, reply

    def _headers(self, body: bytes) -> RawHeaders:
        """Return the headers for the server, with the credential in them."""
        route, request = self._match.route, self._request
        received = passed_on(request)
        headers = [(name, value) for name, value in text_headers(received) if name not in _NOT_SENT]
        if self._api or route["placeholder"]:
            headers = [*(each for each in headers if each[0] != "accept-encoding"), ("accept-encoding", "identity")]
        if body or header(request, b"content-length") or header(request, b"transfer-encoding"):
            headers.append(("content-length", str(len(body))))
        headers = self._authenticated(headers, body)
        spellings = {name.lower().decode(): name for name, _ in received}
        sent = [(spellings.get(name, name.encode()), value.encode("latin-1")) for name, value in headers]
        return [*(each for each in sent if each[0].lower() != b"host"), *websocket_headers(request)]

    def _authenticated(self, headers: Headers, body: bytes) -> Headers:
        """Return the headers with each credential added, and remember the keys that were used."""
        method, url = self._request.method.decode(), self._origin.url(self._target)
        self._keys = []
        of_worker = headers
        for route, credential in self._credentials:
            try:
                headers, key = credential.add(route, method, url, headers, body)
            except CredentialError as error:
                raise HttpError(401, str(error)) from None
            self._keys.append(key)
            if len(key) >= _SHORTEST_SECRET:
                self._stand_ins[key.encode()] = (route["placeholder"] or "[redacted]").encode()
        for secret in secrets_in(each for each in headers if each not in of_worker):
            if len(secret) >= _SHORTEST_SECRET:
                self._stand_ins.setdefault(secret, b"[redacted]")
        return headers

    def _renew(self, status: int) -> bool:
        """Try to replace the credentials that the server has rejected, and return whether any of them is new."""
        renewed = [each.renew(key, status) for (_, each), key in zip(self._credentials, self._keys, strict=True)]
        return any(renewed)

    def _stream_reply(self, server: Server, reply: Reply) -> None:
        """Pass on each part of the reply as it arrives. The call is recorded before the worker sees the reply end."""
        head = h11.Response(status_code=reply.status_code, headers=self._reply_headers(reply), reason=reply.reason)
        unsent: list[h11.Event] = [head]
        for parts_read in itertools.count():
            # What has arrived together is sent together, and nothing is kept back during a wait.
            try:
                event = server.buffered_event()
            except h11.ProtocolError:
                self._client.send(*unsent)
                raise
            if event is None:
                self._client.send(*unsent)
                unsent.clear()
                event = server.event()
            if not isinstance(event, h11.Data):
                break
            if parts_read == 1:  # The first part need not wait until all those behind it are metered.
                self._client.send(*unsent)
                unsent.clear()
            if self._call:
                self._call.feed(bytes(event.data))
            unsent.append(event)
        self._finish_call()
        self._client.send(*unsent, h11.EndOfMessage())

    def _read_error(self, server: Server) -> bytes:
        """Read the body of an error reply, up to a limit."""
        body = b""
        while len(body) < _MAX_ERROR_BYTES and isinstance(event := server.event(), h11.Data):
            body += event.data
        if self._call:
            self._call.feed(body)
        self._finish_call()
        return body

    def _pass_error(self, reply: Reply, body: bytes) -> None:
        """Pass on an error reply. Some servers quote the key that they reject, so it is replaced in the body."""
        body = self._without_key(body)
        framing = (b"content-length", b"transfer-encoding")
        headers = [each for each in self._reply_headers(reply) if each[0].lower() not in framing]
        headers.append((b"Content-Length", b"%d" % len(body)))
        head = h11.Response(status_code=reply.status_code, headers=headers, reason=self._without_key(reply.reason))
        self._client.send(head, h11.Data(data=body), h11.EndOfMessage())

    def _relay_websocket(self, server: Server, reply: Reply) -> None:
        from fleet.gateway.websockets import WebSocketRelay  # Most gateways never need wsproto.

        headers = [*self._reply_headers(reply), *websocket_headers(reply)]
        self._client.send(h11.InformationalResponse(status_code=101, headers=headers, reason=reply.reason))
        WebSocketRelay(
            self._client, server, match=self._match, path=self._path, meter=self._meter, allowance=self._allowance
        ).run()

    def _reply_headers(self, reply: Reply) -> RawHeaders:
        # With Alt-Svc, a client would try to reach the server over HTTP/3, around the gateway.
        # A registry's session cookie would let the worker act as the user, and so publish.
        dropped = (b"alt-svc", b"set-cookie") if self._match.route.get("isForPackages") else (b"alt-svc",)
        return [(name, self._without_key(value)) for name, value in passed_on(reply) if name.lower() not in dropped]

    def _without_key(self, text: bytes) -> bytes:
        for key, stand_in in self._stand_ins.items():
            text = text.replace(key, stand_in)
        return text

    def _finish_call(self) -> None:
        call, self._call = self._call, None
        if call:
            call.finish()
