"""Serves one connection from a worker: it reads the requests to the routes' servers, and proxies all others."""

from __future__ import annotations

import base64
import hmac

import h11

from fleet.gateway import routes
from fleet.gateway.bodies import whole_body
from fleet.gateway.exchange import Exchange, text_headers
from fleet.gateway.refusals import ApiError
from fleet.gateway.run import Run
from fleet.gateway.socket_owners import is_from_the_run
from fleet.gateway.steering import check_steering_headers
from fleet.gateway_types import Route
from fleet.proxy import http
from fleet.proxy.accepting import log_failure
from fleet.proxy.peers import HttpError, Peer, header, websocket_headers
from fleet.proxy.streams import Stream
from fleet.proxy.targets import Origin, parse_url, target_of

_CHALLENGE = [("Proxy-Authenticate", 'Basic realm="agent-fleet"')]


def serve(run: Run, destination: tuple[str, int] | None, stream: Stream) -> None:
    """Serve a client of the proxy's port, or of a loopback port that leads to `destination`."""
    found = routes.routes_at(run.settings["routes"], *destination) if destination else []
    if destination and not found:
        return http.forward_port(stream, run.host_filter, destination)
    connection = _Connection(run, stream)
    try:
        if destination:
            connection.answer_as(Origin(found[0]["scheme"], *destination))
        connection.serve()
    finally:
        connection.close_server()
        connection.stop_counting_as_stranger()


