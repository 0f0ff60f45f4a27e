"""Serves the workers' socket, which is used by shims and by the commands and tools that workers run."""

from __future__ import annotations

import asyncio
import contextlib
import sqlite3
from collections import Counter
from collections.abc import Iterator

from fleet.daemon import memory
from fleet.daemon.connection import Connection
from fleet.daemon.shim_stream import ShimStream
from fleet.daemon.state_guard import StateGuard
from fleet.daemon.wiring import DaemonParts
from fleet.daemon.worker_call import REFUSED, WorkerCall
from fleet.errors import ErrorCode, FleetError
from fleet.model.worker import Worker
from fleet.runner.remote.session_calls import Caller
from fleet.supervisor.preparation import Preparer
from fleet.systemd.peers import in_a_worker_unit

_MAX_CALLS_PER_UNIT = 32
# A host says which caller is a shim, and each such connection may hold a very long line. A real shim has one
# connection, but its earlier ones may still be waiting for the run's preparation.
_MAX_SHIMS_PER_REMOTE_UNIT = 3


class WorkerSocket:
    """Finds out who has connected, and hands the connection on as a shim's stream or as one call of a worker."""

    def __init__(self) -> None:
        # These stay None if the daemon could not start. It then hangs up, and shims keep their events for the next.
        self.parts: DaemonParts | None = None
        self.guard: StateGuard | None = None
        self._calls_by_unit: Counter[str] = Counter()
        self._remote_shims_by_unit: Counter[str] = Counter()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Serve one connection from the home's own machine to its end."""
        with _hanging_up(writer):
            if self.parts is None:
                return
            core = self.parts.core
            peer = in_a_worker_unit(writer.get_extra_info("socket"), core.paths)
            worker = self._worker_of(peer.unit, host=None) if peer else None
            if peer is None or worker is None:
                writer.write(REFUSED)
                return
            caller = Caller(peer.unit, peer.cgroup, peer.pid, await core.shims.is_shim(worker, peer.pid))
            await self._serve_caller(reader, Connection(writer), worker, caller, self.parts.preparer)

    async def serve_remote(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        caller: Caller,
        *,
        host: str,
        preparer: Preparer,
    ) -> None:
        """Serve one connection that a host's runner relays, unless it is for a worker that does not run there."""
        assert self.parts
        with _hanging_up(writer):
            worker = self._worker_of(caller.unit, host=host)
            if worker is None:
                writer.write(REFUSED)
                return
            self.parts.core.shims.note_contact(worker)
            shims = Counter([caller.unit] if caller.is_shim else [])
            if shims and self._remote_shims_by_unit[caller.unit] >= _MAX_SHIMS_PER_REMOTE_UNIT:
                return
            self._remote_shims_by_unit += shims
            try:
                await self._serve_caller(reader, Connection(writer), worker, caller, preparer)
            finally:
                self._remote_shims_by_unit -= shims

    def _worker_of(self, unit: str, *, host: str | None) -> Worker | None:
        """Return the worker whose current run is this unit on this host, if there is one."""
        assert self.parts
        worker = self.parts.services.requests.worker_of_unit(unit)
        return worker if worker and worker.runs_on == host else None

    async def _serve_caller(
        self, reader: asyncio.StreamReader, connection: Connection, worker: Worker, caller: Caller, preparer: Preparer
    ) -> None:
        parts, guard = self.parts, self.guard
        assert parts and guard
        if caller.is_shim:
            await ShimStream(reader, connection, guard).serve(parts.core, preparer, worker, caller)
        elif self._calls_by_unit[caller.unit] >= _MAX_CALLS_PER_UNIT:
            error = FleetError(ErrorCode.BUSY, f"{_MAX_CALLS_PER_UNIT} calls are under way", "wait")
            connection.send(error.to_json())
        else:
            self._calls_by_unit[caller.unit] += 1
            try:
                await WorkerCall(parts, worker, connection=connection, guard=guard).serve(reader)
                await connection.close()  # An answer that is not read yet still counts against the limit.
            finally:
                self._calls_by_unit -= Counter([caller.unit])
                memory.trim_soon()


@contextlib.contextmanager
def _hanging_up(writer: asyncio.StreamWriter) -> Iterator[None]:
    """Close a connection after the block, also if the block fails. A shim then tries again, unlike after a refusal."""
    with contextlib.closing(writer), contextlib.suppress(ConnectionError, FleetError, TimeoutError, sqlite3.Error):
        yield
