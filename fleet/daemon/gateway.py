"""The workers' socket: for each shim, and for the commands and tools of the agent beside it."""

from __future__ import annotations

import asyncio
import contextlib
import json
import sqlite3
import traceback
from collections import Counter

from fleet.daemon import requests, toolbox
from fleet.daemon.peers import Peer, in_a_worker_unit
from fleet.errors import FleetError
from fleet.store.records import Reason, Worker
from fleet.store.states import AWAKE, State
from fleet.wire import Json, encode
from fleet.workers import events, keepsakes, verdicts
from fleet.workers.supervisor import Supervisor

# For a worker's own commands, which are trusted with nothing.
_MAX_REQUEST_BYTES, _MAX_UPLOAD_BYTES = 2**20, 14 * 2**20
_MAX_CONNECTIONS = 32
_REQUEST_SECONDS = 10
_REFUSED = encode({"type": "refused"})


class Gateway:
    def __init__(self) -> None:
        # None while the daemon is at fault. Shims are then hung up on, and keep their events for the next one.
        self.fleet: Supervisor | None = None
        self._connections: Counter[str] = Counter()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # If systemd can't say who this is, hang up: a shim tries again, but it takes a refusal as final.
        with contextlib.closing(writer), contextlib.suppress(ConnectionError, FleetError, TimeoutError, sqlite3.Error):
            if (fleet := self.fleet) is None:
                return
            peer = in_a_worker_unit(writer.get_extra_info("socket"), fleet.home)
            if peer is None or (worker := requests.worker_of(fleet, peer.unit)) is None:
                writer.write(_REFUSED)
            # The main process was there before any other in its unit, so a reused PID can't be mistaken for it.
            elif await fleet.main_pid(worker) == peer.pid:
                await _serve_shim(fleet, worker, peer, reader, writer)
            elif self._connections[peer.unit] >= _MAX_CONNECTIONS:
                writer.write(encode(FleetError("busy", f"{_MAX_CONNECTIONS} calls are under way", "wait").to_json()))
            else:
                self._connections[peer.unit] += 1
                try:
                    await _serve_command(fleet, worker, reader, writer)
                finally:
                    self._connections -= Counter([peer.unit])


async def _serve_command(
    fleet: Supervisor, worker: Worker, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    def send(message: Json) -> None:
        if not writer.is_closing():
            writer.write(encode(message))

    async def answer() -> None:
        try:
            with requests.as_fleet_errors(fleet.home):
                if len(received) > limit:
                    hint = "put the text in a file in $AGENT_FLEET_ARTIFACTS, and name that"
                    raise FleetError("too_large", f"the request is over {limit:,} bytes", hint)
                head = requests.parse(lines[0])
                if is_mcp:
                    if reply := await toolbox.answer(fleet, worker, head, requests.parse(lines[1])):
                        send(reply)
                elif isinstance(head, dict) and "type" in head:
                    writer.write(_REFUSED)  # Only a shim's messages have one.
                else:
                    request = requests.Request.model_validate(head)
                    send({"accepted": True})
                    send({"result": await requests.run(fleet, request, worker.unit, send)})
        except FleetError as error:
            send(toolbox.refusal(f"{error.message}: {error.hint}") if is_mcp else error.to_json())
        writer.write(b"\n" * is_mcp)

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
    fleet: Supervisor, worker: Worker, peer: Peer, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    def send(message: Json) -> None:
        if not writer.is_closing():
            writer.write(encode(message))

    def is_over(now: Worker) -> bool:
        return now.state not in AWAKE or now.run_id != run_id

    ledger, run_id = fleet.ledger, worker.run_id
    try:
        hello = await _read(reader)
        if is_over(ledger.current(worker)):  # Preparing would make its folders again.
            return
        prepared = await fleet.prepared(worker) if hello["needsPlan"] else None
        if is_over(worker := ledger.current(worker)):
            return
        with ledger.changing(worker):
            worker.cgroup, worker.shim_pid, worker.unit_requested = peer.cgroup, peer.pid, True
            if prepared:
                worker.subscription, worker.other_billing = prepared.subscription, prepared.other_billing
                worker.sandbox = prepared.sandbox
                for warning in prepared.warnings:
                    ledger.warn(worker, warning)
        plan = prepared.plan if prepared and worker.state is State.STARTING else None
        send({"type": "welcome", "acked": worker.acked, "plan": plan})
        with fleet.shim_connected(worker, send):
            while True:
                message = await _read(reader)
                if is_over(worker := ledger.current(worker)):
                    return
                events.apply(ledger, worker, message["seq"], message["event"])
                if message["event"]["type"] == "proved":
                    verdicts.remember_run(fleet.home, worker, message["event"]["findings"])
                elif message["event"]["type"] == "ready":
                    keepsakes.save_record(fleet.home, worker)
                send({"type": "ack", "seq": message["seq"]})
    except ConnectionError:
        raise
    except sqlite3.Error:  # The shim keeps the event, and tries again.
        await asyncio.sleep(1)
    except FleetError as error:
        ledger.begin_stop(worker, State.FAILED, Reason.of(error))
    except Exception as error:  # It would send the same event again, for ever.
        traceback.print_exc()
        ledger.begin_stop(worker, State.FAILED, Reason(code="internal", message=f"cannot store an event: {error!r}"))


async def _read(reader: asyncio.StreamReader) -> Json:
    line = await reader.readline()
    if not line.endswith(b"\n"):
        raise ConnectionResetError
    return dict(json.loads(line))
