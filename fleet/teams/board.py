"""The task board's rules. Nothing here awaits, so of two claims exactly one wins."""

from __future__ import annotations

import fleet.old_daemon  # noqa: F401
from fleet.errors import ErrorCode, FleetError
from fleet.model.job import OpenQuestion
from fleet.model.reason import Reason
from fleet.model.team import Claim, Task
from fleet.model.worker import Worker
from fleet.store.database import Store
from fleet.workers.records import Records

# What to watch for a change to any board.
WATCHED = "[board]"
_KEPT_NOTES, _NOTE_CHARS = 50, 4000


def find(store: Store, repository: str, task_id: str) -> Task:
    task = store.tasks.get(task_id.removeprefix("#"))
    if task is None or task.repository != repository:
        message = f"this repository's board has no task {task_id[:40]!r}"
        raise FleetError(ErrorCode.UNKNOWN_TASK, message, "see `agent_fleet task list --all`")
    return task


def holder(store: Store, task: Task) -> Claim | None:
    claim = task.claim if task.state == "open" else None
    if claim and claim.job:
        return claim if (job := store.jobs.get(claim.job)) and job.is_open else None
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
    """Return a job's task, unless it has been closed, failed or given back since the job claimed it."""
    task = store.tasks.get(task_id or "")
    return task if task and task.state == "open" and task.claim and task.claim.job == job_id else None


def close(records: Records, task: Task, by: str, note: str) -> None:
    """Close a task, with a note that gives the evidence."""
    records.store.tasks.update(task.id, state="closed", reason=None, notes=noted(task, by, note[:_NOTE_CHARS]))
    records.changes.notify(WATCHED)


def fail(records: Records, task: Task, by: str, reason: Reason) -> None:
    """Mark a task as failed, and keep the cause and its fix on it."""
    reason = reason.model_copy(update={"message": reason.message[:_NOTE_CHARS].strip()})
    note = f"{reason.message}\n{reason.hint}".strip()
    records.store.tasks.update(task.id, state="failed", reason=reason, notes=noted(task, by, note))
    records.changes.notify(WATCHED)


def blockers(store: Store, task: Task) -> list[str]:
    return [other for other in task.needs if store.tasks[other].is_open]


def state(store: Store, task: Task) -> str:
    if task.state != "open":
        return task.state
    if holder(store, task):
        return "waiting" if open_question(store, task) else "claimed"
    return "proposed" if task.needs_approval else "blocked" if blockers(store, task) else "ready"


def in_order(store: Store, repository: str, *, only_open: bool = True) -> list[Task]:
    return sorted(store.tasks.of(repository, only_open=only_open), key=lambda task: task.priority)


def next_ready(store: Store, repository: str) -> Task | None:
    return next((task for task in in_order(store, repository) if state(store, task) == "ready"), None)


def claim(store: Store, task: Task, wanted: Claim) -> Task:
    held, now = holder(store, task), state(store, task)
    if held and (held.by, held.spawn_id) == (wanted.by, wanted.spawn_id):
        return task
    if now != "ready":
        why, hint = {
            "claimed": (f"{held and held.by} has it", "claim another"),
            "waiting": (
                f"{held and held.by} has it, and waits for an answer",
                f"see `agent_fleet task show {task.id}`",
            ),
            "blocked": (f"it needs {', '.join(blockers(store, task))} first", "claim another"),
            "proposed": ("no manager has approved it", f"agent_fleet task update {task.id} --approve"),
        }.get(now, (f"it is {now}", f"agent_fleet task update {task.id} --reopen"))
        raise FleetError(ErrorCode.NOT_READY, f"cannot claim task {task.id}: {why}", hint)
    return store.tasks.update(task.id, claim=wanted)


def last_claimed_by(store: Store, worker: Worker) -> Task | None:
    """Even if it has closed it, or has ended since."""
    tasks = store.tasks.newest(worker.launch.repository, 1000)
    return next((task for task in tasks if task.claim and task.claim.spawn_id == worker.spawn_id), None)


def noted(task: Task, by: str, note: str | None) -> list[str]:
    return [*task.notes, f"{by}: {note}"][-_KEPT_NOTES:] if note else task.notes


def checked_needs(store: Store, repository: str, task_id: str, needs: list[str]) -> list[str]:
    ids = list(dict.fromkeys(find(store, repository, each.strip()).id for one in needs for each in one.split(",")))
    reached = list(ids)
    for other in reached:
        if other == task_id:
            raise FleetError(ErrorCode.USAGE, f"task {task_id} would then wait for itself", "leave that dependency out")
        reached += [each for each in store.tasks[other].needs if each not in reached]
    return ids
