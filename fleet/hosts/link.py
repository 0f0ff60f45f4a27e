"""Carries calls and byte streams in both directions over the one connection between the home and a host.

Each frame has a kind, the number of its call, and a payload. A call may have a stream, which joins a socket of the
caller's to a socket of the callee's, and may outlast the call. A stream's sender waits for credit, so a slow reader
holds up only its own stream. The other side may be hostile, so all that it can make us keep is bounded.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import socket
import struct
from collections.abc import Awaitable, Callable, Coroutine
from enum import IntEnum
from typing import NoReturn

PING_SECONDS = 2
SILENCE_SECONDS = 10
MAX_PAYLOAD_BYTES = 32 * 2**20
_MAX_OPEN_CALLS = 4096
_MAX_UNSENT_BYTES = 256 * 2**20
# A stream may have this much on its way, or waiting for its reader.
_WINDOW_BYTES = 2**18
_CHUNK_BYTES = 2**16
_HEADER = struct.Struct("!BII")
_CREDIT = struct.Struct("!I")

# This takes a call's payload and its stream, which it must close, and returns the payload of the result.
Handler = Callable[[bytes, socket.socket | None], Awaitable[bytes]]


class _Kind(IntEnum):
    PING = 1
    CALL = 2
    CALL_WITH_STREAM = 3
    # This is a call whose result nobody wants.
    NOTIFICATION = 4
    RESULT = 5
    DATA = 6
    CREDIT = 7
    # The sender of these has no more to write, or no longer reads.
    END = 8
    REFUSE = 9


class LinkClosed(Exception):
    """Says why a link has ended. A call that was under way may or may not have been carried out."""


class Link:
    """Is one end of a connection. It works while `run` does."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, *, is_home: bool) -> None:
        self._reader = reader
        self._writer = writer
        # The home's calls have odd numbers, and the host's have even ones.
        self._parity = int(is_home)
        self._numbers = itertools.count(2 + self._parity, 2)
        self._results: dict[int, asyncio.Future[bytes]] = {}
        self._streams: dict[int, _Stream] = {}
        self._answering: set[asyncio.Task[None]] = set()
        self._answering_bytes = 0
        self._closed: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    async def run(self, handler: Handler) -> NoReturn:
        """Serve the other side's calls and deliver its results, until the link ends with `LinkClosed`."""
        tasks = [asyncio.create_task(self._receive_forever(handler)), asyncio.create_task(self._ping_forever())]
        try:
            raise LinkClosed(await asyncio.shield(self._closed))
        finally:
            self.close("the link was closed")
            for task in tasks:
                task.cancel()

    def close(self, why: str) -> None:
        """End the link, with all its calls and streams. Only the first reason is kept."""
        if self._closed.done():
            return
        self._closed.set_result(why)
        self._writer.transport.abort()
        for result in self._results.values():
            if not result.done():
                result.set_exception(LinkClosed(why))
        for stream in list(self._streams.values()):
            stream.abandon()

    async def call(self, payload: bytes, stream: socket.socket | None = None) -> bytes:
        """Make a call, and return its result. The link takes over `stream`, and closes it."""
        if self._closed.done():
            if stream:
                stream.close()
            raise LinkClosed(self._closed.result())
        number = next(self._numbers)
        result: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        self._results[number] = result
        self._send(_Kind.CALL_WITH_STREAM if stream else _Kind.CALL, number, payload)
        if stream:
            self._open_stream(number, stream)
        try:
            return await result
        finally:
            del self._results[number]

    def notify(self, payload: bytes) -> None:
        """Make a call without waiting for it. The other side begins it before it sees anything that is sent later."""
        self._send(_Kind.NOTIFICATION, 0, payload)

    def _send(self, kind: _Kind, number: int, payload: bytes = b"") -> None:
        if self._writer.transport.get_write_buffer_size() > _MAX_UNSENT_BYTES:
            self.close("it has stopped reading")
        if not self._closed.done():
            self._writer.write(_HEADER.pack(kind, number, len(payload)) + payload)

    async def _ping_forever(self) -> NoReturn:
        while True:
            self._send(_Kind.PING, 0)
            await asyncio.sleep(PING_SECONDS)

    async def _receive_forever(self, handler: Handler) -> None:
        try:
            while not self._closed.done():
                kind, number, size = _HEADER.unpack(await self._read(_HEADER.size))
                if size > MAX_PAYLOAD_BYTES:
                    raise ValueError(f"a frame of {size:,} bytes")
                self._on_frame(_Kind(kind), number, await self._read(size), handler)
                await asyncio.sleep(0)  # A flood of frames must not keep the loop from other work.
        except TimeoutError:
            self.close(f"it has been silent for {SILENCE_SECONDS} s")
        except (EOFError, OSError):
            self.close("the connection has ended")
        except (ValueError, struct.error) as error:
            self.close(f"it sent something that is not allowed: {error}")

    async def _read(self, size: int) -> bytes:
        """Read exactly this many bytes. A large frame may take long, as long as some of it keeps arriving."""
        data = bytearray()
        while len(data) < size:
            async with asyncio.timeout(SILENCE_SECONDS):
                chunk = await self._reader.read(size - len(data))
            if not chunk:
                raise EOFError
            data += chunk
        return bytes(data)

    def _on_frame(self, kind: _Kind, number: int, payload: bytes, handler: Handler) -> None:
        if kind in (_Kind.CALL, _Kind.CALL_WITH_STREAM, _Kind.NOTIFICATION):
            self._on_call(kind, number, payload, handler)
        elif kind is _Kind.RESULT:
            result = self._results.get(number)
            if result and not result.done():  # Its caller may have been cancelled.
                result.set_result(payload)
        elif stream := self._streams.get(number):
            stream.on_frame(kind, payload)

    def _on_call(self, kind: _Kind, number: int, payload: bytes, handler: Handler) -> None:
        is_over_limit = max(len(self._answering), len(self._streams)) >= _MAX_OPEN_CALLS
        if is_over_limit or self._answering_bytes > 4 * MAX_PAYLOAD_BYTES:
            raise ValueError("too many calls at once")
        stream = None
        if kind is _Kind.CALL_WITH_STREAM:
            if number % 2 == self._parity or number in self._streams:
                raise ValueError("a stream whose number is taken")
            stream, ours = socket.socketpair()
            self._open_stream(number, ours)
        self._answering_bytes += len(payload)

        async def answer() -> None:
            try:
                result = await handler(payload, stream)
            finally:
                self._answering_bytes -= len(payload)
            if kind is not _Kind.NOTIFICATION:
                self._send(_Kind.RESULT, number, result)

        task = asyncio.create_task(answer())
        self._answering.add(task)
        task.add_done_callback(self._answering.discard)

    def _open_stream(self, number: int, local: socket.socket) -> None:
        def send(kind: _Kind, payload: bytes) -> None:
            self._send(kind, number, payload)

        def on_done() -> None:
            del self._streams[number]

        self._streams[number] = _Stream(local, send, on_done)


