"""Serves `forget`, `prune` and `cleanup`, which delete ended workers' records and whatever else has expired."""

from __future__ import annotations

import asyncio
import functools

from fleet.errors import ErrorCode, FleetError
from fleet.maintenance import cleanup, host_cleanup
from fleet.model.worker import Worker
from fleet.results.retention import ActionView, CleanupResult, PruneResult
from fleet.services.access import Access
from fleet.services.request import RequestContext
from fleet.workers.core import Core
from fleet.workspaces import delete


class RetentionService:
    """Forgets workers on request, and runs the cleanup."""

    def __init__(self, core: Core, access: Access) -> None:
        self._core = core
        self._store = core.records.store
        self._access = access
        self._cleanup_lock = asyncio.Lock()

    async def forget(self, request: RequestContext, worker_id: str, *, acknowledge: bool, discard: bool) -> PruneResult:
        """Delete one ended worker's record and its workspace. `discard` implies `acknowledge`."""
        request.require_command("forget")
        return await self._forget(request, [worker_id], acknowledge=acknowledge or discard, discard=discard)

    async def prune(
        self, request: RequestContext, ids: list[str] | None, *, acknowledge: bool, discard: bool
    ) -> PruneResult:
        """Delete the records of these ended workers or, if `ids` is None, of all that the caller manages."""
        request.require_command("prune")
        return await self._forget(request, ids, acknowledge=acknowledge, discard=discard)

    async def clean_up(self, request: RequestContext, *, execute: bool) -> CleanupResult:
        """List what is due to be deleted, and with `execute`, delete it."""
        request.require_command("cleanup")
        async with self._cleanup_lock:
            if execute:
                await cleanup.trim(self._core)
            deletions = await cleanup.plan(self._core, functools.partial(self._access.manages, request.principal))
            outcomes = await cleanup.carry_out(self._core, deletions, execute=execute)
            if execute:
                await host_cleanup.tidy_all(self._core)
        for warning in host_cleanup.skipped_hosts(self._core):
            request.warn(warning)
        result = CleanupResult(actions=_action_views(outcomes), executed=execute)
        _report(request, outcomes, result)
        return result

    async def _forget(
        self, request: RequestContext, ids: list[str] | None, *, acknowledge: bool, discard: bool
    ) -> PruneResult:
        workers = self._ended_workers(request, ids)
        if ids and not discard:
            for worker in workers:
                if workspace := self._store.workspace_of(worker) if worker.owns_checkout else None:
                    await delete.check_can_be_deleted(self._core, workspace, request.env)
        losses = {worker.id: await self._describe_loss(request, worker, discard=discard) for worker in workers}
        if workers and not acknowledge:
            listed = "".join(f"\n  {worker_id}: {loss}" for worker_id, loss in losses.items())
            message = f"this would delete the conversation, log, messages and artifacts of these workers:{listed}"
            raise FleetError(ErrorCode.USAGE, message, "if you mean it, add --acknowledge")
        forget = functools.partial(cleanup.forget, self._core, env=request.env, discard=discard)
        deletions = [
            cleanup.Deletion(
                "record", worker.id, f"you asked for it; {losses[worker.id]}", functools.partial(forget, worker)
            )
            for worker in workers
        ]
        outcomes = await cleanup.carry_out(self._core, deletions, execute=True)
        result = PruneResult(actions=_action_views(outcomes))
        _report(request, outcomes, result)
        return result

    def _ended_workers(self, request: RequestContext, ids: list[str] | None) -> list[Worker]:
        """Return the workers to forget, and refuse if one that was named has not ended."""
        store, principal = self._store, request.principal
        if ids is None:
            return [each for each in store.newest_workers() if each.ended_at and self._access.manages(principal, each)]
        # A request that is repeated after a crash may find its work done.
        left = [each for each in ids if store.worker(each) or not store.journal.was_forgotten(each, request.sent_at)]
        workers = [self._access.find_managed(principal, each, "forget") for each in left]
        for worker in workers:
            if worker.ended_at is None:
                hint = f"stop it first: agent_fleet stop {worker.id}"
                raise FleetError(ErrorCode.BUSY, f"cannot forget {worker.id}: it has not ended", hint)
        return workers

    async def _describe_loss(self, request: RequestContext, worker: Worker, *, discard: bool) -> str:
        """Say whose worker this is, and what unlanded work `--discard` deletes with it."""
        description = f"its manager is {worker.manager}"
        workspace = self._store.workspace_of(worker) if worker.owns_checkout and discard else None
        if workspace is None:
            return description
        lost = workspace.unlanded_work
        if workspace.has_stale_snapshot:
            lost = await delete.unlanded_work(self._core, workspace, request.env)
        return f"{description}, and its unlanded work goes too: {', '.join(lost)}" if lost else description


def _action_views(outcomes: list[cleanup.Outcome]) -> list[ActionView]:
    return [
        ActionView(kind=each.kind, name=each.name, status=each.status, reason=each.reason, warnings=each.warnings)
        for each in outcomes
    ]


def _report(request: RequestContext, outcomes: list[cleanup.Outcome], result: PruneResult) -> None:
    """Pass the deletions' warnings on. If any deletion failed, raise an error with the first one's cause and fix."""
    for outcome in outcomes:
        for warning in outcome.warnings:
            request.warn(warning)
    failures = [each for each in outcomes if each.status not in ("planned", "done")]
    if failures:
        first = failures[0]
        message = f"{len(failures)} of {len(outcomes)} could not be deleted; {first.name}: {first.reason}"
        raise FleetError(
            ErrorCode.NOT_CLEANED, message, first.hint or "fix that cause, and try again", **result.to_json()
        )
