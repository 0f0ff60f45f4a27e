"""Adds up what a job has spent, and lists the budgets that a job's workers are under.

A job's total includes its child jobs, so a drain's budget counts all of its pipelines.
"""

from __future__ import annotations

from typing import NamedTuple

from pydantic import BaseModel

from fleet.errors import ErrorCode
from fleet.model.job import Job
from fleet.model.reason import Reason
from fleet.model.usage import Usage
from fleet.model.worker import Worker
from fleet.reconcile.budgets import amount_of, describe_amount
from fleet.store.database import Store


class JobLimits(BaseModel):
    """Holds the part of any job's parameters that sets its budget."""

    max_cost: float | None = None
    max_tokens: int | None = None
    max_minutes: float | None = None


class JobLimit(NamedTuple):
    """Describes a job's limit on cost or on tokens, and how much of it is spent."""

    job: Job
    # This is "cost" or "tokens".
    unit: str
    limit: float
    spent: float

    @property
    def left(self) -> float:
        """Return the dollars or tokens that remain, which is 0 or less once the limit is reached."""
        return self.limit - self.spent

    def reason(self, *, subject: str | None = None) -> Reason:
        """Return the reason why the limit stops work. Its sentence begins with `subject`, or else names the job."""
        subject = subject or f"the {self.job.kind} {self.job.id}"
        flag = "--max-cost USD" if self.unit == "cost" else "--max-tokens N"
        command = "task drain" if self.job.kind == "drain" else f"pipeline resume {self.job.id}"
        return Reason(
            code=ErrorCode.BUDGET,
            message=f"{subject} has used up its budget of {describe_amount(self.unit, self.limit)}",
            hint=f"to go on with a larger budget: agent_fleet {command} {flag}",
        )


def total(store: Store, job: Job) -> Usage:
    """Return all that the workers of a job and of its child jobs have used, also in failed or running turns."""
    ended, active = _ended_and_active(store, job)
    return Usage.sum_of([*ended, *(own_total(store, each) for each in active)])


def own_total(store: Store, job: Job) -> Usage:
    """Return what a job's own workers have used, without its child jobs."""
    if not job.spending:  # Release 0.1.0 recorded usage only in finished steps.
        return sum((Usage(**step.result.get("usage", {})) for step in store.steps.of(job.id)), Usage())
    return sum(by_spawn(store, job).values(), Usage())


def by_spawn(store: Store, job: Job) -> dict[str, Usage]:
    """Return what each of a job's spawns has used. The figure is the latest one while the worker has a record."""
    spending = dict(job.spending)
    for worker in filter(None, map(store.worker_of_spawn, job.spending)):
        spending[worker.spawn_id] = worker.spent + worker.spent_by_children
    return spending


def with_ancestors(store: Store, job: Job | None) -> list[Job]:
    """Return a job and the jobs that it was started by, the outermost first."""
    jobs: list[Job] = []
    while job:
        jobs.insert(0, job)
        # A job that follows a pull request has no parent, and names the run that pays for it instead.
        above = job.parent or job.params.get("paid_by")
        job = store.jobs.get(above) if above else None
    return jobs


def limits_of(store: Store, job: Job) -> list[JobLimit]:
    """Return the limits on cost and tokens that a job sets itself."""
    given = JobLimits.model_validate(job.params)
    limits = {unit: limit for unit, limit in (("cost", given.max_cost), ("tokens", given.max_tokens)) if limit}
    used = total(store, job) if limits else Usage()
    return [JobLimit(job, unit, limit, spent=amount_of(unit, used)) for unit, limit in limits.items()]


def live_workers(store: Store, job: Job) -> list[Worker]:
    """Return the workers that a job or one of its child jobs has given a turn, and that have not ended."""
    live_spawns = store.live_runs()
    _, active = _ended_and_active(store, job)
    spawns = {spawn for each in active for spawn in each.spending if spawn in live_spawns}
    return [worker for worker in map(store.worker_of_spawn, sorted(spawns)) if worker]


def _ended_and_active(store: Store, job: Job) -> tuple[list[Usage], list[Job]]:
    """Split a job and its descendants into the usage of those that can spend no more, and the others' records."""
    cache = store.spending.of_ended_jobs
    ended, active = [], []
    for job_id, is_open in store.spending.jobs_below(job.id).items():
        if is_open or job_id not in cache:
            cache.pop(job_id, None)
            each = store.jobs[job_id]
            if is_open or any(map(store.is_live, each.spending)):
                active.append(each)
                continue
            cache[job_id] = own_total(store, each)
        ended.append(cache[job_id])
    return ended, active
