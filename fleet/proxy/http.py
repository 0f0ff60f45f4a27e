"""Speaks the little HTTP that a proxy needs: CONNECT, and one plain request on each connection."""

from __future__ import annotations

import contextlib
import re
import socket
import threading
from collections.abc import Callable, Iterator
from io import BufferedReader
from typing import NamedTuple

from fleet.proxy.host_filter import HostFilter, Refusal, format_address, login_header
from fleet.wire_types import Upstream

_REQUEST_LINE = re.compile(
    r"(?P<method>[A-Z]+) (?P<scheme>http://)?(?:[^/@\s]*@)?(?:\[(?P<ipv6>[\da-fA-F:.]+)\]|(?P<name>[\w.-]{1,253}))"
    r"(?::(?P<port>\d{1,5}))?(?P<path>[/?][!-\xff]*)? HTTP/1\.[01]",
    re.ASCII,
)
_HEADER_START = re.compile(r"[\w!#$%&'*+.^`|~-]+:")
_NOT_PASSED_ON = ("connection", "host", "keep-alive", "proxy-authorization", "proxy-connection")
_REPLY_HEAD = re.compile(rb"(?P<lines>HTTP/1\.[01] (?P<status>\d{3}).*?\n)\r?\n", re.S)
_PERSISTENCE = re.compile(rb"^(connection|keep-alive|proxy-connection):.*\n", re.I | re.M)
_MAX_HEAD_BYTES = 2**16
_CHUNK_BYTES = 2**16


class _Request(NamedTuple):
    """Holds the head of a request to the proxy."""

    method: str
    host: str
    port: int
    path: str
    headers: list[str]


def serve(client: socket.socket, host_filter: HostFilter) -> None:
    """Serve the one request on a connection: open a tunnel for CONNECT, and forward any other."""
    with client.makefile("rb") as incoming:
        request = _read_request(incoming)
        if request is None:
            _send_error(client, "400 Bad Request", "this is a proxy: send CONNECT, or a full http:// address")
            return
        try:
            if request.method == "CONNECT":
                server, upstream = host_filter.open_tunnel(request.host, request.port), None
            else:
                server, upstream = host_filter.open_connection(request.host, request.port, "http")
        except Refusal as refusal:
            _send_error(client, "403 Forbidden", str(refusal))
            return
        except OSError as error:
            _send_error(
                client, "502 Bad Gateway", f"cannot reach {format_address(request.host, request.port)}: {error}"
            )
            return
        with server:
            if request.method == "CONNECT":
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                splice(client, incoming, server)
            else:
                server.sendall(_forwarded_head(request, upstream))
                _copy_both_ways(lambda: _copy_body(request.headers, incoming, server), _reply(server), client, server)


def _read_request(incoming: BufferedReader) -> _Request | None:
    """Read a request's head. Return None unless it is CONNECT to a host, or another method with an http:// URL."""
    lines = _read_head(incoming)
    parts = _REQUEST_LINE.fullmatch(lines[0]) if lines else None
    if parts is None:
        return None
    needs_scheme = parts["method"] != "CONNECT"
    port = int(parts["port"] or 80)
    if bool(parts["scheme"]) != needs_scheme or port > 65535:
        return None
    path = "/" + (parts["path"] or "").removeprefix("/")
    return _Request(
        method=parts["method"], host=parts["ipv6"] or parts["name"], port=port, path=path, headers=lines[1:]
    )


def _forwarded_head(request: _Request, upstream: Upstream | None) -> bytes:
    """Return the head to send on, to the destination or to the user's own proxy. Its Host is the one we checked."""
    host = format_address(request.host, request.port).removesuffix(":80")
    target = f"http://{host}{request.path}" if upstream else request.path
    login = login_header(upstream) if upstream else ""
    kept = "".join(f"{line}\r\n" for line in request.headers if _header_name(line) not in _NOT_PASSED_ON)
    head = f"{request.method} {target} HTTP/1.1\r\nHost: {host}\r\n{kept}{login}Connection: close\r\n\r\n"
    return head.encode("latin-1")


