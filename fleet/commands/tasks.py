"""task, and its family: one board for each repository."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Annotated, TypedDict, Unpack

from fleet.commands import landing, pipelines, views
from fleet.commands.call import Call
from fleet.commands.common import Timeout
from fleet.commands.registry import Arg, command
from fleet.commands.transitional import as_worker, find_own
from fleet.errors import ErrorCode, FleetError
from fleet.services.inputs import check_command
from fleet.services.request import check_timeout
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.model.team import Task

_TITLE_CHARS, _BODY_CHARS, _NOTE_CHARS, _MOST_OPEN, _LISTED = 200, 100_000, 4000, 5000, 200

TaskId = Annotated[str, Arg("The task's number.")]
Note = Annotated[str | None, Arg("Added to its notes.", "TEXT")]


class Fields(TypedDict, total=False):
    body: Annotated[str | None, Arg("The details.", "TEXT", from_file=True)]
    priority: Annotated[int | None, Arg("From 1, the most urgent, to 5. By default, 3.", "N")]
    needs: Annotated[list[str] | None, Arg("Tasks that must be closed first; or `none`.", "ID")]
    role: Annotated[str | None, Arg("The role that a drain gives it to. Not a worker's to set.", "NAME")]
    harness: Annotated[str | None, Arg("The coding agent that a drain uses for it. Not a worker's to set.", "NAME")]
    pipeline: Annotated[str | None, Arg("The pipeline that a drain runs for it, in place of a role.", "NAME")]


@command("task create", gives="task", scope="worker")
async def create(call: Call, title: Annotated[str, Arg("One line.")], **options: Unpack[Fields]) -> Json:
    """Put a task on this repository's board."""
    from fleet.model.team import Task

    table, now = call.core.records.store.tasks, time.time()
    if repeated := next((task for task in table.newest(call.repository, 50) if task.requests[0] == call.id), None):
        return _shown(call, repeated)
    if table.count_open(call.repository) >= _MOST_OPEN:
        raise FleetError(ErrorCode.TOO_LARGE, f"the board has {_MOST_OPEN:,} open tasks", "close some")
    facts = {
        "repository": call.repository,
        "created_by": call.caller.name,
        "created_at": now,
        "requests": (call.id, ""),
    }
    task = Task.model_validate({"id": str(table.next_number()), "title": "", **facts})
    return _save(call, task, _changes(call, task, title, options))


@command("task list", gives="tasks", scope="worker", reads=True)
async def list_tasks(
    call: Call,
    *,
    ready: Annotated[bool, Arg("Only those that can be claimed.")] = False,
    all: Annotated[bool, Arg("Closed ones too.")] = False,
    limit: Annotated[int, Arg("The most to show.", "N")] = _LISTED,
) -> Json:
    """List the board, the most urgent first."""
    from fleet.teams import board

    store = call.core.records.store
    tasks = board.in_order(store, call.repository, only_open=not all)
    return _listed(call, [task for task in tasks if not ready or board.state(store, task) == "ready"], limit)


@command("task show", gives="task", scope="worker", reads=True)
async def show(call: Call, id: TaskId) -> Json:
    """Show a task, with its notes."""
    return _shown(call, _find(call, id))


@command("task search", gives="tasks", scope="worker", reads=True)
async def search(call: Call, query: Annotated[str, Arg("Words that must all be there.")]) -> Json:
    """Find tasks, open or closed, by their title, body and notes."""
    words, tasks = query.casefold().split(), call.core.records.store.tasks.of(call.repository)[::-1]
    texts = {task.id: " ".join([task.title, task.body, *task.notes]).casefold() for task in tasks}
    return _listed(call, [task for task in tasks if all(word in texts[task.id] for word in words)], _LISTED)


