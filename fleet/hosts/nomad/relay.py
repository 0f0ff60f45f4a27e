"""Joins the connections of a host's Nomad client, which arrive over the link, to the server at home."""

from __future__ import annotations

import asyncio
import contextlib
import socket

from fleet.background import in_reserved_thread
from fleet.hosts.nomad import server
from fleet.paths import FleetPaths


async def carry_to_server(paths: FleetPaths, stream: socket.socket) -> None:
    """Copy bytes both ways until either side ends. If the server is down, the client's connection is just closed."""
    with stream, socket.socket() as upstream, contextlib.suppress(OSError):
        address = await in_reserved_thread(server.rpc_address, paths)
        if address is None:
            return
        for end in (stream, upstream):
            end.setblocking(False)
        upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await asyncio.get_running_loop().sock_connect(upstream, address)
        copies = [asyncio.create_task(_copy(stream, upstream)), asyncio.create_task(_copy(upstream, stream))]
        try:
            await asyncio.wait(copies, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for copy in copies:
                copy.cancel()
            await asyncio.wait(copies)  # The event loop must let go of the sockets before they are closed.


async def _copy(source: socket.socket, target: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    with contextlib.suppress(OSError):
        while data := await loop.sock_recv(source, 2**16):
            await loop.sock_sendall(target, data)
