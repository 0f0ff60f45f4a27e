"""Reads and changes a repository's task board, and decides who may change which task."""

from __future__ import annotations

import time
from dataclasses import dataclass

from fleet.errors import ErrorCode, FleetError
from fleet.jobs.engine import JobEngine
from fleet.model.team import Claim, Task
from fleet.results.tasks import TaskListResult, TaskResult
from fleet.services.access import Access
from fleet.services.pipeline_options import PipelineOptions, lasting_name, split_roles
from fleet.services.request import RequestContext
from fleet.services.team_views import task_summary, task_view
from fleet.teams import board, completion, planning
from fleet.workers.core import Core
from fleet.workspaces import snapshots
from fleet.workspaces.lookup import require_workspace

LISTED_TASKS = 200
_TITLE_CHARS = 200
_BODY_CHARS = 100_000
_HOW_TO_COMPLETE = "hand it in with `complete`; or say why there is none, with `complete --no-change` or `--blocked`"
_LIMITS = ("max_cost", "max_tokens", "max_minutes")
# The fields that say what a task is, and who does it. A run reads them only when it starts.
_DEFINING_FIELDS = ("title", "body", "needs", "role", "harness", "pipeline", "stages", *_LIMITS)


@dataclass(frozen=True, kw_only=True)
class TaskEdit:
    """Holds the fields that a caller wants to set on a task. A field that is None stays as it is."""

    title: str | None = None
    body: str | None = None
    priority: int | None = None
    # `["none"]` removes them all.
    needs: list[str] | None = None
    role: str | None = None
    harness: str | None = None
    pipeline: str | None = None
    # These are roles with commas between them. An empty text removes them all.
    stages: str | None = None
    # In an update, 0 removes a limit.
    max_cost: float | None = None
    max_tokens: int | None = None
    max_minutes: float | None = None


def limited(request: RequestContext, tasks: list[Task], limit: int) -> list[Task]:
    """Return the first tasks of a list, and tell the caller if any are left out."""
    if len(tasks) > limit:
        request.inform(f"only {limit} of {len(tasks)} are shown")
    return tasks[: max(0, limit)]