@command("task claim", gives="task", scope="worker")
async def claim(
    call: Call,
    id: Annotated[str | None, Arg("By default, the most urgent that is ready.")] = None,
    *,
    worker: Annotated[str | None, Arg("Claim it for this worker of yours.", "ID")] = None,
) -> Json:
    """Take a task. A worker's claim lapses when it ends."""
    from fleet.model.team import Claim
    from fleet.teams import board, completion

    store, holder = call.core.records.store, find_own(call, worker, "claim for") if worker else call.caller.worker
    if holder:
        call.core.records.workers.check_is_live(holder, "claim for")
    repeated = (t for t in store.tasks.of(call.repository, only_open=True) if t.claim and t.claim.request == call.id)
    if (task := next(repeated, None) or (_find(call, id) if id else board.next_ready(store, call.repository))) is None:
        raise FleetError(ErrorCode.NOT_READY, "no task is ready", "see `agent_fleet task list`")
    wanted = Claim(
        by=holder.id if holder else call.caller.name, spawn_id=holder.spawn_id if holder else None, request=call.id
    )
    wanted.landed_before = completion.last_landed_tree(store.workspace_of(holder)) if holder else None
    return _save(call, board.claim(store, task, wanted), {})


@command("task update", gives="task", scope="worker")
async def update(
    call: Call,
    id: TaskId,
    *,
    title: Annotated[str | None, Arg("One line.")] = None,
    note: Note = None,
    reopen: Annotated[bool, Arg("Put it back on the board, with no claim.")] = False,
    approve: Annotated[bool, Arg("Make a proposed task ready. Not a worker's to do.")] = False,
    **options: Unpack[Fields],
) -> Json:
    """Change a task, add a note, or give it back."""
    from fleet.teams import board

    task = _find(call, id)
    if approve and call.caller.worker:
        raise FleetError(ErrorCode.FORBIDDEN, "a worker cannot approve a task", "ask your manager")
    changes = _changes(call, task, title, options) | ({"needs_approval": False} if approve else {})
    if changes or reopen:
        _check_is_free(call, task)
    if reopen:
        return _take_from_its_run(call, task, changes | {"state": "open", "claim": None}, note)
    held = board.holder(call.core.records.store, task)
    if held and held.job and changes.keys() - {"priority", "needs_approval"}:
        warning = f"{held.job} has started on task {task.id}, and does not see this change"
        call.send_progress({"warning": f"{warning}; to have the task done afresh, add --reopen"})
    return _save(call, task, changes, note)


@command("task close", gives="task", scope="worker")
async def close(call: Call, id: TaskId, *, note: Note = None) -> Json:
    """Close a task, which frees those that need it.

    A worker with a private workspace can close the task that it holds only when its work has landed.
    """
    task, me = _find(call, id), call.caller.worker
    is_its_own = me is not None and task.claim is not None and task.claim.spawn_id == me.spawn_id
    if not (is_its_own and task.state == "closed"):  # Its `complete` has closed that already.
        _check_is_free(call, task)
        if is_its_own:
            await _check_is_done(call, task)
            _check_is_free(call, task := _find(call, id))
    return _take_from_its_run(call, task, {"state": "closed"}, note)


