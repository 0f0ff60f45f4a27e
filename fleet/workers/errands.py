"""Jobs for a shim, which no model sees: a command in a sandbox, or a question about the harness."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from fleet.accepted import retry_if_accepted
from fleet.errors import FleetError
from fleet.routing.route import Wishes
from fleet.store.records import Message, Reason, Worker
from fleet.store.states import State
from fleet.workers import admission, casting, code, disposal
from fleet.workers.authority import Caller
from fleet.workers.supervisor import Supervisor

_ANSWER_SECONDS = 120

Kind = Literal["check", "describe"]


class Tried(NamedTuple):
    exit_code: int
    output: str


async def errand(fleet: Supervisor, worker: Worker, kind: Kind, body: str, number: int = 0) -> Message:
    ledger = fleet.ledger
    facts = {"worker": worker.id, "spawn_id": worker.spawn_id, "sender": worker.manager, "created_at": ledger.now()}
    message = Message.model_validate({"id": f"{worker.spawn_id}-{kind}-{number}", "kind": kind, **facts})
    ledger.post(ledger.current(worker), message, body)
    return await ledger.until_closed(worker, message.id)


class Trial:
    """A worker of our own, for errands."""

    def __init__(self, fleet: Supervisor, worker: Worker) -> None:
        self._fleet, self.worker, self._errands = fleet, worker, 0
        plumbing = fleet.home.run_plumbing(fleet.runtime, worker.run_id)
        self.hook_runner = casting.hook_runner(code.staged(fleet.home, fleet.runtime), plumbing)

    async def run(self, command: str | None, seconds: float = _ANSWER_SECONDS) -> Tried:
        """Without a command, it describes its harness."""
        ledger, worker = self._fleet.ledger, self.worker
        kind: Kind = "check" if command else "describe"
        self._errands += 1
        try:
            async with asyncio.timeout(seconds + (0 if worker.became_ready else worker.launch.start_seconds)):
                answer = await errand(self._fleet, worker, kind, command or "", self._errands)
        except TimeoutError:
            what = f"`{command[-200:]}` did not end" if command else f"{worker.launch.title} did not answer"
            raise FleetError("timeout", f"{what} in {seconds:g} s") from None
        self.worker = ledger.current(worker)
        if reason := answer.reason:
            raise FleetError(reason.code, reason.message, reason.hint, promises=ledger.store.findings(worker.spawn_id))
        return Tried(answer.exit_code or 0, ledger.store.reply(answer.id) or "")

    async def end(self) -> Path:
        """Returns its artifact folder, which no process can change from now on."""
        ledger = self._fleet.ledger
        ledger.begin_stop(self.worker, State.STOPPED, Reason(code="stopped", message="its trial ended"))
        self.worker = await ledger.until_ended(self.worker)
        return self._fleet.home.artifact_folder(self.worker.id, self.worker.conversation.id)


@contextlib.asynccontextmanager
async def trial(fleet: Supervisor, wishes: Wishes, env: Mapping[str, str]) -> AsyncIterator[Trial]:
    """Start a sandbox for errands, and leave nothing of it afterwards. If it is killed, a job runs its step again."""
    spawn_id = os.urandom(6).hex()
    spawn = admission.Spawn(spawn_id, None, None, wishes, True, True, Caller("agent-fleet"), None, env)
    made = Trial(fleet, admission.admit(fleet.ledger, fleet.home, spawn))
    with fleet.caller_present(spawn_id):
        try:
            yield made
        except FleetError:
            # A sandbox that was killed says nothing about the work that it was looking at.
            reason = fleet.ledger.current(made.worker).reason
            if reason and reason.code in ("crash", "lost"):
                retry_if_accepted(f"its sandbox ended: {reason.message}")
            raise
        finally:
            await made.end()
            await disposal.forget(fleet, made.worker)
