"""task, and its family: one board for each repository."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, TypedDict, Unpack

from fleet.commands import landing, pipelines, views
from fleet.commands.common import Timeout, check_command, find_own
from fleet.commands.registry import Arg, Call, command
from fleet.errors import FleetError
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.store.teams import Task

_TITLE_CHARS, _BODY_CHARS, _NOTE_CHARS, _MOST_OPEN, _LISTED = 200, 100_000, 4000, 5000, 200

TaskId = Annotated[str, Arg("The task's number.")]
Note = Annotated[str | None, Arg("Added to its notes.", "TEXT")]


class Fields(TypedDict, total=False):
    body: Annotated[str | None, Arg("The details.", "TEXT", from_file=True)]
    priority: Annotated[int | None, Arg("From 1, the most urgent, to 5. By default, 3.", "N")]
    needs: Annotated[list[str] | None, Arg("Tasks that must be closed first; or `none`.", "ID")]
    role: Annotated[str | None, Arg("For a drain. Not a worker's to set.", "NAME")]
    harness: Annotated[str | None, Arg("Likewise.", "NAME")]
    pipeline: Annotated[str | None, Arg("Likewise, in place of a role.", "NAME")]


@command("task create", gives="task", scope="worker")
async def create(call: Call, title: Annotated[str, Arg("One line.")], **options: Unpack[Fields]) -> Json:
    """Put a task on this repository's board."""
    from fleet.store.teams import Task

    table, now = call.fleet.ledger.store.tasks, call.fleet.ledger.now()
    if repeated := next((task for task in table.newest(call.repository, 50) if task.requests[0] == call.id), None):
        return _shown(call, repeated)
    if table.count_open(call.repository) >= _MOST_OPEN:
        raise FleetError("too_large", f"the board has {_MOST_OPEN:,} open tasks", "close some")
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

    store = call.fleet.ledger.store
    tasks = board.in_order(store, call.repository, only_open=not all)
    return _listed(call, [task for task in tasks if not ready or board.state(store, task) == "ready"], limit)


@command("task show", gives="task", scope="worker", reads=True)
async def show(call: Call, id: TaskId) -> Json:
    """Show a task, with its notes."""
    return _shown(call, _find(call, id))


@command("task search", gives="tasks", scope="worker", reads=True)
async def search(call: Call, query: Annotated[str, Arg("Words that must all be there.")]) -> Json:
    """Find tasks, open or closed, by their title, body and notes."""
    words, tasks = query.casefold().split(), call.fleet.ledger.store.tasks.of(call.repository)[::-1]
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
    from fleet.store.teams import Claim
    from fleet.teams import board

    store, holder = call.fleet.ledger.store, find_own(call, worker, "claim for") if worker else call.caller.worker
    if holder:
        call.fleet.ledger.check_is_live(holder, "claim for")
    repeated = (t for t in store.tasks.of(call.repository, only_open=True) if t.claim and t.claim.request == call.id)
    if (task := next(repeated, None) or (_find(call, id) if id else board.next_ready(store, call.repository))) is None:
        raise FleetError("not_ready", "no task is ready", "see `agent_fleet task list`")
    wanted = Claim(
        by=holder.id if holder else call.caller.name, spawn_id=holder.spawn_id if holder else None, request=call.id
    )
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
    task = _find(call, id)
    if approve and call.caller.worker:
        raise FleetError("forbidden", "a worker cannot approve a task", "ask your manager")
    changes = _changes(call, task, title, options) | ({"needs_approval": False} if approve else {})
    if changes or reopen:
        _check_is_free(call, task)
    return _save(call, task, changes | ({"state": "open", "claim": None} if reopen else {}), note)


@command("task close", gives="task", scope="worker")
async def close(call: Call, id: TaskId, *, note: Note = None) -> Json:
    """Close a task, which frees those that need it."""
    _check_is_free(call, task := _find(call, id))
    return _save(call, task, {"state": "closed"}, note)


@command("task drain", gives="run tasks")
async def drain(
    call: Call,
    *,
    workers: Annotated[int, Arg("How many tasks at once.", "N")] = 2,
    role: Annotated[str, Arg("For a task that names no role or pipeline.", "NAME")] = "builder",
    pipeline: Annotated[str | None, Arg("For such a task, in place of --role.", "NAME")] = None,
    harness: pipelines.Harness = None,
    mode: landing.Mode = None,
    check: landing.MoreChecks = None,
    detach: pipelines.Detach = False,
    timeout: Timeout = None,
) -> Json:
    """Work through the ready tasks, each in a private workspace, and land each one's work.

    A task that needs another sees that one's work only if it was merged, as by --mode direct.
    """
    from fleet.config.keys import MODES, split_mode
    from fleet.errors import unknown
    from fleet.store.jobs import Job
    from fleet.teams import orders

    check_command(check)
    if not 1 <= workers <= 100:
        raise FleetError("usage", f"--workers is {workers}", "give a number from 1 to 100")
    if mode and split_mode(mode)[0] not in MODES:
        raise unknown("mode", mode, MODES)
    store, facts = call.fleet.ledger.store, {"harness": harness, "mode": mode, "check": check}
    request = orders.Request.model_validate(
        {"name": pipeline, "roles": [role], "task": "", "cwd": pipelines.folder(call), **facts}
    )
    orders.order_for(call.fleet, request, "", call.env)
    given = {**request.model_dump(), "workers": workers}
    own = {"manager": call.caller.name, "mailbox": call.caller.mailbox, "repository": call.repository}
    job = Job.model_validate(
        {"id": f"drain-{call.id[:8]}", "kind": "drain", "given": given, "started_at": call.sent_at, **own}
    )
    job = pipelines.under_way(call, "drain", given) or call.fleet.jobs.start(job, call.env)
    call.leave_running()

    def shown(job: Job) -> Json:
        tasks = [task for task in store.tasks.of(job.repository) if task.claim and task.claim.by == job.id]
        return {"run": pipelines.view(store, job), **_listed(call, tasks, _MOST_OPEN)}

    return await pipelines.follow(call, job, shown, detach=detach, timeout=timeout)


