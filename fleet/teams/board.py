"""Holds the rules of the task board. No function here awaits, so only one of two competing claims succeeds."""

from __future__ import annotations

import time

import fleet.old_daemon  # noqa: F401
from fleet.errors import ErrorCode, FleetError
from fleet.model.job import OpenQuestion
from fleet.model.reason import Reason
from fleet.model.team import Claim, Task
from fleet.model.worker import Worker
from fleet.store.database import Store
from fleet.workers.records import Records

# The topic under which a change to any board is published.
WATCHED = "[board]"
MOST_OPEN_TASKS = 5000
NOTE_CHARS = 4000
_KEPT_NOTES = 50


def find(store: Store, repository: str, task_id: str) -> Task:
    """Return a task on a repository's board, by its number with or without `#`."""
    task = store.tasks.get(task_id.removeprefix("#"))
    if task is None or task.repository != repository:
        message = f"this repository's board has no task {task_id[:40]!r}"
        raise FleetError(ErrorCode.UNKNOWN_TASK, message, "see `agent_fleet task list --all`")
    return task


def holder(store: Store, task: Task) -> Claim | None:
    """Return the claim on an open task, or None if the job or the worker that made the claim has ended."""
    claim = task.claim if task.state == "open" else None
    if claim and claim.job:
        job = store.jobs.get(claim.job)
        return claim if job and job.is_open else None
    return claim if claim and (not claim.spawn_id or store.is_live(claim.spawn_id)) else None


def open_question(store: Store, task: Task) -> OpenQuestion | None:
    """Return the question that a task's worker waits on, if there is one."""
    held = holder(store, task)
    if held and held.job:
        return next((each for each in store.jobs[held.job].questions if not store.mail.answer_to(each.id)), None)
    worker = store.worker_of_spawn(held.spawn_id) if held and held.spawn_id else None
    return OpenQuestion(worker=worker.id, **dict(worker.question)) if worker and worker.question else None


def held_by(store: Store, worker: Worker) -> list[Task]:
    """Return the open tasks that a worker has claimed, or that its manager has claimed for it."""
    tasks = store.tasks.of(worker.launch.repository, only_open=True)
    return [task for task in tasks if task.state == "open" and task.claim and task.claim.spawn_id == worker.spawn_id]


def held_by_job(store: Store, task_id: str | None, job_id: str) -> Task | None:
    """Return the task that a job has claimed, or None if the task has since been closed, failed or reopened."""
    task = store.tasks.get(task_id or "")
    return task if task and task.state == "open" and task.claim and task.claim.job == job_id else None


def close(records: Records, task: Task, *, by: str, note: str) -> None:
    """Close a task, with a note that gives the evidence."""
    notes = notes_with(task, by, note[:NOTE_CHARS])
    records.store.tasks.update(task.id, state="closed", reason=None, notes=notes, ended_at=time.time())
    records.changes.notify(WATCHED)


def fail(records: Records, task: Task, *, by: str, reason: Reason) -> None:
    """Mark a task as failed, and keep the cause and its fix on it."""
    reason = reason.model_copy(update={"message": reason.message[:NOTE_CHARS].strip()})
    note = f"{reason.message}\n{reason.hint}".strip()
    notes = notes_with(task, by, note)
    records.store.tasks.update(task.id, state="failed", reason=reason, notes=notes, ended_at=time.time())
    records.changes.notify(WATCHED)


def put_back(records: Records, task: Task, *, by: str, limit: str) -> None:
    """Leave a task ready after a drain's limit has ended its run, and remember that the run can go on."""
    claim = task.claim and task.claim.model_copy(update={"was_interrupted": True})
    note = f"stopped at {limit}. Its work is kept, and the next drain with the same flags goes on with it"
    records.store.tasks.update(task.id, claim=claim, notes=notes_with(task, by, note))
    records.changes.notify(WATCHED)


def retry_obstacle(store: Store, task: Task) -> FleetError | None:
    """Return the error that says why a task cannot be tried again now, or None if it can."""
    if task.state != "failed":
        current = state(store, task)
        why = f"it is {current}, and has not failed"
        hint = f"see `agent_fleet task show {task.id}`"
        if current == "ready":
            hint = "a drain takes it: agent_fleet task drain"
    elif task.needs_approval:
        why = "it has changes that nobody has approved"
        hint = f"read it with `agent_fleet task show {task.id}`, then: agent_fleet task update {task.id} --approve"
    elif needed := blockers(store, task):
        why = f"it needs {', '.join(needed)} first"
        hint = f"see `agent_fleet task show {needed[0]}`"
    else:
        return None
    return FleetError(ErrorCode.NOT_READY, f"cannot retry task {task.id}: {why}", hint)


