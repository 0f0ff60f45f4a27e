"""Moves one file between the home and a host, over the stream of a call."""

from __future__ import annotations

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Iterator
from typing import IO

from fleet.errors import ErrorCode, FleetError

_CHUNK_BYTES = 2**16
# A host could otherwise keep a workspace's lock for ever, by keeping its stream open.
_SILENCE_SECONDS = 60


@contextlib.contextmanager
def sending(file: IO[bytes]) -> Iterator[socket.socket]:
    """Yield the stream to pass to a call, and write a file into that stream while the call is made."""
    ours, theirs = socket.socketpair()
    task = asyncio.create_task(send(file, ours))
    try:
        yield theirs
    finally:
        task.cancel()


@contextlib.asynccontextmanager
async def receiving(file: IO[bytes], *, most_bytes: int) -> AsyncIterator[socket.socket]:
    """Yield the stream to pass to a call, and store its first bytes in a file. The call must be made in the block."""
    ours, theirs = socket.socketpair()
    task = asyncio.create_task(_copy_from(ours, file, most_bytes))
    try:
        yield theirs
        await task
    finally:
        task.cancel()
        task.add_done_callback(lambda done: done.cancelled() or done.exception())  # The call's own error counts.


async def send(file: IO[bytes], stream: socket.socket, *, most_bytes: int | None = None) -> None:
    """Write a file from its start to a stream, and close the stream. The receiver notices if that is cut short."""
    with stream, contextlib.suppress(ConnectionError):
        stream.setblocking(False)
        file.flush()
        await asyncio.get_running_loop().sock_sendfile(stream, file, 0, most_bytes)


async def receive(stream: socket.socket, file: IO[bytes], *, size: int) -> None:
    """Store a stream of a known size in a file, and rewind the file. Raise an error if the stream is cut short."""
    await _copy_from(stream, file, size)
    if file.tell() != size:
        raise FleetError(ErrorCode.SYSTEM, f"only {file.tell():,} of {size:,} bytes arrived", "try again")
    file.seek(0)


async def _copy_from(stream: socket.socket, file: IO[bytes], most_bytes: int) -> None:
    loop = asyncio.get_running_loop()
    with stream:
        stream.setblocking(False)
        while left := most_bytes - file.tell():
            try:
                async with asyncio.timeout(_SILENCE_SECONDS):
                    chunk = await loop.sock_recv(stream, min(left, _CHUNK_BYTES))
            except TimeoutError:
                problem = f"a file's transfer between hosts has stood still for {_SILENCE_SECONDS} s"
                raise FleetError(ErrorCode.TIMEOUT, problem, "try again") from None
            if not chunk:
                break
            file.write(chunk)
    file.flush()