@command("task drain", gives="run tasks", needs=("saved_settings", "environment"))
async def drain(
    call: Call,
    *,
    workers: Annotated[int, Arg("How many tasks at once.", "N")] = 2,
    role: Annotated[str, Arg("For a task that names no role or pipeline.", "NAME")] = "builder",
    pipeline: Annotated[str | None, Arg("For such a task, in place of --role.", "NAME")] = None,
    harness: pipelines.Harness = None,
    base: pipelines.Base = None,
    target: pipelines.Target = None,
    mode: landing.Mode = None,
    check: landing.MoreChecks = None,
    detach: pipelines.Detach = False,
    timeout: Timeout = None,
) -> Json:
    """Work through the ready tasks, each in a private workspace, and land each one's work.

    A task closes when its work has landed, or when its worker says that no change was needed. A task that needs
    another sees that task's work only if it was merged into the base, as by --mode direct.
    """
    from fleet.model.job import Job
    from fleet.teams import board, pipeline_request
    from fleet.teams.drain import DrainParams, tasks_of

    check_command(check)
    if not 1 <= workers <= 100:
        raise FleetError(ErrorCode.USAGE, f"--workers is {workers}", "give a number from 1 to 100")
    check_timeout(timeout)
    core, store = call.core, call.core.records.store
    if (job := store.jobs.get(job_id := f"drain-{call.id[:8]}")) is None:
        if pipeline and role != "builder":
            call.send_progress({"warning": "--role has no effect, because --pipeline takes its place"})
        options = {"harness": harness, "base": base, "target": target, "mode": mode, "check": check}
        request = pipeline_request.PipelineRequest.model_validate(
            {"name": pipeline, "roles": [role], "task": "", "cwd": pipelines.folder(call), **options}
        )
        default = pipeline_request.order_for(core, request, "", call.env)
        ready = (task for task in board.in_order(store, call.repository) if board.state(store, task) == "ready")
        if plain := next((task for task in ready if not (task.role or task.pipeline or task.harness)), None):
            # A wrong flag is refused here, where it would otherwise fail every task.
            pipeline_request.plan(core, default.model_copy(update={"task": plain.title, "worktree": True}), call.env)
        start = await pipeline_request.fix_start(core, request, call.env)
        given = DrainParams(
            **dict(request), workers=workers, start=start, default_pipeline=default.pipeline
        ).model_dump()
        same = {key: value for key, value in given.items() if key not in ("default_pipeline", "newest_task")}
        if (job := pipelines.under_way(call, "drain", same)) is None:
            own = {"manager": call.caller.name, "mailbox": call.caller.mailbox, "repository": call.repository}
            facts = {"id": job_id, "kind": "drain", "params": given, "started_at": call.sent_at}
            job = call.engine.start(Job.model_validate(facts | own), call.env)
        elif job.params.get("newest_task"):  # It has waited for an answer, and now takes the newer tasks too.
            job = store.jobs.update(job.id, params={**job.params, "newest_task": None})
            job = call.engine.resume(job, call.env) if job.state == "waiting" else job
            core.records.changes.notify(board.WATCHED)
    call.ensure_background_support()

    def shown(job: Job) -> Json:
        return {"run": pipelines.view(store, job), **_listed(call, tasks_of(store, job), _MOST_OPEN)}

    return await pipelines.follow(call, job, shown, detach=detach, timeout=timeout)


def _find(call: Call, task_id: str) -> Task:
    from fleet.teams import board

    return board.find(call.core.records.store, call.repository, task_id)


def _check_is_free(call: Call, task: Task) -> None:
    from fleet.teams import board

    store = call.core.records.store
    if (me := call.caller.worker) is None:
        return
    held = board.holder(store, task)
    holder = held and store.worker_of_spawn(held.spawn_id or "")
    is_its_own = (holder.id == me.id or call.manages(holder)) if holder else not held and task.created_by == me.id
    if held and held.job and held.job == me.launch.job:
        hint = "end your turn when it is done; otherwise call `complete` with --no-change or --blocked"
        raise FleetError(ErrorCode.NOT_YOURS, f"task {task.id} is closed for you once your work has landed", hint)
    if not is_its_own and (held or me.launch.scope == "worker") and task.requests[1] != call.id:
        raise FleetError(ErrorCode.NOT_YOURS, f"task {task.id} is not yours", "claim it first, or only add a note")


async def _check_is_done(call: Call, task: Task) -> None:
    """Refuse to let a worker close the task that it holds, unless there is evidence that the task is done."""
    from fleet.teams import board, completion
    from fleet.workspaces import sandboxed
    from fleet.workspaces.lookup import require_workspace

    store, me = call.core.records.store, as_worker(call)
    if question := board.open_question(store, task):
        raise completion.unanswered(task, question)
    if me.owns_checkout and me.launch.writes:
        workspace = (
            await sandboxed.snapshot(call.core, require_workspace(call.core.records.store, me).id, call.env)
        ).workspace
        if not completion.has_landed_work_for(task, workspace):
            hint = "hand it in with `complete`; or say why there is none, with `complete --no-change` or `--blocked`"
            raise FleetError(ErrorCode.NOT_DONE, f"cannot close task {task.id}: your work for it has not landed", hint)


def _take_from_its_run(call: Call, task: Task, changes: Json, note: str | None) -> Json:
    """Close or reopen a task. A run that holds it is cancelled, or it would still land its work."""
    from fleet.teams import board

    store = call.core.records.store
    held = board.holder(store, task) if task.requests[1] != call.id else None
    with store.transaction():
        shown = _save(call, task, changes, note)
        if held and held.job:
            call.engine.cancel(store.jobs[held.job], f"{call.caller.name} took its task away")
            call.send_progress(
                {"warning": f"{held.job} was working on task {task.id}, and is cancelled. Its work is kept"}
            )
    return shown