def splice(client: socket.socket, incoming: BufferedReader, server: socket.socket) -> None:
    """Copy bytes in both directions until the server hangs up. `incoming` is the client's side, with its buffer."""

    def upload() -> None:
        while chunk := incoming.read1(_CHUNK_BYTES):
            server.sendall(chunk)
        server.shutdown(socket.SHUT_WR)

    _copy_both_ways(upload, _received(server), client, server)


def _received(server: socket.socket) -> Iterator[bytes]:
    while chunk := server.recv(_CHUNK_BYTES):
        yield chunk


def _reply(server: socket.socket) -> Iterator[bytes]:
    """Yield a server's reply with `Connection: close` in it, since a second request would never be read."""
    chunks = _received(server)
    unsent = b""
    for chunk in chunks:
        unsent += chunk
        while (head := _REPLY_HEAD.match(unsent)) and head["status"].startswith(b"1"):
            yield head[0]  # This one is interim, as `100 Continue` is.
            unsent = unsent[head.end() :]
        if head:
            unsent = _PERSISTENCE.sub(b"", head["lines"]) + b"Connection: close\r\n\r\n" + unsent[head.end() :]
        if head or len(unsent) > _MAX_HEAD_BYTES or not b"HTTP/1.".startswith(unsent[:7]):
            break
    yield unsent
    yield from chunks


def _copy_both_ways(
    upload: Callable[[], None], download: Iterator[bytes], client: socket.socket, server: socket.socket
) -> None:
    """Run `upload` in a thread, and meanwhile send the client all that `download` gets from the server."""

    def hang_up(*ends: socket.socket) -> None:
        for end in ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def uploading() -> None:
        try:
            upload()
        except (OSError, ValueError):
            hang_up(server)

    for end in (client, server):
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    thread = threading.Thread(target=uploading, daemon=True)
    thread.start()
    with contextlib.suppress(OSError):
        for chunk in download:
            client.sendall(chunk)
    hang_up(client, server)
    thread.join()


def _copy_body(headers: list[str], incoming: BufferedReader, server: socket.socket) -> None:
    """Copy the request's body and no more. The user's proxy would take what follows for a request that we admitted."""

    def copy(count: int) -> None:
        while count > 0 and (chunk := incoming.read1(min(count, _CHUNK_BYTES))):
            server.sendall(chunk)
            count -= len(chunk)

    fields = [(_header_name(header), header.partition(":")[2].strip()) for header in headers]
    framing = [(name, value) for name, value in fields if name in ("content-length", "transfer-encoding")]
    if framing == [("transfer-encoding", "chunked")]:
        while (size := int(incoming.readline(1024).partition(b";")[0], 16)) > 0:
            server.sendall(b"%x\r\n" % size)
            copy(size)
            incoming.readline(2)
            server.sendall(b"\r\n")
        server.sendall(b"0\r\n\r\n")
    elif [name for name, _ in framing] == ["content-length"]:
        copy(int(framing[0][1]))
    elif framing:
        raise ValueError("the request's length is ambiguous")


def _read_head(incoming: BufferedReader) -> list[str]:
    """Return the request line and the headers, or no lines if they are malformed, too long or cut short."""
    lines: list[str] = []
    bytes_left = _MAX_HEAD_BYTES
    while True:
        raw = incoming.readline(bytes_left)
        line = raw.decode("latin-1").rstrip("\r\n")
        if not line:
            return lines if raw else []
        is_bad_header = bool(lines) and not _HEADER_START.match(line)
        if not raw.endswith(b"\n") or "\r" in line or is_bad_header:
            return []
        bytes_left -= len(raw)
        lines.append(line)


def _header_name(header: str) -> str:
    return header.partition(":")[0].lower()


def _send_error(client: socket.socket, status: str, text: str) -> None:
    body = f"agent-fleet: {text}\n".encode()
    client.sendall(f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n".encode() + body)
