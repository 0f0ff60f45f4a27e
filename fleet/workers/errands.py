"""Jobs for a shim, which no model sees: a command in a sandbox, or a question about the harness."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Mapping
from typing import Literal, NamedTuple

from fleet.errors import FleetError
from fleet.routing.route import Wishes
from fleet.store.records import Message, Reason, Worker
from fleet.store.states import State
from fleet.wire import Finding
from fleet.workers import admission, disposal
from fleet.workers.authority import Caller
from fleet.workers.supervisor import Supervisor

_ANSWER_SECONDS = 120


class Tried(NamedTuple):
    exit_code: int | None
    output: str
    sandbox: str | None
    findings: list[Finding]


async def errand(fleet: Supervisor, worker: Worker, kind: Literal["check", "describe"], body: str) -> Message:
    ledger = fleet.ledger
    facts = {"worker": worker.id, "spawn_id": worker.spawn_id, "sender": worker.manager, "created_at": ledger.now()}
    message = Message.model_validate({"id": f"{worker.spawn_id}-{kind}", "kind": kind, **facts})
    ledger.post(ledger.current(worker), message, body)
    return await ledger.until_closed(worker, message.id)


async def try_out(fleet: Supervisor, wishes: Wishes, env: Mapping[str, str], command: str | None) -> Tried:
    """In a worker of its own, of which nothing is left afterwards. Without a command, it describes its harness."""
    ledger, spawn_id = fleet.ledger, os.urandom(6).hex()
    spawn = admission.Spawn(spawn_id, None, None, wishes, True, True, Caller("agent-fleet"), None, env)
    worker = admission.admit(ledger, fleet.home, spawn)
    with fleet.caller_present(spawn_id):
        try:
            async with asyncio.timeout(worker.launch.start_seconds + _ANSWER_SECONDS):
                answer = await errand(fleet, worker, "check" if command else "describe", command or "")
            worker, findings = ledger.current(worker), ledger.store.findings(spawn_id)
            if reason := answer.reason:
                raise FleetError(reason.code, reason.message, reason.hint, promises=findings)
            return Tried(answer.exit_code, ledger.store.reply(answer.id) or "", worker.sandbox, findings)
        except TimeoutError:
            raise FleetError("timeout", f"{worker.launch.title} did not answer in {_ANSWER_SECONDS} s") from None
        finally:
            ledger.begin_stop(worker, State.STOPPED, Reason(code="stopped", message="its trial ended"))
            await disposal.forget(fleet, await ledger.until_ended(worker))
