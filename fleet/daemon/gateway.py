"""The workers' socket. A caller is known by its cgroup, never by what it says."""

from __future__ import annotations

import asyncio
import contextlib
import json
import socket
import sqlite3
import struct
import traceback

from fleet.errors import FleetError
from fleet.store.records import Reason, Worker
from fleet.store.states import ENDED, State
from fleet.systemd import cgroups
from fleet.wire import Json, encode
from fleet.workers import events, verdicts
from fleet.workers.supervisor import Supervisor


class Gateway:
    def __init__(self) -> None:
        # None while the daemon is at fault. Shims are then hung up on, and keep their events for the next one.
        self.fleet: Supervisor | None = None

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # If systemd can't say who this is, hang up: a shim tries again, but it takes a refusal as final.
        with contextlib.closing(writer), contextlib.suppress(ConnectionError, FleetError):
            if self.fleet is None:
                return
            if shim := await _identify_shim(self.fleet, writer.get_extra_info("socket")):
                await _serve_shim(self.fleet, *shim, reader, writer)
            else:
                writer.write(encode({"type": "refused"}))


async def _identify_shim(fleet: Supervisor, peer: socket.socket) -> tuple[Worker, str] | None:
    """The worker and its cgroup, if the peer is the main process of a live run."""
    pid, _, _ = struct.unpack("3i", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    try:
        cgroup = cgroups.of_process(pid)
    except OSError:
        return None
    unit = cgroup.rpartition("/")[2]
    worker = fleet.ledger.store.worker(fleet.home.worker_of_unit(unit))
    if worker is None or worker.unit != unit or worker.state in ENDED:
        return None
    # The main process was there before any other in its unit, so a reused PID can't be mistaken for it.
    return (worker, cgroup) if await fleet.systemd.main_pid(unit) == pid else None


async def _serve_shim(
    fleet: Supervisor, worker: Worker, cgroup: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    def send(message: Json) -> None:
        if not writer.is_closing():
            writer.write(encode(message))

    ledger = fleet.ledger
    try:
        hello = await _read(reader)
        prepared = await fleet.prepared(worker) if hello["needsPlan"] else None
        if (worker := ledger.current(worker)).state in ENDED:
            return
        with ledger.changing(worker):
            worker.cgroup, worker.unit_requested = cgroup, True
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
                if (worker := ledger.current(worker)).state in ENDED:
                    return
                events.apply(ledger, worker, message["seq"], message["event"])
                if message["event"]["type"] == "proved":
                    verdicts.remember_run(fleet.home, worker, message["event"]["findings"])
                send({"type": "ack", "seq": message["seq"]})
    except ConnectionError:
        raise
    except sqlite3.Error:  # The shim keeps the event, and tries again.
        traceback.print_exc()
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