class TaskService:
    """Serves the board of the caller's repository. Anyone may read it, and a worker changes only its own tasks."""

    def __init__(self, core: Core, engine: JobEngine, access: Access) -> None:
        self._core = core
        self._store = core.records.store
        self._engine = engine
        self._access = access

    async def create(self, request: RequestContext, edit: TaskEdit) -> TaskResult:
        """Put a new task on the board. A repeated request gets the task that it created."""
        request.require_command("task create")
        _check_sizes(edit)
        _check_limits(edit, may_remove=False)
        await self._check_routing(request, edit)
        tasks = self._store.tasks
        repository = self._access.repository(request)
        for recent in tasks.newest(repository, 50):
            if recent.created_in == request.id:
                return self._show(request, recent)
        if tasks.count_open(repository) >= board.MOST_OPEN_TASKS:
            raise FleetError(
                ErrorCode.TOO_LARGE,
                f"the board has {board.MOST_OPEN_TASKS:,} open tasks, which is the limit",
                "close some with `agent_fleet task close ID`",
            )
        blank = Task(
            id=str(tasks.next_number()),
            title="",
            repository=repository,
            created_by=request.principal.name,
            created_at=time.time(),
            requests=(request.id, ""),
        )
        return self._save(request, self._edited(request, blank, edit))

    def list_tasks(self, request: RequestContext, *, only_ready: bool, with_closed: bool, limit: int) -> TaskListResult:
        """List the board, the most urgent first."""
        request.require_command("task list")
        tasks = board.by_priority(self._store, self._access.repository(request), only_open=not with_closed)
        if only_ready:
            tasks = [task for task in tasks if board.state(self._store, task) == "ready"]
        return self._show_list(request, tasks, limit)

    def show(self, request: RequestContext, task_id: str) -> TaskResult:
        """Return a task with its body and its notes."""
        request.require_command("task show")
        return self._show(request, self._find(request, task_id))

    def search(self, request: RequestContext, query: str) -> TaskListResult:
        """List the tasks whose title, body and notes together have every word of the query, the newest first."""
        request.require_command("task search")
        words = query.casefold().split()
        found = []
        for task in reversed(self._store.tasks.of(self._access.repository(request))):
            seen = _as_seen_by(request, task)
            text = " ".join([seen.title, seen.body, *seen.notes]).casefold()
            if all(word in text for word in words):
                found.append(task)
        return self._show_list(request, found, LISTED_TASKS)

    def claim(self, request: RequestContext, task_id: str | None, *, for_worker: str | None) -> TaskResult:
        """Claim a task, or else the most urgent that is ready, for the caller or for a worker that it manages."""
        request.require_command("task claim")
        principal = request.principal
        worker = self._access.find_managed(principal, for_worker, "claim for") if for_worker else principal.worker
        wanted = Claim(by=principal.name, request=request.id)
        if worker:
            self._core.records.workers.check_is_live(worker, "claim for")
            landed_before = completion.last_landed_tree(self._store.workspace_of(worker))
            wanted = Claim(by=worker.id, spawn_id=worker.spawn_id, request=request.id, landed_before=landed_before)
            wanted.workspace = worker.launch.checkout.id if worker.launch.checkout else None
        return self._save(request, board.claim(self._store, self._task_to_claim(request, task_id), wanted))

    async def update(
        self, request: RequestContext, task_id: str, edit: TaskEdit, *, note: str | None, reopen: bool, approve: bool
    ) -> TaskResult:
        """Change a task, add a note to it, approve it, or put it back on the board. Anyone may add a note."""
        request.require_command("task update")
        self._find(request, task_id)
        if approve and request.principal.worker:
            raise FleetError(ErrorCode.FORBIDDEN, "a worker cannot approve a task", "ask your manager")
        _check_sizes(edit)
        _check_limits(edit, may_remove=True)
        await self._check_routing(request, edit)
        task = self._find(request, task_id)  # It may have changed during the planning.
        edited = self._edited(request, task, edit)
        if approve:
            edited.sandboxed_only = False
            edited.needs_approval = False
        if edit != TaskEdit() or reopen:
            self._check_may_change(request, task)
        if not reopen:
            self._check_holder_can_follow(request, task, edited)
            return self._save(request, edited, note)
        edited.state = "open"
        edited.claim = None
        edited.ended_at = None
        if task.state == "closed":
            self._warn_of_started_dependants(request, task)
        return self._save_and_cancel_job(request, task, edited, note=note)

    async def close(self, request: RequestContext, task_id: str, *, note: str | None) -> TaskResult:
        """Close a task. A worker that holds the task needs the evidence that it is done."""
        request.require_command("task close")
        task = self._find(request, task_id)
        worker = request.principal.worker
        is_holder = worker is not None and task.claim is not None and task.claim.spawn_id == worker.spawn_id
        if not is_holder:
            self._check_may_change(request, task)
        elif task.state != "closed":  # Its `complete` may have closed the task already.
            self._check_may_change(request, task)
            await self._check_is_done(request, task)
            task = self._find(request, task_id)  # It may have changed during the snapshot.
            self._check_may_change(request, task)
        closed = task.model_copy(update={"state": "closed", "ended_at": time.time()} if task.is_open else {})
        return self._save_and_cancel_job(request, task, closed, note=note)

    def _find(self, request: RequestContext, task_id: str) -> Task:
        return board.find(self._store, self._access.repository(request), task_id)

    def _task_to_claim(self, request: RequestContext, task_id: str | None) -> Task:
        repository = self._access.repository(request)
        for task in self._store.tasks.of(repository, only_open=True):
            if task.claim and task.claim.request == request.id:  # This is a repeat of the request.
                return task
        if task_id:
            return self._find(request, task_id)
        if ready := board.next_ready(self._store, repository):
            return ready
        raise FleetError(ErrorCode.NOT_READY, "no task is ready", "see `agent_fleet task list`")

    def _check_may_change(self, request: RequestContext, task: Task) -> None:
        """Let a worker change only the tasks that it holds or created. A controller may also change unclaimed tasks."""
        worker = request.principal.worker
        if worker is None:
            return
        held = board.holder(self._store, task)
        if held and held.job and held.job == worker.launch.job:
            hint = "end your turn when it is done; otherwise call `complete` with --no-change or --blocked"
            raise FleetError(ErrorCode.NOT_YOURS, f"task {task.id} is closed for you once your work has landed", hint)
        if held:
            holder = self._store.worker_of_spawn(held.spawn_id or "")
            may_change = bool(holder and (holder.id == worker.id or self._access.manages(request.principal, holder)))
        else:
            may_change = task.created_by == worker.id or worker.launch.scope != "worker"
        if not may_change and task.last_changed_in != request.id:
            raise FleetError(ErrorCode.NOT_YOURS, f"task {task.id} is not yours", "claim it first, or only add a note")

    async def _check_is_done(self, request: RequestContext, task: Task) -> None:
        """Refuse to let a worker close the task that it holds, unless there is evidence that the task is done."""
        worker = self._access.own_worker(request.principal)
        completion.check_may_finish(self._store, task)
        if worker.owns_checkout and worker.launch.writes:
            seen = await snapshots.snapshot(self._core, require_workspace(self._store, worker).id, request.env)
            if not completion.has_landed_work_for(task, seen.workspace):
                problem = f"cannot close task {task.id}: your work for it has not landed"
                raise FleetError(ErrorCode.NOT_DONE, problem, _HOW_TO_COMPLETE)

    def _check_holder_can_follow(self, request: RequestContext, task: Task, edited: Task) -> None:
        """Refuse to redefine a task that a run holds, since work for the old task would close the new one.

        A worker that has claimed the task can be sent the change, so its manager is only warned.
        """
        changed = ", ".join(name for name in _DEFINING_FIELDS if getattr(task, name) != getattr(edited, name))
        changed = changed.replace("max_", "--max-")
        held = board.holder(self._store, task)
        if not (changed and held):
            return
        if held.job:
            why = f"{held.job} has started on it, and does not see this change"
            hint = "add --reopen, which cancels that run and has the task done afresh"
            raise FleetError(ErrorCode.BUSY, f"cannot change the {changed} of task {task.id}: {why}", hint)
        if held.spawn_id and held.by != request.principal.name:
            request.warn(
                f"{held.by} holds task {task.id}, and is not told of this. To tell it: agent_fleet send {held.by} TEXT"
            )

    def _warn_of_started_dependants(self, request: RequestContext, task: Task) -> None:
        for other in self._store.tasks.of(task.repository, only_open=True):
            if task.id in other.needs and board.holder(self._store, other):
                warning = f"task {other.id} needs task {task.id}, but work on it has started already"
                request.warn(f"{warning}; to make it wait: agent_fleet task update {other.id} --reopen")

    def _edited(self, request: RequestContext, task: Task, edit: TaskEdit) -> Task:
        """Return a copy of the task with an edit applied. Refuse a dependency that cannot be met."""
        edited = task.model_copy(update={name: value for name, value in vars(edit).items() if value is not None})
        if edit.needs is not None:
            edited.needs = [] if edit.needs == ["none"] else board.resolve_needs(self._store, task, edit.needs)
        if (edit.role, edit.pipeline, edit.stages) != (None, None, None):  # Each of these replaces the other two.
            edited.role = edit.role
            edited.pipeline = edit.pipeline and lasting_name(request, edit.pipeline)
            edited.stages = split_roles(edit.stages or "")
        for name in _LIMITS:
            setattr(edited, name, getattr(edited, name) or None)
        worker = request.principal.worker
        if worker and (edit.title is not None or edit.body is not None):
            edited.needs_approval |= board.change_needs_approval(task, worker)
        return edited

    async def _check_routing(self, request: RequestContext, edit: TaskEdit) -> None:
        """Check a task's role, harness and pipeline now, so that a mistake in one does not wait for a drain."""
        chosen = [name for name in ("harness", "pipeline", "role", "stages") if getattr(edit, name) is not None]
        chosen += ["budget" for name in _LIMITS if getattr(edit, name) is not None]
        if chosen and request.principal.worker:
            raise FleetError(ErrorCode.FORBIDDEN, f"a worker cannot set a task's {chosen[0]}", "ask your manager")
        if len(rivals := [name for name in ("role", "pipeline", "stages") if name in chosen]) > 1:
            problem = f"a task takes --{rivals[0]} or --{rivals[1]}, not both"
            raise FleetError(ErrorCode.USAGE, problem, f"leave out --{rivals[0]} or --{rivals[1]}")
        planning.check_harness(self._core, edit.harness, request.env)
        if not (edit.role or edit.pipeline or edit.stages):
            return
        roles = [edit.role] if edit.role else split_roles(edit.stages or "")
        wanted = PipelineOptions(harness=edit.harness).to_request(
            request, pipeline=edit.pipeline, roles=roles, task=None
        )
        wanted.task = edit.title or "?"
        params = planning.params_for(self._core, wanted, handle="", env=request.env)
        try:
            for warning in planning.warnings_of(await planning.plan(self._core, params, request.env)):
                request.warn(warning)
        except FleetError as error:  # The drain's own flags may put this right, as may an installation before then.
            request.warn(f"a drain may be unable to start this task: {error.message}")

    def _save_and_cancel_job(
        self, request: RequestContext, task: Task, edited: Task, *, note: str | None
    ) -> TaskResult:
        """Save a closed or reopened task, and cancel any run that holds the task, so that its work does not land."""
        held = board.holder(self._store, task) if task.last_changed_in != request.id else None
        with self._store.transaction():
            result = self._save(request, edited, note)
            if held and held.job:
                self._engine.cancel(self._store.jobs[held.job], f"{request.principal.name} took its task away")
                request.warn(f"{held.job} was working on task {task.id}, and is cancelled. Its work is kept")
        return result

    def _save(self, request: RequestContext, edited: Task, note: str | None = None) -> TaskResult:
        """Store a changed task with a note, unless this request has changed it before."""
        if len(note or "") > board.NOTE_CHARS:
            problem = f"a note has at most {board.NOTE_CHARS:,} characters"
            raise FleetError(ErrorCode.TOO_LARGE, problem, "share a longer text with `agent_fleet scratch add`")
        if edited.last_changed_in == request.id:
            return self._show(request, self._store.tasks[edited.id])
        edited.notes = board.notes_with(edited, request.principal.name, note)
        edited.sandboxed_only |= request.principal.access != "full"
        edited.requests = (edited.created_in, request.id)
        self._store.tasks.save(edited)
        self._core.records.changes.notify(board.WATCHED)
        return self._show(request, edited)

    def _show(self, request: RequestContext, task: Task) -> TaskResult:
        return TaskResult(task=task_view(self._store, _as_seen_by(request, task)))

    def _show_list(self, request: RequestContext, tasks: list[Task], limit: int) -> TaskListResult:
        shown = (_as_seen_by(request, task) for task in limited(request, tasks, limit))
        return TaskListResult(tasks=[task_summary(self._store, task) for task in shown])


