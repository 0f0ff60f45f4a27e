"""Joins a connection from the home to a port that a worker on this host serves."""

from __future__ import annotations

import asyncio
import contextlib
import socket

from fleet.errors import ErrorCode, FleetError
from fleet.model.worker import Worker
from fleet.runner.remote.context import HostContext

_READ_BYTES = 2**16


class PortCalls:
    """Connects the home to workers' dev servers, and to no other port of the host."""

    def __init__(self, context: HostContext) -> None:
        self._runner = context.runner

    async def connect(self, worker: Worker, port: int, stream: socket.socket) -> None:
        """Copy between the stream and a port in a worker's sandbox, until both have ended."""
        server = await asyncio.open_connection(*await self._address_of(worker, port))
        with contextlib.closing(server[1]):
            browser = await asyncio.open_unix_connection(sock=stream)
            with contextlib.closing(browser[1]):
                await asyncio.gather(_copy(browser[0], server[1]), _copy(server[0], browser[1]))

    async def _address_of(self, worker: Worker, port: int) -> tuple[str, int]:
        if published := (await self._runner.published_ports(worker)).get(port):
            return "127.0.0.1", published
        listening = await self._runner.listening_ports(worker) if worker.launch.network == "open" else {}
        if port not in listening:
            raise FleetError(ErrorCode.NOT_RUNNING, f"{worker.id} does not serve port {port}")
        return listening[port].strip("[]"), port


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Copy until the reader ends, and pass the end on. After an error, the other direction ends too."""
    try:
        while chunk := await reader.read(_READ_BYTES):
            writer.write(chunk)
            await writer.drain()
        writer.write_eof()
    except OSError:
        writer.close()