class _Stream:
    """Copies between one local socket and the link. The socket is closed once both directions have ended."""

    def __init__(self, local: socket.socket, send: Callable[[_Kind, bytes], None], on_done: Callable[[], None]) -> None:
        local.setblocking(False)
        self._socket = local
        self._send = send
        self._on_done = on_done
        self._credit = _WINDOW_BYTES
        self._has_credit = asyncio.Event()
        self._unwritten = bytearray()
        self._owed_bytes = 0
        self._has_ended = False
        self._has_news = asyncio.Event()
        self._outgoing = self._start(self._copy_to_link())
        self._incoming = self._start(self._copy_from_link())
        self._open_directions = 2

    def on_frame(self, kind: _Kind, payload: bytes) -> None:
        """Take one of the stream's frames from the other side."""
        if kind is _Kind.DATA:
            self._owed_bytes += len(payload)
            if self._owed_bytes > _WINDOW_BYTES:
                raise ValueError("more data than it had credit for")
            self._unwritten += payload
            self._has_news.set()
        elif kind is _Kind.END:
            self._has_ended = True
            self._has_news.set()
        elif kind is _Kind.CREDIT:
            self._credit = min(_WINDOW_BYTES, self._credit + _CREDIT.unpack(payload)[0])
            self._has_credit.set()
        elif kind is _Kind.REFUSE:
            self._outgoing.cancel()
            self._send(_Kind.END, b"")
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RD)

    def abandon(self) -> None:
        """Stop copying, because the link has ended."""
        self._outgoing.cancel()
        self._incoming.cancel()

    def _start(self, copy: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(copy)
        task.add_done_callback(self._on_direction_done)
        return task

    def _on_direction_done(self, _: asyncio.Task[None]) -> None:
        self._open_directions -= 1
        if not self._open_directions:
            self._socket.close()
            self._on_done()

    async def _copy_to_link(self) -> None:
        loop = asyncio.get_running_loop()
        with contextlib.suppress(OSError):
            while True:
                while not self._credit:
                    self._has_credit.clear()
                    await self._has_credit.wait()
                chunk = await loop.sock_recv(self._socket, min(self._credit, _CHUNK_BYTES))
                if not chunk:
                    break
                self._credit -= len(chunk)
                self._send(_Kind.DATA, chunk)
        self._send(_Kind.END, b"")

    async def _copy_from_link(self) -> None:
        loop = asyncio.get_running_loop()
        written_bytes = 0
        try:
            while self._unwritten or not self._has_ended:
                await self._has_news.wait()
                self._has_news.clear()
                chunk, self._unwritten = self._unwritten, bytearray()
                await loop.sock_sendall(self._socket, chunk)
                written_bytes += len(chunk)
                if written_bytes >= _CHUNK_BYTES:
                    self._owed_bytes -= written_bytes
                    self._send(_Kind.CREDIT, _CREDIT.pack(written_bytes))
                    written_bytes = 0
            self._socket.shutdown(socket.SHUT_WR)
        except OSError:
            self._send(_Kind.REFUSE, b"")
