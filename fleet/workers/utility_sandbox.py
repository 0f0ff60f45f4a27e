"""Runs agent-fleet's own commands in a sandbox like a worker's, and asks a harness about itself, without a model."""

from __future__ import annotations

import asyncio
import contextlib
import os
import shutil
import time
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

from fleet.accepted_work import retry_if_accepted
from fleet.background import in_the_background
from fleet.entry_points import Script
from fleet.errors import ErrorCode, FleetError
from fleet.model.message import Message
from fleet.model.principal import Principal
from fleet.model.reason import Reason
from fleet.model.states import State
from fleet.model.worker import Worker
from fleet.routing.options import SpawnOptions
from fleet.runner.remote.connection import HostConnection
from fleet.workers import admission, deletion, host_deletions, utility_files
from fleet.workers.core import Core
from fleet.workers.host_waiting import jobs_wait_for_hosts, while_reachable
from fleet.workers.utility_files import UtilityFileCalls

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
    """Runs commands in an internal worker, which is not listed and does not count against `maxWorkers`.

    In a remote workspace, the sandbox runs on that workspace's host. Each method then raises HOST_UNREACHABLE as soon
    as the link to the host ends. Every path that the methods take or return is a path at home.
    """

    def __init__(self, core: Core, worker: Worker) -> None:
        self._core = core
        self.worker = worker
        self._host = worker.runs_on
        self._request_count = 0

    @property
    def artifact_folder(self) -> Path:
        """Return the folder in which the sandbox's commands find their input files, and leave their output files."""
        return self._core.paths.artifact_folder(self.worker.id, self.worker.conversation.id)

    def path_inside(self, path: str) -> str:
        """Return the path under which the sandbox's commands find a path of the fleet's, such as a workspace."""
        return self._connection().to_host(path) if self._host else path

    async def script_command(self, script: Script) -> list[str]:
        """Return the command that runs one of our scripts in this sandbox."""
        return await self._core.runner_of(self.worker).script_command(script)

    async def hook_command(self) -> list[str]:
        """Return the command that runs the role's hooks in this sandbox. The phase is to be added to it."""
        return await self._core.runner_of(self.worker).hook_command(self.worker.run_id)

    async def run(self, command: str | None, seconds: float = _ANSWER_SECONDS) -> CommandOutput:
        """Run a shell command, and return its status and output. With None, have the harness describe itself."""
        records, worker = self._core.records, self.worker
        kind: Kind = "check" if command else "describe"
        self._request_count += 1
        start_seconds = 0 if worker.became_ready else worker.launch.start_seconds
        try:
            async with asyncio.timeout(seconds + start_seconds):
                answer = await while_reachable(
                    self._core, self._host, run_in_shim(self._core, worker, kind, command or "", self._request_count)
                )
        except TimeoutError:
            what = f"`{command[-200:]}` did not end" if command else f"{worker.launch.title} did not answer"
            raise FleetError(ErrorCode.TIMEOUT, f"{what} in {seconds:g} s") from None
        self.worker = records.workers.current(worker)
        if reason := answer.reason:
            raise FleetError(reason.code, reason.message, reason.hint, promises=records.store.findings(worker.spawn_id))
        return CommandOutput(answer.exit_code or 0, records.store.reply(answer.id) or "")

    async def add_input(self, name: str, file: BinaryIO) -> None:
        """Copy a file into the artifact folder of a sandbox that has started, and has run nothing of a worker's."""
        path = self.artifact_folder / name
        if self._host:
            await utility_files.send(self._connection(), file, path)
            return
        with open(path, "xb") as copy:
            file.seek(0)
            await asyncio.to_thread(shutil.copyfileobj, file, copy)

    async def move(self, source: Path, target: Path) -> None:
        """Rename a file or a folder of the fleet's on the sandbox's machine, and do nothing if that fails."""
        if self._host:
            host = self._connection()
            await host.call(UtilityFileCalls.move, host.to_host(str(source)), host.to_host(str(target)))
            return
        with contextlib.suppress(OSError):
            source.rename(target)

    async def end(self) -> None:
        """Stop the sandbox, and wait until none of its processes is left."""
        workers = self._core.records.workers
        workers.begin_stop(self.worker, State.STOPPED, Reason(code=ErrorCode.STOPPED, message="its work was done"))
        self.worker = await while_reachable(self._core, self._host, workers.until_ended(self.worker))

    async def outputs(self, most_bytes_by_name: Mapping[str, int]) -> Path:
        """Stop the sandbox, and return the folder at home with its output files, which no process can change now.

        From another host, only the named files are brought home, and each is cut off at its limit.
        """
        await self.end()
        if self._host:
            host, folder = self._connection(), self.artifact_folder
            for name, most_bytes in most_bytes_by_name.items():
                await utility_files.fetch(host, folder / name, most_bytes=most_bytes)
        return self.artifact_folder

    async def remove(self) -> None:
        """Stop the sandbox and delete all of it. If its host is unreachable, that is finished when the host is back."""
        try:
            await self.end()
            await self._forget()
        except FleetError as error:
            if error.code != ErrorCode.HOST_UNREACHABLE:
                raise
            in_the_background(self._remove_later())

    async def _remove_later(self) -> None:
        self.worker = await self._core.records.workers.until_ended(self.worker)
        with contextlib.suppress(FleetError):  # The next cleanup tries again.
            await self._forget()

    async def _forget(self) -> None:
        await deletion.forget(self._core, self.worker)
        await host_deletions.delete_soon(self._core, self.worker)

    def _connection(self) -> HostConnection:
        assert self._host
        return self._core.hosts.connection(self._host)


@contextlib.asynccontextmanager
async def utility_sandbox(core: Core, options: SpawnOptions, env: Mapping[str, str]) -> AsyncIterator[UtilitySandbox]:
    """Start a utility sandbox, and leave nothing of it afterwards.

    A job runs its step again if the sandbox is killed, and waits to do so if the sandbox's host is unreachable.
    """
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
    with core.callers.present(spawn_id), jobs_wait_for_hosts():
        try:
            if sandbox.worker.launch.placement and sandbox.worker.runs_on is None:
                raise FleetError(ErrorCode.HOST_UNREACHABLE, "the workspace has just lost its host", "try again")
            yield sandbox
        except FleetError:
            # A sandbox that was killed says nothing about the work that it was looking at. Nor does one that could
            # not be built, as when an upgrade or an editor removes a path between the plan and the unit's start.
            reason = core.records.workers.current(sandbox.worker).reason
            if reason and reason.code in (ErrorCode.CRASH, ErrorCode.LOST, ErrorCode.SANDBOX):
                retry_if_accepted(f"its sandbox ended: {reason.message}")
            raise
        finally:
            await sandbox.remove()
