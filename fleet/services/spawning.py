"""Starts workers for callers."""

from __future__ import annotations

from collections.abc import Sequence

from fleet.errors import ErrorCode, FleetError
from fleet.launch.flags import SpawnFlags, to_spawn_options, wants_worktree
from fleet.model.states import State
from fleet.model.worker import Worker
from fleet.results.spawning import SpawnResult, WorkerResult
from fleet.services.access import Access
from fleet.services.attachments import read_attachments
from fleet.services.inputs import check_text
from fleet.services.request import RequestContext
from fleet.services.spawn_placement import SpawnPlacement
from fleet.services.unreachable import UnreachableHosts
from fleet.services.views import failure, worker_view
from fleet.store.database import Store
from fleet.supervisor.timers import Timers
from fleet.workers import hidden_paths
from fleet.workers.admission import SpawnRequest
from fleet.workers.core import Core


class SpawningService:
    """Admits a new worker, and waits until its harness is ready."""

    def __init__(self, core: Core, access: Access, timers: Timers) -> None:
        self._core = core
        self._records = core.records
        self._store = core.records.store
        self._timers = timers
        self._unreachable = UnreachableHosts(core)
        self._placement = SpawnPlacement(core, access)

    async def spawn(
        self, request: RequestContext, task: str | None, flags: SpawnFlags, *, attach: Sequence[str] | None = None
    ) -> SpawnResult:
        """Start a worker that outlives the request, and return once it is ready or queued."""
        request.require_command("spawn")
        worker = await self.admit(request, task, flags, tethered=False, attach=attach)
        worker = await self.until_ready(request, worker)
        return SpawnResult(
            worker=worker_view(self._store, worker),
            resumed=worker.resumed,
            task_delivered=self._store.message(worker.spawn_id) is not None,
            warnings=worker.warnings,
        )

    async def admit(
        self,
        request: RequestContext,
        task: str | None,
        flags: SpawnFlags,
        *,
        tethered: bool,
        attach: Sequence[str] | None = None,
    ) -> Worker:
        """Record a new worker with its workspace and its task, without waiting for it to start.

        A `tethered` worker, which `run` starts, is stopped when its caller has gone. The caller must therefore enter
        `core.callers.present` before it next awaits.
        """
        request.require_command("run" if tethered else "spawn")
        if task is not None:
            check_text("task", task)
            # A repeated request finds the worker that it has started, which may be what used the budget up.
            refusal = None if self._store.message(request.id) else self._core.accounting.daily_refusal()
            if refusal:
                raise FleetError(refusal.code, f"cannot start the task: {refusal.message}", refusal.hint)
        elif attach and not flags.get("review"):
            raise FleetError(
                ErrorCode.USAGE, "--attach needs a task", "add the task, which says what the files are for"
            )
        spawn = SpawnRequest(
            spawn_id=request.id,
            worker_id=flags.get("id"),
            task=task,
            attachments=read_attachments(request, self._records.redactor, attach),
            worktree=wants_worktree(flags),
            base=flags.get("base"),
            branch=flags.get("branch"),
            review=flags.get("review"),
            options=to_spawn_options(flags),
            fresh=flags.get("fresh", False),
            tethered=tethered,
            caller=request.principal,
            caller_cwd=request.cwd,
            env=request.env,
        )
        worker = await self._placement.admit(spawn)
        if tethered:
            self._timers.update_cleanup_timer()
        else:
            self._timers.ensure_background_support(request.principal, request.send_progress)
        return worker

    async def until_ready(self, request: RequestContext, worker: Worker) -> Worker:
        """Wait until a new worker's harness is ready. Unless the worker is tethered, return early if it is queued."""
        request.require_command("run" if worker.tethered else "spawn")
        workers = self._records.workers
        worker = await self._unreachable.until_started(request, worker, self._until_started_or_held(worker))
        if worker.state is State.QUEUED:
            request.inform(f"{worker.id} is queued: {worker.held_by}")
            if not worker.tethered:
                return worker
            starting = workers.until_left(worker, [State.QUEUED, State.STARTING])
            worker = await self._unreachable.until_started(request, worker, starting)
        if not worker.became_ready:
            worker = await workers.until_ended(worker)
            assert worker.reason
            dismiss_outcome(self._store, request)
            result = WorkerResult(worker=worker_view(self._store, worker))
            error = failure(f"{worker.id} did not start", worker.reason, result)
            await hidden_paths.add_to_hint(self._core, request.principal, worker, error)
            raise error
        for warning in worker.warnings:
            request.warn(warning)
        if worker.resumed:
            request.inform(f"resumed the earlier conversation of {worker.id}; --fresh starts a new one")
        return worker

    async def _until_started_or_held(self, worker: Worker) -> Worker:
        def find_started_or_held() -> Worker | None:
            current = self._records.workers.current(worker)
            is_about_to_start = current.state is State.QUEUED and not current.held_by
            return None if is_about_to_start or current.state is State.STARTING else current

        return await self._records.changes.until([worker.id], find_started_or_held)


def dismiss_outcome(store: Store, request: RequestContext) -> None:
    """Mark as read the caller's mail about this request's task and worker, which its result reports anyway."""
    store.mail.mark_read(request.principal.mailbox, [request.id, f"{request.id}-ended"], request.id)
