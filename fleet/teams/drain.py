"""A drain, as a job: it starts a pipeline for each ready task, a few at a time, until none is left."""

from __future__ import annotations

from fleet.errors import FleetError
from fleet.store.teams import Claim, Task
from fleet.teams import board, orders
from fleet.wire import Json
from fleet.workers.jobs import Run, token_of


async def carry_out(run: Run) -> Json:
    store, job = run.store, run.job

    def top_up() -> bool | None:
        while len(store.jobs.of(job.id, only_open=True)) < job.given["workers"]:
            # One that was cancelled is ready again, but not for this drain.
            tried = {child.given["board_task"] for child in store.jobs.of(job.id) if child.state == "cancelled"}
            ready = (
                t
                for t in board.in_order(store, job.repository)
                if t.id not in tried and board.state(store, t) == "ready"
            )
            if (task := next(ready, None)) is None:
                break
            _begin(run, task)
        return None if store.jobs.of(job.id, only_open=True) else True

    await run.fleet.ledger.until([job.id, board.WATCHED], top_up)
    tasks = [task for task in store.tasks.of(job.repository) if task.claim and task.claim.by == job.id]
    closed, failed = ([task.id for task in tasks if task.state == state] for state in ("closed", "failed"))
    left = [task.id for task in board.in_order(store, job.repository) if task.id not in failed]
    result = {
        "summary": f"tasks: {len(closed)} done, {len(failed)} failed, {len(left)} left",
        "tasks": [t.id for t in tasks],
    }
    if failed:
        raise FleetError("tasks_failed", str(result["summary"]), f"see `agent_fleet task show {failed[0]}`", **result)
    return result


def _begin(run: Run, task: Task) -> None:
    store, given = run.store, run.job.given
    job_id = f"task-{task.id}-{token_of(run.job.id, task.id, len(store.jobs.of(run.job.id)))[:6]}"
    name = task.pipeline or (None if task.role else given["name"])
    text = "\n\n".join(filter(None, [task.title, task.body]))
    wanted = {"task": text, "name": name, "roles": [task.role] if task.role else given["roles"], "worktree": True}
    request = orders.Request.model_validate({**given, **wanted, "harness": task.harness or given["harness"]})
    with store.transaction():
        task = board.claim(store, task, Claim(by=run.job.id, job=job_id))
        try:
            order = orders.order_for(run.fleet, request, job_id, run.env)
            order.board_task = task.id
            orders.plan(run.fleet, order, run.env)
            orders.start(run.fleet, job_id, order, run.job.manager, run.env, parent=run.job.id)
        except FleetError as error:
            store.tasks.update(
                task.id, state="failed", notes=board.noted(task, run.job.id, f"{error.message} ({error.hint})")
            )
