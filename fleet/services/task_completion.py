"""Takes what a worker says through `complete`: that its work is done, that none was needed, or that it is blocked."""

from __future__ import annotations

from fleet.errors import ErrorCode, FleetError
from fleet.model.message import Statement
from fleet.model.reason import Reason
from fleet.model.team import Task
from fleet.model.worker import Worker
from fleet.results.landing import LandingResult, LandingView
from fleet.results.tasks import RefusalResult
from fleet.services.access import Access
from fleet.services.landing import LandingService
from fleet.services.request import RequestContext
from fleet.teams import board, completion
from fleet.workers.core import Core
from fleet.workspaces import snapshots
from fleet.workspaces.landing import LandingParams
from fleet.workspaces.lookup import require_workspace

_SUMMARY_CHARS = 4000
_NEXT_STEPS = {
    "done": "noted: end your turn with your report, and your work is handed in",
    "no_change": "noted that no change was needed: end your turn with your report",
    "blocked": "noted that you are blocked: end your turn with your report. Your work is kept, and is not landed",
}
_CALL_AGAIN = "call `complete` again before you end your turn, or nothing of your work is landed"


class TaskCompletionService:
    """Serves `complete` to workers. It lands a worker's own work, except in a job, which does that after the turn."""

    def __init__(self, core: Core, access: Access, landing: LandingService) -> None:
        self._core = core
        self._records = core.records
        self._store = core.records.store
        self._access = access
        self._landing = landing

    async def complete(
        self,
        request: RequestContext,
        *,
        summary: str | None,
        no_change: bool,
        blocked: bool,
        mode: str | None,
        dry_run: bool,
        timeout: float | None,
    ) -> LandingResult:
        """Record the calling worker's statement and, unless it is blocked or works for a job, hand in its work."""
        request.require_command("complete")
        worker = self._access.own_worker(request.principal)
        try:
            statement = _statement(worker, summary or "", no_change=no_change, blocked=blocked)
            if mode or dry_run:
                _check_lands_own_work(worker, statement)
        except FleetError as error:
            error.add_hint(self.note_refusal(request, error.message).hint)
            raise
        if blocked or worker.launch.job:
            return self._record_only(request, worker, statement)
        self._withdraw_refusal(worker)
        has_workspace = (worker.owns_checkout or self._stands_in_for_owner(worker)) and worker.launch.writes
        params = LandingParams(
            worker=worker.id,
            workspace=require_workspace(self._store, worker).id if has_workspace else None,
            mode=mode or "",
            summary=summary,
            dry_run=dry_run,
            completes=True,
        )
        await self._check_may_hand_in(request, params, statement)
        result = await self._landing.land_own(request, params, timeout)
        if not dry_run:
            self._record_on_turn(worker, statement)
            if task_news := self._close_held_task(worker, params, statement=statement, note=result.landing.summary):
                result.landing.summary += f". {task_news}"
        return result

    def note_refusal(self, request: RequestContext, problem: str) -> RefusalResult:
        """Record that the calling worker's `complete` was refused for its arguments.

        The worker may have tried to say that it is blocked, so a job lands nothing until a valid call follows.
        """
        request.require_command("complete-refused")
        worker = self._access.own_worker(request.principal)
        for message in self._core.messaging.current_turn(worker):
            if not (message.statement and message.statement.kind == "blocked"):
                message.statement = Statement(kind="refused", summary=problem[:_SUMMARY_CHARS])
                self._store.save_message(message)
        return RefusalResult(hint=_CALL_AGAIN if worker.launch.job else "")

    def _stands_in_for_owner(self, worker: Worker) -> bool:
        """Say whether a worker is answering for its workspace's owner, which a usage limit holds."""
        checkout, turn = worker.launch.checkout, self._core.messaging.current_turn(worker)
        return checkout is not None and any(message.switched_from == checkout.owner for message in turn)

    def _held_tasks(self, worker: Worker) -> list[Task]:
        """Return the tasks that a worker holds, and those of a worker that it is standing in for."""
        names = {message.switched_from for message in self._core.messaging.current_turn(worker)}
        holders = [worker, *(self._store.worker(name) for name in names if name)]
        return [task for holder in holders if holder for task in board.held_by(self._store, holder)]

    def _withdraw_refusal(self, worker: Worker) -> None:
        for message in self._core.messaging.current_turn(worker):
            if message.statement and message.statement.kind == "refused":
                message.statement = None
                self._store.save_message(message)

    def _record_on_turn(self, worker: Worker, statement: Statement) -> None:
        for message in self._core.messaging.current_turn(worker):
            message.statement = statement
            self._store.save_message(message)

    def _record_only(self, request: RequestContext, worker: Worker, statement: Statement) -> LandingResult:
        """Store a statement for the job to act on, and land nothing."""
        if worker.launch.job and all(message.from_team for message in self._core.messaging.current_turn(worker)):
            raise FleetError(
                ErrorCode.USAGE, "no stage is waiting for your work just now", "end your turn with your reply instead"
            )
        with self._records.workers.changing(worker):
            self._record_on_turn(worker, statement)
            if statement.kind == "blocked":
                self._report_blocked(request, worker, statement)
        nothing_landed = LandingView(
            worker=worker.id,
            mode="none",
            dry_run=False,
            warnings=[],
            checks=[],
            branch=None,
            commit=None,
            pull_request=None,
            outcome="blocked" if statement.kind == "blocked" else "recorded",
            summary=_NEXT_STEPS[statement.kind],
        )
        return LandingResult(landing=nothing_landed)

    def _report_blocked(self, request: RequestContext, worker: Worker, statement: Statement) -> None:
        """Fail the tasks that a blocked worker has claimed, and tell its manager unless a job will do that."""
        text = f"{worker.id} is blocked, and said: {statement.summary}"
        for task in self._held_tasks(worker):
            hint = f"when that is fixed, reopen the task: agent_fleet task update {task.id} --reopen"
            board.fail(
                self._records, task, by=worker.id, reason=Reason(code=ErrorCode.BLOCKED, message=text, hint=hint)
            )
        if not worker.launch.job:
            self._records.inboxes.tell_manager(worker, "notice", text, request.id)

    async def _check_may_hand_in(self, request: RequestContext, params: LandingParams, statement: Statement) -> None:
        """Refuse work for a task that cannot be finished yet, and a claim of no change that the workspace belies."""
        if not params.dry_run:
            for task in self._held_tasks(self._access.own_worker(request.principal)):
                completion.check_may_finish(self._store, task)
        if statement.kind != "no_change" or not params.workspace:
            return
        workspace = (await snapshots.snapshot(self._core, params.workspace, request.env)).workspace
        problem = "you say that no change was needed, but your workspace has"
        if completion.has_unlanded_changes(workspace):
            hint = "undo the changes, or hand them in with a plain `complete`"
            raise FleetError(ErrorCode.NOT_DONE, f"{problem} changes", hint)
        if aside := completion.work_aside(workspace):
            hint = "delete that work, or bring it onto your current branch and hand it in with a plain `complete`"
            raise FleetError(ErrorCode.NOT_DONE, f"{problem} {aside}", hint)

    def _close_held_task(self, worker: Worker, params: LandingParams, *, statement: Statement, note: str) -> str:
        """Close the one task that the worker holds, if it is done. Return a sentence on that, or "" if it has none."""
        tasks = self._held_tasks(worker)
        if not tasks:
            return ""
        if len(tasks) > 1:
            return f"You hold the tasks {', '.join(task.id for task in tasks)}, so none was closed: use `task close`"
        task = tasks[0]
        workspace = self._store.workspaces.get(params.workspace or "")
        if statement.kind == "no_change":
            note = f"no change was needed: {statement.summary}"
        elif workspace and not completion.has_landed_work_for(task, workspace):
            return f"Task {task.id} stays open, as no work for it has landed. If it needs none, add --no-change"
        board.close(self._records, task, by=worker.id, note=note)
        return f"Task {task.id} is closed"


