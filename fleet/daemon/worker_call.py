"""Reads and answers one command or MCP message from inside a worker's sandbox. None of its content is trusted."""

from __future__ import annotations

import asyncio
import re
from typing import NamedTuple

from fleet.daemon import requests, worker_mcp
from fleet.daemon.connection import READ_BYTES, Connection
from fleet.daemon.state_guard import StateGuard
from fleet.daemon.wiring import DaemonParts
from fleet.errors import ErrorCode, FleetError
from fleet.model.worker import Worker
from fleet.wire import Json, encode

REFUSED = encode({"type": "refused"})

_MAX_REQUEST_BYTES = 2**20
_MAX_UPLOAD_BYTES = 14 * 2**20
_REQUEST_SECONDS = 10
_MCP_HEARTBEAT = b" "
# The kind of a call decides its size limit. It is told from the first bytes, since the limit applies before parsing.
_MCP_START = b'{"type":"mcp"'
_UPLOAD_START = re.compile(rb'\{"command":"(file |\w+","arguments":\{"attach":)')


class _Received(NamedTuple):
    """Holds a call as it was read. A command is one line, and an MCP message is a line that follows a header line."""

    lines: list[bytes]
    is_mcp: bool
    max_bytes: int
    is_too_large: bool


class WorkerCall:
    """Serves one connection from a process of a worker other than its shim."""

    def __init__(self, parts: DaemonParts, worker: Worker, *, connection: Connection, guard: StateGuard) -> None:
        self._parts = parts
        self._worker = worker
        self._connection = connection
        self._guard = guard

    async def serve(self, reader: asyncio.StreamReader) -> None:
        """Read the call, and answer it unless its caller hangs up first."""
        received = await _receive(reader)
        if received is None:
            return
        if received.is_too_large:  # The rest of it is still coming, which would be taken for a hang-up.
            await self._answer(received)
        else:
            await requests.until_hang_up(self._answer(received), reader)

    async def _answer(self, received: _Received) -> None:
        try:
            with requests.as_fleet_errors(self._parts.core.paths):
                await self._carry_out(received)
        except FleetError as error:
            reply = worker_mcp.refusal(f"{error.message}: {error.hint}") if received.is_mcp else error.to_json()
            await self._connection.send_last(reply)
        if received.is_mcp:
            self._connection.write(b"\n")

    async def _carry_out(self, received: _Received) -> None:
        if received.is_too_large:
            hint = "put the text in a file in $AGENT_FLEET_ARTIFACTS, and name that"
            raise FleetError(ErrorCode.TOO_LARGE, f"the request is over {received.max_bytes:,} bytes", hint)
        first = requests.parse(received.lines[0])
        if received.is_mcp:
            await self._answer_mcp(first, requests.parse(received.lines[1]))
        elif isinstance(first, dict) and "type" in first:
            self._connection.write(REFUSED)  # Only a shim's messages have a type.
        else:
            request = requests.Request.model_validate(first)
            await requests.answer(
                self._parts.services, request, unit=self._worker.unit, connection=self._connection, guard=self._guard
            )

    async def _answer_mcp(self, header: Json, message: object) -> None:
        heartbeat = _MCP_HEARTBEAT if header.get("heartbeat") else b""
        self._guard.check()
        if not self._connection.write(heartbeat):  # The relay has given up.
            return
        with self._connection.sending_heartbeats(heartbeat):
            reply = await worker_mcp.answer(self._parts, self._worker, header, message)
        self._guard.check()
        if reply:
            await self._connection.send_last(reply)


async def _receive(reader: asyncio.StreamReader) -> _Received | None:
    """Read until a call is complete or over its limit. Return None if its caller hangs up before that."""
    data = bytearray()
    async with asyncio.timeout(_REQUEST_SECONDS):
        while chunk := await reader.read(READ_BYTES):
            data += chunk
            is_mcp = data.startswith(_MCP_START)
            max_bytes = _MAX_UPLOAD_BYTES if _UPLOAD_START.match(data) else _MAX_REQUEST_BYTES
            is_too_large = len(data) > max_bytes
            if is_too_large or data.count(b"\n") >= (2 if is_mcp else 1):
                lines = bytes(data).split(b"\n", 2)
                return _Received(lines=lines, is_mcp=is_mcp, max_bytes=max_bytes, is_too_large=is_too_large)
    return None
