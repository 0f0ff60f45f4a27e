"""Carries messages between a shim and its `ShimSession`, which decides what they mean."""

from __future__ import annotations

import asyncio
import json
import sqlite3
from collections import deque

from fleet.daemon import memory
from fleet.daemon.connection import READ_BYTES, Connection
from fleet.daemon.state_guard import StateGuard
from fleet.hosts import bounded_json
from fleet.model.worker import Worker
from fleet.runner.remote.session_calls import Caller
from fleet.shim.loop import Lines
from fleet.supervisor.preparation import Preparer
from fleet.wire import MAX_LINE_BYTES, Json
from fleet.workers import remote_events
from fleet.workers.core import Core
from fleet.workers.shim_session import RunIsOver, ShimSession

# A shim that has left this much unread is disconnected. Its messages then wait in the database until it is back.
_MAX_UNREAD_BYTES = 8 * 2**20


class ShimStream:
    """Reads and writes the lines of one connection of a shim."""

    def __init__(self, reader: asyncio.StreamReader, connection: Connection, guard: StateGuard) -> None:
        self._reader = reader
        self._connection = connection
        self._guard = guard
        self._complete_lines: deque[bytes] = deque()
        # This cuts overlong strings, which a shim of release 0.1.0 sends whole.
        self._lines = Lines(MAX_LINE_BYTES, self._complete_lines.append)
        self._has_caught_up = False
        self._is_remote = False

    async def serve(self, core: Core, preparer: Preparer, worker: Worker, caller: Caller) -> None:
        """Answer the shim's hello and then each of its events, until it hangs up or its run is over."""
        session = ShimSession(core, worker, preparer.preparation_of)
        self._is_remote = worker.runs_on is not None
        try:
            hello = await self._read()
            self._guard.check()
            self._send(await session.on_hello(hello, cgroup=caller.cgroup, pid=caller.pid))
            with core.shims.connected(worker, self._send):
                self._has_caught_up = True
                while True:
                    # No variable holds the message, which may be large, while the next one may be hours away.
                    acknowledgement = await session.on_event(await self._read_event())
                    self._guard.check()  # The shim forgets an event once it is acknowledged.
                    self._send(acknowledgement)
                    memory.trim_soon()
        except (RunIsOver, ConnectionError):
            return
        except sqlite3.Error:  # The shim keeps the event, and tries again.
            await asyncio.sleep(1)
        except Exception as error:
            session.on_error(error)

    async def _read_event(self) -> Json:
        if not self._is_remote:
            return await self._read()
        if self._connection.unsent_bytes > _MAX_UNREAD_BYTES:  # A host could send events, and read no answer.
            await self._connection.drain()
        return remote_events.checked(await self._read())

    async def _read(self) -> Json:
        await asyncio.sleep(0)  # A burst of events must not keep the loop from other work.
        while not self._complete_lines:
            chunk = await self._reader.read(READ_BYTES)
            if not chunk:
                raise ConnectionResetError
            self._lines.feed(chunk)
        parse = bounded_json.loads if self._is_remote else json.loads
        return dict(parse(self._complete_lines.popleft()))

    def _send(self, message: Json) -> None:
        # The offers that are repeated at a reconnection are exempt, or the shim could never catch up.
        if self._has_caught_up and message["type"] == "offer" and self._connection.unsent_bytes > _MAX_UNREAD_BYTES:
            self._connection.abort()
        self._connection.send(message)