class _Connection:
    """Reads a client's requests one after another, and keeps one connection to a route's server open for them."""

    def __init__(self, run: Run, stream: Stream) -> None:
        self._run = run
        self._client = Peer(stream, is_client=True)
        # This is the server that the client believes it is connected to, or None while it speaks to a proxy.
        self._origin: Origin | None = None
        self._server: http.Server | None = None
        self._is_from_the_run = not run.settings["password"] or is_from_the_run(*stream.addresses())
        self._stranger = None if self._is_from_the_run else run.strangers.add(stream.fileno())

    def answer_as(self, origin: Origin, received: bytes = b"") -> None:
        """Start answering this connection as a route's server would. `received` holds the bytes already read."""
        stream = self._client.stream
        if origin.scheme == "https":
            if received:
                raise ConnectionError("the client began its handshake before the tunnel was open")
            stream.start_tls(self._run.tls)
        self._origin = origin
        self._client = Peer(stream, is_client=True, received=received)

    def serve(self) -> None:
        """Serve requests until the connection cannot carry another."""
        request = None
        # Any user of the host can connect in an open network, so a client has little time to show the password.
        seconds = None if self._origin else http.FIRST_REQUEST_SECONDS
        try:
            while (request := self._client.read_request(seconds)) and self._serve_request(request):
                request = seconds = None
        except HttpError as error:
            self._client.refuse(error, method=request.method if request else b"GET")

    def close_server(self) -> None:
        """Close the connection to the route's server, which also cancels a call that is still going."""
        if self._server:
            self._server.close()
            self._server = None

    def stop_counting_as_stranger(self) -> None:
        """Take this connection off the list of unidentified ones, whose oldest is closed when the list is full."""
        if self._stranger:
            self._run.strangers.remove(self._stranger)
            self._stranger = None

    def _serve_request(self, request: h11.Request) -> bool:
        """Serve one request, and return whether another may follow."""
        origin, target, has_password = self._target_of(request)
        found = routes.routes_at(self._run.settings["routes"], origin.host, origin.port)
        if not has_password:
            self._admit_without_password(request, is_routed=bool(found))
            found = []
        self.stop_counting_as_stranger()
        if request.method == b"CONNECT":
            if found:
                self.answer_as(origin._replace(scheme=found[0]["scheme"]), http.accept_tunnel(self._client))
            else:
                http.tunnel(self._client, origin, self._run.host_filter)
            return bool(found)
        if found:
            return self._serve_routed(request, found, origin, target)
        self._forward(request, origin, target)
        return False

    def _target_of(self, request: h11.Request) -> tuple[Origin, str, bool]:
        """Return the server and the path that a request is for, and whether the client has the run's password."""
        target = request.target.decode("latin-1")
        is_path = target.startswith("/") and request.method != b"CONNECT"
        if self._origin:
            if not is_path:
                raise HttpError(400, "the request's target must be a path")
            return self._origin, target, True
        password = self._run.settings["password"].encode()
        if password and is_path:
            # This is a base URL that `GatewayAddress.url_for` has made: /PASSWORD/SCHEME/HOST:PORT/PATH.
            _, given, scheme, rest, *_ = [*target.split("/", 3), "", ""]
            if not hmac.compare_digest(given.encode("latin-1"), password):
                raise HttpError(403, "this port belongs to one run of a worker, and the address lacks its password")
            return *parse_url(f"{scheme}://{rest}"), True
        return *target_of(request), not password or hmac.compare_digest(_proxy_password(request), password)

    def _admit_without_password(self, request: h11.Request, *, is_routed: bool) -> None:
        """Raise `HttpError` unless a client that lacks the password may use the gateway as a plain proxy.

        Browsers and some other programs ignore the password in HTTPS_PROXY, and must still reach what an open network
        allows. Git sends the password only after a 407, which it must therefore get for a route's server.
        """
        is_browser = header(request, b"user-agent").startswith(b"Mozilla/")
        if (is_routed and not is_browser) or not self._is_from_the_run:
            raise HttpError(407, "this proxy needs the password that is in the worker's HTTPS_PROXY", _CHALLENGE)

    def _serve_routed(self, request: h11.Request, found: list[Route], origin: Origin, target: str) -> bool:
        """Serve a request to a route's server, and return whether another may follow."""
        run, client = self._run, self._client
        try:
            headers = text_headers(list(request.headers))
            is_websocket = bool(websocket_headers(request))
            match = routes.choose(found, request.method.decode(), target, headers, is_websocket=is_websocket)
            if match is None:
                self._forward(request, origin, target)
                return False
            check_steering_headers(match, headers, run.settings.get("allowedHeaders", []))
            server = routes.server_of(match.route, origin)
            exchange = Exchange(
                client,
                request,
                origin=server,
                target=target,
                match=match,
                connect=lambda: self._connect(server, match.route),
                run=run,
            )
            with whole_body(client, request, run.allowance) as body:
                exchange.run(body)
        except HttpError as error:
            run.log(f"{error.status} {error}")
            if all(route.get("isForPackages") for route in found):
                # After a 401, git and pip ask for a password and drop the text.
                raise HttpError(403 if error.status == 401 else error.status, str(error)) from None
            raise ApiError(error.status, str(error)) from None
        except OSError:
            raise
        except Exception as error:
            log_failure(error)
            if client.http.our_state is not h11.SEND_RESPONSE:
                client.break_off()
                return False
            raise ApiError(500, f"the gateway failed with {type(error).__name__}; see its log") from None
        if self._server and not self._server.start_next_exchange():
            self.close_server()
        return client.start_next_exchange()

    def _forward(self, request: h11.Request, origin: Origin, target: str) -> None:
        """Forward a request that gets no credential, if the run's network admits its server."""
        run, stream = self._run, self._client.stream
        try:
            server = http.Server(origin, run.host_filter, stream.stop, run.settings["trusted"])
        except http.Unreachable:
            if not run.host_filter.is_shared_loopback(origin.host):
                raise
            # A script that waits for its own server would take any reply, even a 502, for that server's.
            stream.reset()
        else:
            http.forward(self._client, request, target, server)

    def _connect(self, origin: Origin, route: Route) -> http.Server:
        """Return a connection to a route's server, which is the last one if that is still usable."""
        if not (self._server and self._server.origin == origin and self._server.is_idle()):
            self.close_server()
            stream = self._client.stream
            host_filter = self._run.filter_of(route)
            self._server = http.Server(origin, host_filter, stream.stop, self._run.settings["trusted"])
            self._server.stream.client = stream
        return self._server


def _proxy_password(request: h11.Request) -> bytes:
    """Return the password in a request's Proxy-Authorization header, or b"" if it has none."""
    try:
        return base64.b64decode(header(request, b"proxy-authorization").partition(b" ")[2]).partition(b":")[2]
    except ValueError:
        return b""
