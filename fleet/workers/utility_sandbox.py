"""Runs our own commands in a worker's kind of sandbox, and asks a harness about itself. No model sees any of it."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from fleet.accepted_work import retry_if_accepted
from fleet.errors import ErrorCode, FleetError
from fleet.model.message import Message
from fleet.model.principal import Principal
from fleet.model.reason import Reason
from fleet.model.states import State
from fleet.model.worker import Worker
from fleet.routing.options import SpawnOptions
from fleet.workers import admission, deletion
from fleet.workers.core import Core

_ANSWER_SECONDS = 120

Kind = Literal["check", "describe"]


class CommandOutput(NamedTuple):
    """Holds how a command in a sandbox ended, and what it printed."""

    exit_code: int
    output: str


async def run_in_shim(core: Core, worker: Worker, kind: Kind, body: str, number: int = 0) -> Message:
    """Have a worker's shim run a command or describe its harness, and return the closed message.

    Repeating a call with the same `kind` and `number` returns the first result, and runs nothing again.
    """
    records = core.records
    message = Message(
        id=f"{worker.spawn_id}-{kind}-{number}",
        kind=kind,
        worker=worker.id,
        spawn_id=worker.spawn_id,
        sender=worker.manager,
        created_at=time.time(),
    )
    records.messages.enqueue(records.workers.current(worker), message, body)
    return await records.messages.until_closed(worker, message.id)


class UtilitySandbox:
    """Runs commands in a worker of our own, which is not listed and does not count against `maxWorkers`."""

    def __init__(self, core: Core, worker: Worker) -> None:
        self._core = core
        self.worker = worker
        self._request_count = 0

    async def hook_command(self) -> list[str]:
        """Return the command that runs the role's hooks in this sandbox. The phase is to be added to it."""
        return await self._core.runner.hook_command(self.worker.run_id)

    async def run(self, command: str | None, seconds: float = _ANSWER_SECONDS) -> CommandOutput:
        """Run a shell command, and return its status and output. With None, have the harness describe itself."""
        records, worker = self._core.records, self.worker
        kind: Kind = "check" if command else "describe"
        self._request_count += 1
        start_seconds = 0 if worker.became_ready else worker.launch.start_seconds
        try:
            async with asyncio.timeout(seconds + start_seconds):
                answer = await run_in_shim(self._core, worker, kind, command or "", self._request_count)
        except TimeoutError:
            what = f"`{command[-200:]}` did not end" if command else f"{worker.launch.title} did not answer"
            raise FleetError(ErrorCode.TIMEOUT, f"{what} in {seconds:g} s") from None
        self.worker = records.workers.current(worker)
        if reason := answer.reason:
            raise FleetError(reason.code, reason.message, reason.hint, promises=records.store.findings(worker.spawn_id))
        return CommandOutput(answer.exit_code or 0, records.store.reply(answer.id) or "")

    async def end(self) -> Path:
        """Stop the sandbox, and return its artifact folder, which no process can change from now on."""
        records = self._core.records
        records.workers.begin_stop(
            self.worker, State.STOPPED, Reason(code=ErrorCode.STOPPED, message="its work was done")
        )
        self.worker = await records.workers.until_ended(self.worker)
        return self._core.paths.artifact_folder(self.worker.id, self.worker.conversation.id)


@contextlib.asynccontextmanager
async def utility_sandbox(core: Core, options: SpawnOptions, env: Mapping[str, str]) -> AsyncIterator[UtilitySandbox]:
    """Start a utility sandbox, and leave nothing of it afterwards. If it is killed, a job runs its step again."""
    spawn_id = os.urandom(6).hex()
    spawn = admission.SpawnRequest(
        spawn_id=spawn_id,
        worker_id=None,
        task=None,
        options=options,
        fresh=True,
        tethered=True,
        caller=Principal("agent-fleet"),
        caller_cwd=None,
        env=env,
    )
    sandbox = UtilitySandbox(core, await admission.admit(core, spawn))
    with core.callers.present(spawn_id):
        try:
            yield sandbox
        except FleetError:
            # A sandbox that was killed says nothing about the work that it was looking at. Nor does one that could
            # not be built, as when an upgrade or an editor removes a path between the plan and the unit's start.
            reason = core.records.workers.current(sandbox.worker).reason
            if reason and reason.code in (ErrorCode.CRASH, ErrorCode.LOST, ErrorCode.SANDBOX):
                retry_if_accepted(f"its sandbox ended: {reason.message}")
            raise
        finally:
            await sandbox.end()
            await deletion.forget(core, sandbox.worker)
