"""Holds a worker for a person at a terminal. Meanwhile its sandbox runs without a harness, and its mail waits."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping

from fleet.errors import ErrorCode, FleetError
from fleet.model.principal import Principal
from fleet.model.reason import Reason
from fleet.model.states import ENDED, READY, Delivery, State
from fleet.model.worker import Worker
from fleet.routing.options import SpawnOptions
from fleet.workers import admission
from fleet.workers.core import Core


def check_can_open(core: Core, worker: Worker) -> None:
    """Refuse `open` for a worker whose conversation cannot be handed to its harness's own interface just now."""
    shell_hint = f"`agent_fleet shell {worker.id}` still works"
    if not worker.launch.capabilities.opens:
        problem = f"{worker.launch.title} cannot continue this conversation in an interface of its own"
        raise FleetError(ErrorCode.UNSUPPORTED, problem, shell_hint)
    if not worker.conversation.session_id:
        raise FleetError(ErrorCode.UNSUPPORTED, f"{worker.id} has no conversation yet", shell_hint)
    if worker.ended_at is None and not worker.is_long_lived and not worker.at_terminal:
        problem = f"{worker.id} does one task, and then stops"
        raise FleetError(ErrorCode.BUSY, problem, f"open it when it has ended; {shell_hint}")
    if any(message.state is not Delivery.QUEUED for message in core.records.store.open_messages(worker.spawn_id)):
        raise FleetError(
            ErrorCode.BUSY,
            f"{worker.id} is in a turn",
            f"wait for the turn to end, or end it first: agent_fleet interrupt {worker.id}",
        )


@contextlib.asynccontextmanager
async def held(
    core: Core, worker: Worker, *, request_id: str, env: Mapping[str, str], needs_login: bool
) -> AsyncIterator[Worker]:
    """Hold a worker for the block, and yield it once its sandbox runs without a harness.

    An ended worker is spawned for the visit. With `needs_login`, this also waits for its subscription's token.
    """
    records = core.records
    if worker.state is State.STOPPING and not worker.may_come_back:
        worker = await records.workers.until_ended(worker)
    if worker.at_terminal not in (None, request_id) and worker.state not in ENDED:
        raise FleetError(ErrorCode.BUSY, f"{worker.id} is open in another terminal", "close it in that terminal first")
    if worker.state in ENDED:
        worker = await _spawn_for_visit(core, worker, request_id=request_id, env=env)
    with records.workers.changing(worker):
        worker.at_terminal = request_id
    with core.callers.present(worker.spawn_id):
        try:
            yield await _until_harness_stopped(core, worker, needs_login)
        finally:
            await _release(core, worker)


async def _release(core: Core, worker: Worker) -> None:
    """Give a worker back to its harness, or stop it if it was spawned only for this visit."""
    workers = core.records.workers
    if core.records.store.is_live(worker.spawn_id):
        current = workers.current(worker)
        with workers.changing(current):
            current.at_terminal = None
    if worker.tethered:
        workers.begin_stop(worker, State.STOPPED, Reason(code=ErrorCode.STOPPED, message="its terminal was closed"))
        await workers.until_ended(worker)


async def _spawn_for_visit(core: Core, worker: Worker, *, request_id: str, env: Mapping[str, str]) -> Worker:
    """Spawn an ended worker for one visit, under its own manager. Its settings are put back when the visit ends."""
    launch = worker.launch
    # A visit always has a sandbox. For a worker that had none, the network is left to the rules of a resume.
    network = launch.network if launch.hardened else None
    spawn = admission.SpawnRequest(
        spawn_id=request_id,
        worker_id=worker.id,
        task=None,
        options=SpawnOptions(harness=launch.harness, network=network, cwd=launch.cwd),
        fresh=False,
        tethered=True,
        caller=Principal(worker.manager),
        caller_cwd=launch.cwd,
        env=env,
        at_terminal=True,
    )
    return await admission.admit(core, spawn)


async def _until_harness_stopped(core: Core, worker: Worker, needs_login: bool) -> Worker:
    """Wait until a worker's sandbox is ready without its harness, and has its access token if that is needed."""

    def find_ready() -> Worker | None:
        current = core.records.workers.current(worker)
        if current.state in ENDED and current.reason:
            raise FleetError(
                current.reason.code, f"cannot enter {current.id}: {current.reason.message}", current.reason.hint
            )
        return current if current.has_no_harness and current.state in READY else None

    def find_with_token() -> Worker | None:
        current = find_ready()
        return current if current and current.token else None

    while True:
        current = await core.records.changes.until([worker.id], find_ready)
        if not needs_login or current.token or await core.runner_of(current).login_state(current) is None:
            return current
        # A login that is lost in its renewal changes no record, so nothing would wake us.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(1):
                return await core.records.changes.until([worker.id], find_with_token)