def _statement(worker: Worker, summary: str, *, no_change: bool, blocked: bool) -> Statement:
    """Return what a worker's flags say, and refuse flags that contradict each other or lack a reason."""
    if no_change and blocked:
        problem = "--no-change and --blocked contradict each other"
        raise FleetError(ErrorCode.USAGE, problem, "give the one that is true")
    if (no_change or blocked) and not summary.strip():
        raise FleetError(ErrorCode.USAGE, "your manager needs to know why", "say so with --summary")
    # Only a commit's message may be longer.
    if (no_change or blocked or worker.launch.job) and len(summary) > _SUMMARY_CHARS:
        problem = f"the summary is over {_SUMMARY_CHARS:,} characters"
        raise FleetError(ErrorCode.TOO_LARGE, problem, "put the rest in your reply")
    if blocked:
        return Statement(kind="blocked", summary=summary)
    return Statement(kind="no_change" if no_change else "done", summary=summary)


def _check_lands_own_work(worker: Worker, statement: Statement) -> None:
    """Refuse the flags of a landing when this call lands nothing."""
    problem = "--mode and --dry-run do not apply, because"
    if statement.kind == "blocked":
        raise FleetError(ErrorCode.USAGE, f"{problem} blocked work is not landed", "leave them out")
    if worker.launch.job:
        hint = "leave them out; if your work should not land, give --blocked"
        raise FleetError(ErrorCode.USAGE, f"{problem} {worker.launch.job} lands your work", hint)
