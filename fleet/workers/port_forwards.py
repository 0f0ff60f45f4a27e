"""Listens on the home's loopback for the dev servers of remote workers, and carries each connection over the link."""

from __future__ import annotations

import asyncio
import contextlib
import socket
import zlib
from typing import NoReturn

from fleet.background import in_the_background
from fleet.errors import FleetError
from fleet.model.states import READY
from fleet.model.worker import Worker
from fleet.runner.remote.hosts import Hosts
from fleet.runner.remote.port_calls import PortCalls
from fleet.workers.records import Records

# This range is below the kernel's ephemeral ports, and apart from the ports that workspaces are given.
_PREFERRED_PORTS = range(10_000, 20_000)
# A host says which ports a worker serves, so it must not be able to use up the home's.
_MOST_PORTS_PER_WORKER = 40
_MOST_CONNECTIONS_PER_PORT = 100
_ACCEPT_RETRY_SECONDS = 0.5


class PortForwards:
    """Keeps a port open at home for each port of a remote worker that has been shown, until that worker ends."""

    def __init__(self, records: Records, hosts: Hosts) -> None:
        self._records = records
        self._hosts = hosts
        # The ports at home, by the id of the spawn and then by the port in its sandbox.
        self._ports: dict[str, dict[int, int]] = {}

    def port_at_home(self, worker: Worker, port: int) -> int | None:
        """Return the port on the home's loopback that leads to a worker's port, or None if it has too many."""
        ports = self._ports.setdefault(worker.spawn_id, {})
        if port not in ports and len(ports) < _MOST_PORTS_PER_WORKER:
            listener = _listen(f"{worker.spawn_id} {port}")
            ports[port] = listener.getsockname()[1]
            in_the_background(self._serve(listener, worker, port))
        return ports.get(port)

    async def _serve(self, listener: socket.socket, worker: Worker, port: int) -> None:
        accepting = asyncio.create_task(self._accept_forever(listener, worker, port))
        try:
            with contextlib.suppress(FleetError):  # Its record has been replaced.
                await self._records.workers.until_ended(worker)
        finally:
            accepting.cancel()
            self._ports.pop(worker.spawn_id, None)

    async def _accept_forever(self, listener: socket.socket, worker: Worker, port: int) -> NoReturn:
        places = asyncio.Semaphore(_MOST_CONNECTIONS_PER_PORT)
        with listener:
            while True:
                try:
                    connection, _ = await asyncio.get_running_loop().sock_accept(listener)
                except OSError:  # The daemon has run out of descriptors.
                    await asyncio.sleep(_ACCEPT_RETRY_SECONDS)
                    continue
                await places.acquire()
                in_the_background(self._carry(connection, worker, port, places))

    async def _carry(self, connection: socket.socket, worker: Worker, port: int, places: asyncio.Semaphore) -> None:
        """Carry one connection to the host where the worker runs now. After any failure, the browser sees it end."""
        current = self._records.store.worker_of_spawn(worker.spawn_id)
        try:
            if not (current and current.state in READY and self._hosts.is_reachable(current.runs_on or "")):
                connection.close()
                return
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with contextlib.suppress(FleetError):
                await self._hosts.connection(current.runs_on or "").call(PortCalls.connect, current, port, connection)
        finally:
            places.release()


def _listen(name: str) -> socket.socket:
    """Listen on a port that follows from a name, so that an address survives a restart, or else on any free port."""
    try:
        listener = socket.create_server(
            ("127.0.0.1", _PREFERRED_PORTS[zlib.crc32(name.encode()) % len(_PREFERRED_PORTS)])
        )
    except OSError:
        listener = socket.create_server(("127.0.0.1", 0))
    listener.setblocking(False)
    return listener
