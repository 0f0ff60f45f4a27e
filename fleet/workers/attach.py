"""Letting a person into a worker's sandbox. While they hold it, its run has no harness of ours, and its mail waits."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping

from fleet.errors import ErrorCode, FleetError
from fleet.model.principal import Principal
from fleet.model.reason import Reason
from fleet.model.states import ENDED, READY, Delivery, State
from fleet.model.worker import Worker
from fleet.routing.route import SpawnOptions
from fleet.workers import admission
from fleet.workers.core import Core


def check_can_open(core: Core, worker: Worker) -> None:
    launch, shell = worker.launch, f"`agent_fleet shell {worker.id}` still works"
    if not launch.capabilities.opens:
        raise FleetError(
            ErrorCode.UNSUPPORTED, f"{launch.title} cannot take up this conversation in an interface of its own", shell
        )
    if not worker.conversation.session_id:
        raise FleetError(ErrorCode.UNSUPPORTED, f"{worker.id} has no conversation yet", shell)
    if worker.ended_at is None and not worker.is_long_lived and not worker.at_terminal:
        raise FleetError(
            ErrorCode.BUSY, f"{worker.id} does one task, and then stops", f"open it when it has ended; {shell}"
        )
    if any(message.state is not Delivery.QUEUED for message in core.records.store.open_messages(worker.spawn_id)):
        raise FleetError(ErrorCode.BUSY, f"{worker.id} is in a turn", f"first: agent_fleet interrupt {worker.id}")


@contextlib.asynccontextmanager
async def held(
    core: Core, worker: Worker, request_id: str, env: Mapping[str, str], *, needs_login: bool
) -> AsyncIterator[Worker]:
    records = core.records
    if worker.state is State.STOPPING and not worker.may_come_back:
        worker = await records.workers.until_ended(worker)
    if worker.at_terminal not in (None, request_id) and worker.state not in ENDED:
        raise FleetError(ErrorCode.BUSY, f"{worker.id} is open in another terminal", "leave it there first")
    if worker.state in ENDED:
        worker = await _revive(core, worker, request_id, env)
    with records.workers.changing(worker):
        worker.at_terminal = request_id
    with core.callers.present(worker.spawn_id):
        try:
            yield await _until_harness_stopped(core, worker, needs_login)
        finally:
            if records.store.is_live(worker.spawn_id):
                with records.workers.changing(now := records.workers.current(worker)):
                    now.at_terminal = None
            if worker.tethered:
                records.workers.begin_stop(
                    worker, State.STOPPED, Reason(code=ErrorCode.STOPPED, message="its terminal was closed")
                )
                await records.workers.until_ended(worker)


async def _revive(core: Core, worker: Worker, request_id: str, env: Mapping[str, str]) -> Worker:
    """Spawn an ended worker for one visit, under its own manager. Its settings are put back when the visit ends."""
    launch = worker.launch
    options = SpawnOptions(harness=launch.harness, network=launch.network, cwd=launch.cwd)
    spawn = admission.SpawnRequest(
        request_id, worker.id, None, options, False, True, Principal(worker.manager), launch.cwd, env
    )
    return await admission.admit(core.records, core.paths, spawn._replace(at_terminal=True))


async def _until_harness_stopped(core: Core, worker: Worker, needs_login: bool) -> Worker:
    def arrived() -> Worker | None:
        now = core.records.workers.current(worker)
        if now.state in ENDED and now.reason:
            raise FleetError(now.reason.code, f"cannot enter {now.id}: {now.reason.message}", now.reason.hint)
        return now if now.has_no_harness and now.state in READY else None

    def arrived_with_token() -> Worker | None:
        now = arrived()
        return now if now and now.token else None

    while True:
        now = await core.records.changes.until([worker.id], arrived)
        if not needs_login or now.token or await core.runner.login_state(now) is None:
            return now
        # A login that is lost in its renewal changes no record, so nothing would wake us.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(1):
                return await core.records.changes.until([worker.id], arrived_with_token)
