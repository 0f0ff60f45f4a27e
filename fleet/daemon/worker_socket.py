"""The workers' socket: for each shim, and for the commands and tools of the agent beside it."""

from __future__ import annotations

import asyncio
import contextlib
import json
import sqlite3
from collections import Counter, deque

from fleet.daemon import memory, requests, worker_mcp
from fleet.daemon.connection import Connection
from fleet.daemon.peers import Peer, in_a_worker_unit
from fleet.daemon.state_guard import StateGuard
from fleet.daemon.wiring import DaemonParts
from fleet.errors import ErrorCode, FleetError
from fleet.model.worker import Worker
from fleet.shim.loop import Lines
from fleet.wire import MAX_LINE_BYTES, Json, encode
from fleet.workers.shim_session import RunIsOver, ShimSession

# For a worker's own commands, which are trusted with nothing.
_MAX_REQUEST_BYTES, _MAX_UPLOAD_BYTES = 2**20, 14 * 2**20
_MAX_CONNECTIONS = 32
_REQUEST_SECONDS = 10
# A shim that has left this much unread is disconnected. Its messages then wait in the database until it is back.
_MAX_UNREAD_BYTES = 8 * 2**20
_MCP_HEARTBEAT = b" "
_REFUSED = encode({"type": "refused"})


class WorkerSocket:
    def __init__(self) -> None:
        # None while the daemon is at fault. Shims are then hung up on, and keep their events for the next one.
        self.parts: DaemonParts | None = None
        self.guard: StateGuard | None = None
        self._connections: Counter[str] = Counter()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # If systemd can't say who this is, hang up: a shim tries again, but it takes a refusal as final.
        with contextlib.closing(writer), contextlib.suppress(ConnectionError, FleetError, TimeoutError, sqlite3.Error):
            parts, guard, connection = self.parts, self.guard, Connection(writer)
            if parts is None or guard is None:
                return
            peer = in_a_worker_unit(writer.get_extra_info("socket"), parts.core.paths)
            if peer is None or (worker := parts.services.requests.worker_of_unit(peer.unit)) is None:
                writer.write(_REFUSED)
            elif await parts.core.shims.is_shim(worker, peer.pid):
                await _serve_shim(parts, worker, peer=peer, reader=reader, connection=connection, guard=guard)
            elif self._connections[peer.unit] >= _MAX_CONNECTIONS:
                writer.write(
                    encode(FleetError(ErrorCode.BUSY, f"{_MAX_CONNECTIONS} calls are under way", "wait").to_json())
                )
            else:
                self._connections[peer.unit] += 1
                try:
                    await _serve_command(parts, worker, reader=reader, connection=connection, guard=guard)
                    await connection.close()  # An answer that is not read yet still counts against the limit.
                finally:
                    self._connections -= Counter([peer.unit])
                    memory.trim_soon()


async def _serve_command(
    parts: DaemonParts, worker: Worker, *, reader: asyncio.StreamReader, connection: Connection, guard: StateGuard
) -> None:
    async def answer_mcp(head: Json, message: object) -> None:
        heartbeat = _MCP_HEARTBEAT if head.get("heartbeat") else b""
        guard.check()
        if not connection.write(heartbeat):  # The relay has given up.
            return
        with connection.sending_heartbeats(heartbeat):
            reply = await worker_mcp.answer(parts, worker, head, message)
        guard.check()
        if reply:
            await connection.send_last(reply)

    async def answer() -> None:
        try:
            with requests.as_fleet_errors(parts.core.paths):
                if len(received) > limit:
                    hint = "put the text in a file in $AGENT_FLEET_ARTIFACTS, and name that"
                    raise FleetError(ErrorCode.TOO_LARGE, f"the request is over {limit:,} bytes", hint)
                head = requests.parse(lines[0])
                if is_mcp:
                    await answer_mcp(head, requests.parse(lines[1]))
                elif isinstance(head, dict) and "type" in head:
                    connection.write(_REFUSED)  # Only a shim's messages have one.
                else:
                    request = requests.Request.model_validate(head)
                    await requests.answer(parts.services, request, unit=worker.unit, connection=connection, guard=guard)
        except FleetError as error:
            await connection.send_last(
                worker_mcp.refusal(f"{error.message}: {error.hint}") if is_mcp else error.to_json()
            )
        if is_mcp:
            connection.write(b"\n")

    received, is_mcp, limit = bytearray(), False, _MAX_REQUEST_BYTES
    async with asyncio.timeout(_REQUEST_SECONDS):
        while received.count(b"\n") < 1 + is_mcp and len(received) <= limit:
            if not (chunk := await reader.read(2**18)):
                return
            received += chunk
            is_mcp = received.startswith(b'{"type":"mcp"')
            limit = _MAX_UPLOAD_BYTES if received.startswith(b'{"command":"file ') else _MAX_REQUEST_BYTES
    lines = bytes(received).split(b"\n", 2)
    await (answer() if len(received) > limit else requests.until_hang_up(answer(), reader))


async def _serve_shim(
    parts: DaemonParts,
    worker: Worker,
    *,
    peer: Peer,
    reader: asyncio.StreamReader,
    connection: Connection,
    guard: StateGuard,
) -> None:
    def send(message: Json) -> None:
        # The offers that are repeated at a reconnection are exempt, or the shim could never catch up.
        if has_caught_up and message["type"] == "offer" and connection.unsent_bytes > _MAX_UNREAD_BYTES:
            connection.abort()
        connection.send(message)

    session = ShimSession(parts.core, worker, parts.preparer.preparation_of)
    messages = _ShimMessages(reader)
    has_caught_up = False
    try:
        hello = await messages.read()
        guard.check()
        send(await session.on_hello(hello, cgroup=peer.cgroup, pid=peer.pid))
        with parts.core.shims.connected(worker, send):
            has_caught_up = True
            while True:
                # No variable holds the message, which may be large, while the next one may be hours away.
                acknowledgement = await session.on_event(await messages.read())
                guard.check()  # The shim forgets an event once it is acknowledged.
                send(acknowledgement)
                memory.trim_soon()
    except (RunIsOver, ConnectionError):
        return
    except sqlite3.Error:  # The shim keeps the event, and tries again.
        await asyncio.sleep(1)
    except Exception as error:
        session.on_error(error)


class _ShimMessages:
    """Reads a shim's messages. It cuts overlong strings, which a shim of release 0.1.0 sends whole."""

    def __init__(self, reader: asyncio.StreamReader) -> None:
        self._reader = reader
        self._complete: deque[bytes] = deque()
        self._lines = Lines(MAX_LINE_BYTES, self._complete.append)

    async def read(self) -> Json:
        await asyncio.sleep(0)  # A burst of events must not keep the loop from other work.
        while not self._complete:
            if not (chunk := await self._reader.read(2**18)):
                raise ConnectionResetError
            self._lines.feed(chunk)
        return dict(json.loads(self._complete.popleft()))