def _find(call: Call, task_id: str) -> Task:
    from fleet.teams import board

    return board.find(call.fleet.ledger.store, call.repository, task_id)


def _check_is_free(call: Call, task: Task) -> None:
    from fleet.teams import board

    store = call.fleet.ledger.store
    if (me := call.caller.worker) is None:
        return
    held = board.holder(store, task)
    holder = held and store.worker_of_spawn(held.spawn_id or "")
    is_its_own = (holder.id == me.id or call.manages(holder)) if holder else not held and task.created_by == me.id
    if not is_its_own and (held or me.launch.scope == "worker") and task.requests[1] != call.id:
        raise FleetError("not_yours", f"task {task.id} is not yours", "claim it first, or only add a note")


def _changes(call: Call, task: Task, title: str | None, options: Fields) -> Json:
    from fleet.teams import board, orders

    ledger, me = call.fleet.ledger, call.caller.worker
    changes: Json = {key: value for key, value in {"title": title, **options}.items() if value is not None}
    if title is not None and (not title.strip() or len(title) > _TITLE_CHARS or "\n" in title):
        raise FleetError("usage", f"a title is one line of at most {_TITLE_CHARS} characters", "put the rest in --body")
    if len(changes.get("body", "")) > _BODY_CHARS:
        raise FleetError("too_large", f"the body is over {_BODY_CHARS:,} characters", "share it with `file add`")
    if not 1 <= changes.get("priority", 1) <= 5:
        raise FleetError("usage", f"the priority is {changes['priority']}", "give 1, the most urgent, to 5")
    if "needs" in changes:
        needs = [] if changes["needs"] == ["none"] else changes["needs"]
        changes["needs"] = board.checked_needs(ledger.store, task.repository, task.id, needs)
    if chosen := changes.keys() & {"role", "harness", "pipeline"}:
        if me:
            raise FleetError("forbidden", f"a worker cannot set a task's {min(chosen)}", "ask your manager")
        if {"role", "pipeline"} <= chosen:
            raise FleetError("usage", "a task names a role or a pipeline, not both", "leave one out")
        changes |= {other: None for key, other in (("role", "pipeline"), ("pipeline", "role")) if key in chosen}
        if name := changes.get("pipeline"):
            orders.order_for(call.fleet, orders.Request(name=name, task="", cwd=pipelines.folder(call)), "", call.env)
            changes["pipeline"] = pipelines.resolved(call, name)
    if me and (words := changes.keys() & {"title", "body"}):
        changes |= {key: ledger.redact(me, changes[key]) for key in words}
        # Or a reviewer could have a builder do what it may not do itself.
        if not me.launch.writes or me.launch.network != "open" or task.role or task.pipeline:
            changes["needs_approval"] = True
    return changes


def _save(call: Call, task: Task, changes: Json, note: str | None = None) -> Json:
    from fleet.teams import board

    ledger, me = call.fleet.ledger, call.caller.worker
    if len(note or "") > _NOTE_CHARS:
        raise FleetError("too_large", f"a note has at most {_NOTE_CHARS:,} characters", "share more with `scratch add`")
    if task.requests[1] != call.id:
        notes = board.noted(task, call.caller.name, note and (ledger.redact(me, note) if me else note))
        task = task.model_copy(update={**changes, "notes": notes, "requests": (task.requests[0], call.id)})
        ledger.store.tasks.save(task)
        ledger.wake(board.WATCHED)
    return _shown(call, task)


def _listed(call: Call, tasks: list[Task], limit: int) -> Json:
    if len(tasks) > limit:
        call.note({"info": f"only {limit} of {len(tasks)} are shown"})
    return {"tasks": [_view(call, task) for task in tasks[: max(0, limit)]]}


def _shown(call: Call, task: Task) -> Json:
    return {"task": {**_view(call, task), "body": task.body, "notes": task.notes}}


def _view(call: Call, task: Task) -> Json:
    from fleet.teams import board

    store = call.fleet.ledger.store
    return {
        **task.model_dump(include={"id", "title", "priority", "needs", "role", "harness", "pipeline"}),
        "state": board.state(store, task),
        "claimedBy": (held := board.holder(store, task)) and (held.job or held.by),
        "pullRequest": task.pull_request,
        "createdBy": task.created_by,
        "createdAt": views.moment(task.created_at),
    }