def _changes(call: Call, task: Task, title: str | None, options: Fields) -> Json:
    from fleet.teams import board, pipeline_request

    records, me = call.core.records, call.caller.worker
    changes: Json = {key: value for key, value in {"title": title, **options}.items() if value is not None}
    if title is not None and (not title.strip() or len(title) > _TITLE_CHARS or "\n" in title):
        raise FleetError(
            ErrorCode.USAGE, f"a title is one line of at most {_TITLE_CHARS} characters", "put the rest in --body"
        )
    if len(changes.get("body", "")) > _BODY_CHARS:
        raise FleetError(
            ErrorCode.TOO_LARGE, f"the body is over {_BODY_CHARS:,} characters", "share it with `file add`"
        )
    if not 1 <= changes.get("priority", 1) <= 5:
        raise FleetError(ErrorCode.USAGE, f"the priority is {changes['priority']}", "give 1, the most urgent, to 5")
    if "needs" in changes:
        needs = [] if changes["needs"] == ["none"] else changes["needs"]
        changes["needs"] = board.checked_needs(records.store, task.repository, task.id, needs)
    if chosen := changes.keys() & {"role", "harness", "pipeline"}:
        if me:
            raise FleetError(ErrorCode.FORBIDDEN, f"a worker cannot set a task's {min(chosen)}", "ask your manager")
        if {"role", "pipeline"} <= chosen:
            raise FleetError(ErrorCode.USAGE, "a task names a role or a pipeline, not both", "leave one out")
        changes |= {other: None for key, other in (("role", "pipeline"), ("pipeline", "role")) if key in chosen}
        if name := changes.get("pipeline"):
            pipeline_request.order_for(
                call.core,
                pipeline_request.PipelineRequest(name=name, task="", cwd=pipelines.folder(call)),
                "",
                call.env,
            )
            changes["pipeline"] = pipelines.resolved(call, name)
    is_restricted = me is not None and (not me.launch.writes or me.launch.network != "open")
    if me and changes.keys() & {"title", "body"} and (is_restricted or task.role or task.pipeline):
        changes["needs_approval"] = True  # Or a reviewer could have a builder do what it may not do itself.
    return changes


def _save(call: Call, task: Task, changes: Json, note: str | None = None) -> Json:
    from fleet.teams import board

    records = call.core.records
    if len(note or "") > _NOTE_CHARS:
        raise FleetError(
            ErrorCode.TOO_LARGE, f"a note has at most {_NOTE_CHARS:,} characters", "share more with `scratch add`"
        )
    if task.requests[1] != call.id:
        notes = board.noted(task, call.caller.name, note)
        task = task.model_copy(update={**changes, "notes": notes, "requests": (task.requests[0], call.id)})
        records.store.tasks.save(task)
        records.changes.notify(board.WATCHED)
    return _shown(call, task)


def _listed(call: Call, tasks: list[Task], limit: int) -> Json:
    if len(tasks) > limit:
        call.send_progress({"info": f"only {limit} of {len(tasks)} are shown"})
    return {"tasks": [_view(call, task) for task in tasks[: max(0, limit)]]}


def _shown(call: Call, task: Task) -> Json:
    return {"task": {**_view(call, task), "body": task.body, "notes": task.notes}}


def _view(call: Call, task: Task) -> Json:
    from fleet.teams import board

    store = call.core.records.store
    return {
        **task.model_dump(include={"id", "title", "priority", "needs", "role", "harness", "pipeline"}),
        "state": board.state(store, task),
        "claimedBy": (held := board.holder(store, task)) and (held.job or held.by),
        "question": (question := board.open_question(store, task)) and pipelines.question_view(question),
        "reason": task.reason.model_dump() if task.reason and task.state == "failed" else None,
        "pullRequest": task.pull_request,
        "createdBy": task.created_by,
        "createdAt": views.moment(task.created_at),
    }
