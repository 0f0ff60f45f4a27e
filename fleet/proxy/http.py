"""Acts as an ordinary HTTP proxy: it opens a tunnel for CONNECT, and forwards any other request as it is."""

from __future__ import annotations

import contextlib
import select
import ssl
from collections.abc import Iterator

import h11

from fleet.proxy.authorities import client_context
from fleet.proxy.host_filter import HostFilter, Refusal, format_address
from fleet.proxy.peers import HttpError, Peer, RawHeaders, passed_on, websocket_headers
from fleet.proxy.streams import Abandoned, Stream, splice
from fleet.proxy.targets import Origin, target_of

# A new connection must send the head of its first request within this time.
FIRST_REQUEST_SECONDS = 30


class Unreachable(HttpError):
    """Says that no connection to a server could be made."""


class Server(Peer):
    """Holds a connection over which requests reach one server, directly or through the user's own proxy."""

    def __init__(self, origin: Origin, host_filter: HostFilter, stop: int, trusted: str = "") -> None:
        """Connect to a server, or raise `HttpError`. `trusted` has the user's own certificate authorities."""
        self.origin = origin
        self._upstream = None
        with _explaining_failure(origin):
            if origin.scheme == "https":
                connection = host_filter.open_tunnel(origin.host, origin.port)
            else:
                connection, self._upstream = host_filter.open_connection(origin.host, origin.port, "http")
            super().__init__(Stream(connection, stop), is_client=False)
            if origin.scheme == "https":
                with contextlib.ExitStack() as on_failure:
                    on_failure.callback(self.close)
                    self.stream.start_tls(client_context(trusted), origin.host)
                    on_failure.pop_all()

    def request(self, method: bytes, path: str, headers: RawHeaders) -> h11.Request:
        """Return the head of a request to this server. Its Host is the one that was checked, not the client's."""
        headers = [(b"Host", self.origin.authority.encode()), *headers]
        if self._upstream and self._upstream["login"]:
            headers.append((b"Proxy-Authorization", f"Basic {self._upstream['login']}".encode()))
        target = self.origin.url(path) if self._upstream else path
        return h11.Request(method=method, target=target.encode("latin-1"), headers=headers)

    def is_idle(self) -> bool:
        """Return whether the connection can take a request. A server closes a connection that has long been unused."""
        try:
            return self.http.our_state is h11.IDLE and not self.unread() and self.stream.read_now() is None
        except OSError:
            return False

    def close(self) -> None:
        """Close the connection."""
        self.stream.close()


def serve(stream: Stream, host_filter: HostFilter) -> None:
    """Serve the one request on a connection to the proxy."""
    client = Peer(stream, is_client=True)
    request = None
    try:
        if request := client.read_request(FIRST_REQUEST_SECONDS):
            origin, path = target_of(request)
            if path:
                forward(client, request, path, Server(origin, host_filter, stream.stop))
            else:
                tunnel(client, origin, host_filter)
    except HttpError as error:
        client.refuse(error, method=request.method if request else b"GET")


def tunnel(client: Peer, origin: Origin, host_filter: HostFilter) -> None:
    """Answer a CONNECT, and then copy bytes between the client and the server."""
    with _explaining_failure(origin):
        connection = host_filter.open_tunnel(origin.host, origin.port)
    with connection:
        early = accept_tunnel(client)
        splice(client.stream, Stream(connection, client.stream.stop), to_server=early)


def accept_tunnel(client: Peer) -> bytes:
    """Answer a CONNECT with success, and return the bytes that the client has already sent into the tunnel."""
    client.send(h11.Response(status_code=200, headers=[], reason=b"OK"))
    return client.unread()


def forward_port(client: Stream, host_filter: HostFilter, destination: tuple[str, int]) -> None:
    """Copy bytes between a client and the one destination of the listener that accepted the client."""
    with contextlib.suppress(Refusal), host_filter.open_tunnel(*destination) as connection:
        splice(client, Stream(connection, client.stop))


def forward(client: Peer, request: h11.Request, path: str, server: Server) -> None:
    """Stream one request to a server and its reply to the client, and close the connection to the server.

    Nothing that follows the request is passed on. The user's own proxy would take it for a request that we admitted.
    """
    with contextlib.closing(server):
        try:
            connection = websocket_headers(request) or [(b"Connection", b"close")]
            server.send(server.request(request.method, path, [*passed_on(request), *connection]))
            _exchange(client, server)
        except (OSError, h11.ProtocolError):
            if client.http.our_state is not h11.SEND_RESPONSE:
                client.break_off()
            elif client.http.their_state is h11.ERROR:
                raise HttpError(400, "the request's body is not valid HTTP") from None
            else:
                raise HttpError(502, f"{server.origin.authority} sent no valid reply") from None


def _exchange(client: Peer, server: Server) -> None:
    """Pass on the request's body and the reply as they arrive. A server may answer before it has the whole body."""
    is_uploading = True
    while True:
        sent = client.event_now() if is_uploading else None
        if sent is not None:
            is_uploading = not isinstance(sent, h11.EndOfMessage)
            try:
                server.send(sent if is_uploading else h11.EndOfMessage())
            except (BrokenPipeError, ConnectionResetError, ssl.SSLError):
                is_uploading = False
        match reply := server.event_now():
            case h11.InformationalResponse():
                headers = [*passed_on(reply), *websocket_headers(reply)]
                client.send(h11.InformationalResponse(status_code=reply.status_code, headers=headers))
                if reply.status_code == 101:
                    return splice(client.stream, server.stream, to_server=client.unread(), to_client=server.unread())
            case h11.Response():
                headers = [*passed_on(reply), (b"Connection", b"close")]
                client.send(h11.Response(status_code=reply.status_code, headers=headers, reason=reply.reason))
            case h11.Data():
                client.send(reply)
            case h11.EndOfMessage():
                client.send(h11.EndOfMessage())
                return client.stream.discard_input() if client.http.their_state is h11.SEND_BODY else None
            case h11.ConnectionClosed():
                raise ConnectionError("the server hung up")
        if sent is None and reply is None:
            streams = [server.stream, client.stream] if is_uploading else [server.stream]
            server.stream.wait(dict.fromkeys(streams, select.POLLIN))


@contextlib.contextmanager
def _explaining_failure(origin: Origin) -> Iterator[None]:
    """Turn a failure to connect to a server into the `HttpError` that explains it to the worker."""
    address = format_address(origin.host, origin.port)
    try:
        yield
    except Refusal as refusal:
        raise HttpError(403, str(refusal)) from None
    except Abandoned:
        raise
    except ssl.SSLCertVerificationError as error:
        fix = "if your own certificate authority signed it, name that authority's file in SSL_CERT_FILE"
        raise HttpError(502, f"the certificate of {address} is not trusted ({error.verify_message}); {fix}") from None
    except OSError as error:
        raise Unreachable(502, f"cannot reach {address}: {error}") from None