def change_needs_approval(task: Task, author: Worker) -> bool:
    """Return whether a person must approve a task after a worker has changed what the task asks for.

    Without approval, a read-only reviewer could have a builder do what the reviewer may not do itself.
    """
    is_restricted = not author.launch.writes or author.launch.network != "open"
    return is_restricted or any(task.routing)


def blockers(store: Store, task: Task) -> list[str]:
    """Return the ids of the tasks that a task needs, and that are not closed."""
    return [other for other in task.needs if store.tasks[other].is_open]


def state(store: Store, task: Task) -> str:
    """Return a task's state as users see it, which also depends on its claim and on the tasks that it needs."""
    if task.state != "open":
        return task.state
    if holder(store, task):
        return "waiting" if open_question(store, task) else "claimed"
    if task.needs_approval:
        return "proposed"
    return "blocked" if blockers(store, task) else "ready"


def by_priority(store: Store, repository: str, *, only_open: bool = True) -> list[Task]:
    """Return a board's tasks, the most urgent first, and among equals the oldest first."""
    return sorted(store.tasks.of(repository, only_open=only_open), key=lambda task: task.priority)


def next_ready(store: Store, repository: str) -> Task | None:
    """Return the most urgent task that can be claimed, if there is one."""
    return next((task for task in by_priority(store, repository) if state(store, task) == "ready"), None)


def claim(store: Store, task: Task, wanted: Claim) -> Task:
    """Claim a ready task, or raise an error that says why the task is not ready. Its holder may repeat the claim."""
    held = holder(store, task)
    if held and held.by == wanted.by and held.spawn_id == wanted.spawn_id:
        return task
    current = state(store, task)
    if current == "ready":
        return store.tasks.update(task.id, claim=wanted)
    if held and current == "waiting":
        why = f"{held.by} has it, and waits for an answer"
        hint = f"see `agent_fleet task show {task.id}`"
    elif held:
        why = f"{held.by} has it"
        hint = "claim another task; `agent_fleet task list --ready` shows those that are ready"
    elif current == "blocked":
        why = f"it needs {', '.join(blockers(store, task))} first"
        hint = "claim another task; `agent_fleet task list --ready` shows those that are ready"
    elif current == "proposed":
        why = "no manager has approved it"
        hint = f"a manager can approve it: agent_fleet task update {task.id} --approve"
    else:
        why = f"it is {current}"
        hint = f"reopen it first: agent_fleet task update {task.id} --reopen"
    raise FleetError(ErrorCode.NOT_READY, f"cannot claim task {task.id}: {why}", hint)


def last_claimed_by(store: Store, worker: Worker) -> Task | None:
    """Return the newest task that a worker has claimed, or that a drain made the worker's workspace for.

    The task may be closed, and the worker may have ended or have been resumed since.
    """
    checkout = worker.launch.checkout

    def is_for_worker(task: Task, claim: Claim) -> bool:
        # The workspace of `spawn --issue` is named after the spawn that claimed the issue's task.
        if claim.spawn_id == worker.spawn_id or (task.issue and checkout and claim.spawn_id == checkout.id):
            return True
        if checkout is None or not (claim.job or task.state == "failed"):
            return False
        # A run's workspace is owned by one of its workers, and those are named after the run.
        return checkout.owner.startswith(f"{claim.job}-") if claim.job else checkout.id == claim.workspace

    tasks = store.tasks.newest(worker.launch.repository, MOST_OPEN_TASKS)
    return next((task for task in tasks if task.claim and is_for_worker(task, task.claim)), None)


def notes_with(task: Task, by: str, note: str | None) -> list[str]:
    """Return a task's notes with a new note appended, if one is given. Only the newest notes are kept."""
    return [*task.notes, f"{by}: {note}"][-_KEPT_NOTES:] if note else task.notes


def resolve_needs(store: Store, task: Task, needs: list[str]) -> list[str]:
    """Return the ids of a task's new dependencies. Refuse an unknown task, and a cycle.

    Each item of `needs` is a task's number, or several with commas between them.
    """
    numbers = [number.strip() for item in needs for number in item.split(",")]
    ids = list(dict.fromkeys(find(store, task.repository, number).id for number in numbers))
    reached = list(ids)
    for other in reached:
        if other == task.id:
            raise FleetError(ErrorCode.USAGE, f"task {task.id} would then wait for itself", "leave that dependency out")
        reached += [each for each in store.tasks[other].needs if each not in reached]
    return ids
