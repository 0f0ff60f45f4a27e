"""The task board's rules. Nothing here awaits, so of two claims exactly one wins."""

from __future__ import annotations

from fleet.errors import FleetError
from fleet.store.database import Store
from fleet.store.records import Worker
from fleet.store.teams import Claim, Task

# What to watch for a change to any board.
WATCHED = "[board]"
_KEPT_NOTES = 50


def find(store: Store, repository: str, task_id: str) -> Task:
    task = store.tasks.get(task_id.removeprefix("#"))
    if task is None or task.repository != repository:
        message = f"this repository's board has no task {task_id[:40]!r}"
        raise FleetError("unknown_task", message, "see `agent_fleet task list --all`")
    return task


def holder(store: Store, task: Task) -> Claim | None:
    claim = task.claim if task.state == "open" else None
    if claim and claim.job:
        return claim if (job := store.jobs.get(claim.job)) and job.is_open else None
    return claim if claim and (not claim.spawn_id or store.is_live(claim.spawn_id)) else None


def blockers(store: Store, task: Task) -> list[str]:
    return [other for other in task.needs if store.tasks[other].is_open]


def state(store: Store, task: Task) -> str:
    if task.state != "open":
        return task.state
    if holder(store, task):
        return "claimed"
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
            "blocked": (f"it needs {', '.join(blockers(store, task))} first", "claim another"),
            "proposed": ("no manager has approved it", f"agent_fleet task update {task.id} --approve"),
        }.get(now, (f"it is {now}", f"agent_fleet task update {task.id} --reopen"))
        raise FleetError("not_ready", f"cannot claim task {task.id}: {why}", hint)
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
            raise FleetError("usage", f"task {task_id} would then wait for itself", "leave that dependency out")
        reached += [each for each in store.tasks[other].needs if each not in reached]
    return ids
