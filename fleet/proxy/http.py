"""The little HTTP that a proxy needs: CONNECT, and one plain request to a connection."""

from __future__ import annotations

import contextlib
import re
import socket
import threading
from collections.abc import Callable
from io import BufferedReader

from fleet.proxy.host_filter import HostFilter, Refusal, login_header, written

_REQUEST = re.compile(
    r"([A-Z]+) (http://)?(?:[^/@\s]*@)?(?:\[([\da-fA-F:.]+)\]|([\w.-]{1,253}))"
    r"(?::(\d{1,5}))?([/?][!-\xff]*)? HTTP/1\.[01]",
    re.ASCII,
)
_NOT_PASSED_ON = ("connection", "host", "keep-alive", "proxy-authorization", "proxy-connection")
_MAX_HEAD_BYTES = 2**16
_CHUNK_BYTES = 2**16


def serve(client: socket.socket, gate: HostFilter) -> None:
    with client.makefile("rb") as incoming:
        first, *headers = _read_head(incoming)
        request = _REQUEST.fullmatch(first)
        if not request or bool(request[2]) == (request[1] == "CONNECT") or int(request[5] or 0) > 65535:
            return _answer(client, "400 Bad Request", "this is a proxy: send CONNECT, or a full http:// address")
        method, host, port = request[1], request[3] or request[4], int(request[5] or 80)
        try:
            server, upstream = (
                (gate.connect(host, port), None) if method == "CONNECT" else gate.reach(host, port, "http")
            )
        except Refusal as refusal:
            return _answer(client, "403 Forbidden", str(refusal))
        except OSError as error:
            return _answer(client, "502 Bad Gateway", f"cannot reach {written(host, port)}: {error}")
        with server:
            if method == "CONNECT":
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                return splice(client, incoming, server)
            name, path = written(host, port).removesuffix(":80"), "/" + (request[6] or "").removeprefix("/")
            kept = "".join(f"{line}\r\n" for line in headers if _name(line) not in _NOT_PASSED_ON)
            target, login = (f"http://{name}{path}", login_header(upstream)) if upstream else (path, "")
            head = f"{method} {target} HTTP/1.1\r\nHost: {name}\r\n{kept}{login}Connection: close\r\n\r\n"
            server.sendall(head.encode("latin-1"))
            return _both_ways(lambda: _copy_body(headers, incoming, server), client, server)


def splice(client: socket.socket, incoming: BufferedReader, server: socket.socket) -> None:
    def upload() -> None:
        while chunk := incoming.read1(_CHUNK_BYTES):
            server.sendall(chunk)
        server.shutdown(socket.SHUT_WR)

    _both_ways(upload, client, server)


def _both_ways(upload: Callable[[], None], client: socket.socket, server: socket.socket) -> None:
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
    (thread := threading.Thread(target=uploading, daemon=True)).start()
    with contextlib.suppress(OSError):
        while chunk := server.recv(_CHUNK_BYTES):
            client.sendall(chunk)
    hang_up(client, server)
    thread.join()


def _copy_body(headers: list[str], incoming: BufferedReader, server: socket.socket) -> None:
    """And no more than the body: the user's proxy would take what follows for a request that we had admitted."""

    def copy(count: int) -> None:
        while count > 0 and (chunk := incoming.read1(min(count, _CHUNK_BYTES))):
            server.sendall(chunk)
            count -= len(chunk)

    framing = [(_name(h), h.partition(":")[2].strip()) for h in headers]
    framing = [(name, value) for name, value in framing if name in ("content-length", "transfer-encoding")]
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
    lines: list[str] = []
    left = _MAX_HEAD_BYTES
    while line := (raw := incoming.readline(left)).decode("latin-1").rstrip("\r\n"):
        left -= len(raw)
        if not raw.endswith(b"\n") or "\r" in line or (lines and not re.match(r"[\w!#$%&'*+.^`|~-]+:", line)):
            return [""]
        lines.append(line)
    return lines if raw and lines else [""]


def _name(header: str) -> str:
    return header.partition(":")[0].lower()


def _answer(client: socket.socket, status: str, text: str) -> None:
    body = f"agent-fleet: {text}\n".encode()
    client.sendall(f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n".encode() + body)