def _as_seen_by(request: RequestContext, task: Task) -> Task:
    """Return a task as the caller may read it. A worker gets no text of an issue that nobody has approved."""
    if request.principal.worker and task.issue and task.needs_approval:
        return task.model_copy(update={"title": f"Issue {task.issue.number}, hidden until it is approved", "body": ""})
    return task


def _check_limits(edit: TaskEdit, *, may_remove: bool) -> None:
    """Refuse a budget that is not above 0. With `may_remove`, 0 is allowed, and removes the limit."""
    for name in _LIMITS:
        limit = getattr(edit, name)
        if limit is not None and (limit < 0 or (limit == 0 and not may_remove)):
            hint = "give 0 to remove the limit" if may_remove else "leave the flag out for no limit"
            raise FleetError(ErrorCode.USAGE, f"--{name.replace('_', '-')} must be above 0", hint)


def _check_sizes(edit: TaskEdit) -> None:
    title = edit.title
    if title is not None and (not title.strip() or len(title) > _TITLE_CHARS or "\n" in title):
        problem = f"a title is one line of at most {_TITLE_CHARS} characters"
        raise FleetError(ErrorCode.USAGE, problem, "put the rest in --body")
    if len(edit.body or "") > _BODY_CHARS:
        problem = f"the body is over {_BODY_CHARS:,} characters"
        raise FleetError(ErrorCode.TOO_LARGE, problem, "share the text with `agent_fleet file add`")
    if edit.priority is not None and not 1 <= edit.priority <= 5:
        raise FleetError(
            ErrorCode.USAGE, f"the priority cannot be {edit.priority}", "give a number from 1, the most urgent, to 5"
        )
