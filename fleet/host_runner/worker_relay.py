"""Relays the connections of a host's shims and workers to the home, which it tells who each caller is."""

from __future__ import annotations

import asyncio
import contextlib
import json
import socket
from collections import Counter
from collections.abc import Callable, Iterable

from fleet.errors import FleetError
from fleet.runner.remote.context import HostContext
from fleet.runner.remote.session_calls import Caller, HomeCalls
from fleet.systemd.peers import in_a_worker_unit
from fleet.wire import encode

# This is above the home's own limit, which answers with an error. One worker must not use up the link's streams.
_MAX_CONNECTIONS_PER_UNIT = 40
_READ_BYTES = 2**16


class WorkerRelay:
    """Serves the workers' socket on a host. It changes nothing but a shim's welcome, to which it adds the plan."""

    def __init__(self, context: HostContext) -> None:
        self._context = context
        self._connections_by_unit: Counter[str] = Counter()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Relay one connection to its end. Whatever goes wrong, hang up: a shim then tries again."""
        context = self._context
        with contextlib.closing(writer), contextlib.suppress(OSError, FleetError):
            peer = in_a_worker_unit(writer.get_extra_info("socket"), context.paths)
            if peer is None:
                writer.write(encode({"type": "refused"}))
                return
            is_shim = peer.pid == await context.runner.main_pid(peer.unit)
            if self._connections_by_unit[peer.unit] >= _MAX_CONNECTIONS_PER_UNIT and not is_shim:
                return
            self._connections_by_unit[peer.unit] += 1
            try:
                await self._relay(Caller(peer.unit, peer.cgroup, peer.pid, is_shim), reader, writer)
            finally:
                self._connections_by_unit -= Counter([peer.unit])

    async def _relay(self, caller: Caller, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        ours, for_link = socket.socketpair()
        from_home, to_home = await asyncio.open_unix_connection(sock=ours)
        call = asyncio.create_task(self._call_home(caller, for_link))
        sending = asyncio.create_task(_copy(reader, to_home, self._context.before_relay if caller.is_shim else ()))
        try:
            if caller.is_shim:
                writer.write(self._with_plan(await from_home.readline(), caller))
            await _copy(from_home, writer)
        finally:
            sending.cancel()
            to_home.close()
            await call

    async def _call_home(self, caller: Caller, stream: socket.socket) -> None:
        with contextlib.suppress(FleetError):  # The stream ends too, which the caller sees.
            await self._context.call_home(HomeCalls.serve_worker, caller, stream)

    def _with_plan(self, line: bytes, caller: Caller) -> bytes:
        """Return the home's first line to a shim, with the real plan if the home has said that the run may start."""
        message = json.loads(line) if line.endswith(b"\n") else {}
        if message.get("plan") is None:
            return line
        spec = self._context.specs.get(self._context.paths.run_of_unit(caller.unit))
        return encode({**message, "plan": spec.plan if spec else None})


async def _copy(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, before_each: Iterable[Callable[[], None]] = ()
) -> None:
    """Copy until the reader ends or either side fails, and then tell the writer's peer that no more will come."""
    with contextlib.suppress(OSError):
        while chunk := await reader.read(_READ_BYTES):
            for step in before_each:
                step()
            writer.write(chunk)
            await writer.drain()
    with contextlib.suppress(OSError):
        writer.write_eof()
