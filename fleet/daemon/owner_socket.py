"""Serves the owner's socket. Each connection carries one request, and gets notes and then a result or an error."""

from __future__ import annotations

import asyncio
import contextlib

from fleet.daemon import memory, requests
from fleet.daemon.connection import Connection
from fleet.daemon.state_guard import StateGuard
from fleet.daemon.wiring import DaemonParts
from fleet.errors import ErrorCode, FleetError
from fleet.paths import FleetPaths, build_stamp
from fleet.systemd.peers import in_a_worker_unit
from fleet.wire import MAX_LINE_BYTES


class OwnerSocket:
    """Answers the requests of the user and their managers, and tracks how long no caller has been connected."""

    def __init__(self, paths: FleetPaths) -> None:
        self._paths = paths
        # Before the first connection, either `fault` is set, or `parts` and `guard` are.
        self.parts: DaemonParts | None = None
        self.fault: FleetError | None = None
        self.guard: StateGuard | None = None
        self._build = build_stamp()
        self._connections = 0
        self._hung_up = asyncio.Event()

    async def until_quiet_for(self, seconds: float, *, or_after_first: bool = False) -> None:
        """Wait until no caller has been connected for this long or, with `or_after_first`, until the callers leave."""
        while True:
            self._hung_up.clear()
            try:
                await asyncio.wait_for(self._hung_up.wait(), None if self._connections else seconds)
            except TimeoutError:
                if not self._connections:
                    return
            if or_after_first and not self._connections:
                return

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Serve one connection to its end."""
        connection = Connection(writer)
        # A trusted worker can reach this socket too, and is still a worker.
        peer = in_a_worker_unit(writer.get_extra_info("socket"), self._paths)
        self._connections += 1
        try:
            with contextlib.suppress(ConnectionError):  # The caller has left.
                if line := await _read_request(reader, connection):
                    await requests.until_hang_up(self._answer(line, peer.unit if peer else None, connection), reader)
            await connection.close()
        finally:
            writer.close()
            self._connections -= 1
            self._hung_up.set()
            memory.trim_soon()

    async def _answer(self, line: bytes, unit: str | None, connection: Connection) -> None:
        try:
            with requests.as_fleet_errors(self._paths):
                document = requests.parse(line)
                if requests.Stamped.model_validate(document).build > self._build:
                    connection.send({"outdated": True})
                    return
                if self.fault:
                    raise self.fault
                assert self.parts and self.guard
                request = requests.Request.model_validate(document)
                await requests.answer(self.parts.services, request, unit=unit, connection=connection, guard=self.guard)
        except FleetError as error:
            await connection.send_last(error.to_json())


async def _read_request(reader: asyncio.StreamReader, connection: Connection) -> bytes:
    """Return the request's line, or nothing if it is too long, which the caller is told."""
    try:
        return await reader.readline()
    except ValueError:
        hint = "put the text in a file in the workspace, and name that file"
        connection.send(
            FleetError(ErrorCode.TOO_LARGE, f"the request is over {MAX_LINE_BYTES:,} bytes", hint).to_json()
        )
        return b""
