"""Serves the workers' socket, which each shim uses, and so do the commands and tools of the agent beside it."""

from __future__ import annotations

import asyncio
import contextlib
import sqlite3
from collections import Counter

from fleet.daemon import memory
from fleet.daemon.connection import Connection
from fleet.daemon.peers import in_a_worker_unit
from fleet.daemon.shim_stream import ShimStream
from fleet.daemon.state_guard import StateGuard
from fleet.daemon.wiring import DaemonParts
from fleet.daemon.worker_call import REFUSED, WorkerCall
from fleet.errors import ErrorCode, FleetError

_MAX_CALLS_PER_UNIT = 32


class WorkerSocket:
    """Finds out who has connected, and hands the connection on as a shim's stream or as one call of a worker."""

    def __init__(self) -> None:
        # These stay None if the daemon could not start. It then hangs up, and shims keep their events for the next.
        self.parts: DaemonParts | None = None
        self.guard: StateGuard | None = None
        self._calls_by_unit: Counter[str] = Counter()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Serve one connection to its end."""
        # If systemd can't say who this is, hang up: a shim tries again, but it takes a refusal as final.
        with contextlib.closing(writer), contextlib.suppress(ConnectionError, FleetError, TimeoutError, sqlite3.Error):
            parts, guard = self.parts, self.guard
            if parts is None or guard is None:
                return
            connection = Connection(writer)
            peer = in_a_worker_unit(writer.get_extra_info("socket"), parts.core.paths)
            worker = parts.services.requests.worker_of_unit(peer.unit) if peer else None
            if peer is None or worker is None:
                connection.write(REFUSED)
            elif await parts.core.shims.is_shim(worker, peer.pid):
                await ShimStream(reader, connection, guard).serve(parts, worker, peer)
            elif self._calls_by_unit[peer.unit] >= _MAX_CALLS_PER_UNIT:
                error = FleetError(ErrorCode.BUSY, f"{_MAX_CALLS_PER_UNIT} calls are under way", "wait")
                connection.send(error.to_json())
            else:
                self._calls_by_unit[peer.unit] += 1
                try:
                    await WorkerCall(parts, worker, connection=connection, guard=guard).serve(reader)
                    await connection.close()  # An answer that is not read yet still counts against the limit.
                finally:
                    self._calls_by_unit -= Counter([peer.unit])
                    memory.trim_soon()
