"""Connects a person's terminal to a worker's sandbox, for `shell` and `open`."""

from __future__ import annotations

import contextlib
from typing import NoReturn

from fleet.errors import ErrorCode, FleetError
from fleet.launch.resuming import GRANT_FLAGS
from fleet.model.states import READY
from fleet.model.worker import Worker
from fleet.runner.remote.terminal_calls import TerminalCalls
from fleet.services.access import Access
from fleet.services.request import RequestContext
from fleet.workers import attach
from fleet.workers.core import Core
from fleet.workspaces import restore

_TERMINAL_VARIABLES = ("TERM", "COLORTERM", "NO_COLOR")


class TerminalService:
    """Has a worker's shim connect to a caller's socket.

    At home, the keys and the screen never pass through the daemon. For another host, the daemon hands the caller's
    connection to the link.
    """

    def __init__(self, core: Core, access: Access) -> None:
        self._core = core
        self._access = access

    async def connect(
        self, request: RequestContext, worker_id: str, *, socket: str, harness: bool, command: str | None
    ) -> NoReturn:
        """Start a shell, or with `harness` the harness's own interface, and hold the worker until the caller hangs up.

        Hanging up cancels this call. If the worker ends first, it raises an error.
        """
        request.require_command("terminal")
        worker = await self._find_with_workspace(request, worker_id)
        if host := worker.runs_on or worker.host:
            self._core.hosts.connection(host)  # Nobody should wait at a terminal for an unreachable host.
        if harness:
            attach.check_can_open(self._core, worker)
        runs_beside_harness = not harness and worker.state in READY and worker.at_terminal != request.id
        holding: contextlib.AbstractAsyncContextManager[Worker] = (
            contextlib.nullcontext(worker)
            if runs_beside_harness
            else attach.held(self._core, worker, request_id=request.id, env=request.env, needs_login=harness)
        )
        async with holding as worker:
            _warn_of_changed_sandbox(request, worker)
            try:
                await self._send_socket(request, worker, socket=socket, harness=harness, command=command)
                await self._core.records.workers.until_ended(worker)
            finally:
                self._core.records.workspaces.mark_changed(worker.launch.checkout)
                await self._core.runner.unlink_terminal_socket(worker.run_id, request.id)
        raise FleetError(ErrorCode.NOT_RUNNING, f"{worker.id} has ended")

    async def _find_with_workspace(self, request: RequestContext, worker_id: str) -> Worker:
        """Return a worker that the caller manages. If it has ended, first restore its released workspace."""
        worker = self._access.find_managed(request.principal, worker_id, "enter")
        if not worker.ended_at:
            return worker
        for warning in await restore.restore_for(self._core, worker, request.env):
            request.warn(warning)
        return self._access.find_managed(request.principal, worker_id, "enter")  # It may have been resumed meanwhile.

    async def _send_socket(
        self, request: RequestContext, worker: Worker, *, socket: str, harness: bool, command: str | None
    ) -> None:
        if worker.runs_on:
            socket_inside = await self._join_to_host(worker.runs_on, worker.run_id, socket, request.id)
        else:
            socket_inside = await self._core.runner.link_terminal_socket(worker.run_id, socket, request.id)
        if socket_inside is None:
            return  # The request is a repeat, and the shim has connected to the caller already.
        env = {name: request.env[name] for name in _TERMINAL_VARIABLES if name in request.env}
        await self._core.shims.send_to_shim(
            worker, {"type": "terminal", "socket": socket_inside, "harness": harness, "command": command, "env": env}
        )

    async def _join_to_host(self, host: str, run_id: str, socket: str, request_id: str) -> str | None:
        """Forward the caller's socket to a run on a host, and return the path there, or None if the socket is gone."""
        connection = self._core.hosts.connection(host)
        caller = self._core.runner.connect_to_terminal_socket(socket)
        return await connection.call(TerminalCalls.listen, run_id, request_id, caller) if caller else None


def _warn_of_changed_sandbox(request: RequestContext, worker: Worker) -> None:
    """Warn if the sandbox of a shell in an ended worker differs from the sandbox that the worker had."""
    before = worker.launch_before_visit
    if before and before.grants != worker.launch.grants:
        request.warn(f"{worker.id} has ended, so this visit lacks its {GRANT_FLAGS}")
    if before and not before.hardened:
        request.warn(f"{worker.id} had no sandbox, but this visit has one")
