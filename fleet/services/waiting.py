"""Waits until workers have finished their turns."""

from __future__ import annotations

import asyncio
import contextlib
import time

from fleet.errors import ErrorCode, FleetError
from fleet.model.states import ENDED, State
from fleet.model.worker import Worker
from fleet.results.messaging import WaitResult
from fleet.services import views
from fleet.services.access import Access
from fleet.services.reading import Reading
from fleet.services.request import RequestContext, check_timeout
from fleet.services.unreachable import UnreachableHosts
from fleet.workers.changes import WORKSPACES
from fleet.workers.core import Core

_SNAPSHOT_SECONDS = 10


class WaitingService:
    """Gives a manager its workers' latest replies, once the workers are done or ask something."""

    def __init__(self, core: Core, access: Access) -> None:
        self._records = core.records
        self._store = core.records.store
        self._access = access
        self._messaging = core.messaging
        self._unreachable = UnreachableHosts(core)

    async def wait(
        self, request: RequestContext, ids: list[str] | None, *, any_one: bool = False, timeout: float | None = None
    ) -> Reading[WaitResult]:
        """Wait for the named workers, or for all of the caller's that are busy or have news.

        This returns early if a worker asks something. It changes nothing, so the replies stay unread.
        """
        request.require_command("wait")
        check_timeout(timeout)
        found = [self._access.find_visible(request.principal, each) for each in ids] if ids else self._awaited(request)
        workers = {worker.id: worker for worker in found}

        def current() -> list[Worker]:
            return [self._records.workers.current(worker) for worker in workers.values()]

        def find_done() -> list[Worker] | None:
            now = current()
            asking = {each.id for each in now if self._messaging.unseen_question(request.principal, request.id, each)}
            done = [each for each in now if self._is_done(each) or each.id in asking]
            is_enough = len(done) == len(workers) or (any_one and done) or asking
            return done if is_enough else None

        async def until_done() -> list[Worker]:
            waiting = self._records.changes.until(workers, find_done)
            with self._unreachable.warning_meanwhile(request, current()):
                return await request.within(timeout, waiting, lambda: self._timeout_error(current(), timeout))

        done = await until_done()
        if self._uncounted(done):
            await self._until_work_is_counted(request, done, timeout)
            done = await until_done()  # Somebody else may have started another turn meanwhile.
        for worker_id in self._uncounted(done):
            request.warn(f"the changes of {worker_id} are not counted yet; to see them: agent_fleet diff {worker_id}")
        for worker in done:
            self._unreachable.warn(request, worker)
            for warning in worker.warnings:
                request.warn(warning if warning.startswith(f"{worker.id} ") else f"{worker.id}: {warning}")
        result = WaitResult(workers=[views.worker_with_reply(self._store, worker) for worker in done])
        shown = [item_id for worker in done for item_id in self._shown_items(worker)]
        try:
            for worker in done:
                self._check_succeeded(worker, result)
        except FleetError as failure:
            return Reading(result, shown, failure)
        return Reading(result, shown)

    def _uncounted(self, workers: list[Worker]) -> list[str]:
        """Return the ids of the workers whose workspaces have had no snapshot since their last turn."""
        found = ((worker.id, self._store.workspace_of(worker)) for worker in workers if worker.launch.writes)
        return [worker_id for worker_id, workspace in found if workspace and workspace.has_stale_snapshot]

    async def _until_work_is_counted(self, request: RequestContext, done: list[Worker], timeout: float | None) -> None:
        """Wait briefly for the snapshots of the workers' last turns. The result would otherwise show no changes."""
        seconds_left = _SNAPSHOT_SECONDS if timeout is None else request.sent_at + timeout - time.time()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(_SNAPSHOT_SECONDS, seconds_left)):
                await self._records.changes.until([WORKSPACES], lambda: None if self._uncounted(done) else True)

    def _awaited(self, request: RequestContext) -> list[Worker]:
        """Return the caller's workers that are busy, and the workers that it has unread news of."""
        mail, mailbox = self._store.mail, request.principal.mailbox
        awaited = [
            worker
            for worker in self._store.live_workers()
            if worker.manager_mailbox == mailbox and not self._records.workers.is_at_rest(worker)
        ]
        senders = {item.id: item.sender for item in (*mail.unread(mailbox), *mail.taken_by(request.id))}
        for sender in set(senders.values()):
            worker = self._store.worker(sender)
            # Only the news that a wait shows counts, or a loop of waits would spin on the rest.
            if worker and senders.keys() & self._shown_items(worker):
                awaited.append(worker)
        return awaited

    def _shown_items(self, worker: Worker) -> list[str]:
        """Return the ids of the inbox items that say no more of a worker than the result of a wait does."""
        item_ids = [f"{worker.spawn_id}-ended"]
        if last_message := self._store.last_message(worker.spawn_id):
            item_ids.append(last_message.id)
        if worker.question:
            item_ids.append(worker.question.id)
        return item_ids

    def _is_done(self, worker: Worker) -> bool:
        return worker.state in ENDED or self._records.workers.is_at_rest(worker)

    def _check_succeeded(self, worker: Worker, result: WaitResult) -> None:
        if last_message := self._store.last_message(worker.spawn_id):
            views.check_answered(last_message, result)
        if worker.state in (State.FAILED, State.LOST) and worker.reason:
            raise views.failure(f"{worker.id} has ended", worker.reason, result)

    def _timeout_error(self, workers: list[Worker], timeout: float | None) -> FleetError:
        result = WaitResult(workers=[views.worker_with_reply(self._store, worker) for worker in workers])
        for worker in workers:
            problem = f"{worker.id} has not finished after {timeout:g} s"
            if not self._is_done(worker) and (error := self._unreachable.error(worker, problem, **result.to_json())):
                return error
        held = [f"{each.id} until {each.limit_resets_at}" for each in result.workers if each.limit_resets_at]
        if held:
            problem = f"these workers are held by a usage limit: {', '.join(held)}"
            return FleetError(
                ErrorCode.RATE_LIMIT, problem, "run the same command again to go on waiting", **result.to_json()
            )
        busy = ", ".join(worker.id for worker in workers if not self._is_done(worker))
        problem = f"these workers are still busy after {timeout:g} s: {busy}"
        return FleetError(ErrorCode.TIMEOUT, problem, "run the same command again to go on waiting", **result.to_json())
