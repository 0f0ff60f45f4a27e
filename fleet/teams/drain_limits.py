"""Says whether a drain has reached one of its limits, and names that limit for messages."""

from __future__ import annotations

import time

from fleet.jobs import budget
from fleet.model.job import Job, Step
from fleet.store.database import Store
from fleet.teams.job_params import DrainParams
from fleet.workers.core import Core


def spending_limit(core: Core, drain: Job) -> str | None:
    """Return the name of the limit on cost or tokens that a drain has reached, or None if it may spend more."""
    if core.accounting.daily_refusal():
        return "the fleet's dailyBudget"
    params = DrainParams.of(drain)
    if not (params.max_cost or params.max_tokens):
        return None
    store = core.records.store
    if not budget.JobBudget(core.records, store.jobs[drain.id]).is_used_up():
        return None
    spent = budget.total(store, store.jobs[drain.id])
    if params.max_tokens and spent.input_tokens + spent.output_tokens >= params.max_tokens:
        return f"the drain's limit of {params.max_tokens:,} tokens"
    return f"the drain's limit of ${params.max_cost or 0:g}"


def time_limit(drain: Job) -> str:
    """Return the name of a drain's limit on time."""
    minutes = DrainParams.of(drain).max_minutes or 0
    return "the drain's limit of 1 minute" if minutes == 1 else f"the drain's limit of {minutes:g} minutes"


def seconds_left(drain: Job) -> float | None:
    """Return for how long a drain may still run, or None if it has no limit on time."""
    minutes = DrainParams.of(drain).max_minutes
    return (drain.resumed_at or drain.started_at) + 60 * minutes - time.time() if minutes else None


def is_moving_a_branch(store: Store, run: Job) -> bool:
    """Return whether a run's landing has passed its checks and has begun to put the work on its branch.

    Cancelling the run at that point would leave a task ready although its work has landed.
    """
    landings = [job for job in store.jobs.of(run.id) if job.state in ("active", "done")]
    steps = (step for landing in landings for step in store.steps.of(landing.id))
    is_landing = any(step.key == "land" for step in store.steps.of(run.id, only_open=True))
    return run.state == "active" and is_landing and any(map(_is_past_checks, steps))


def _is_past_checks(step: Step) -> bool:
    # In a batch, another landing moves the branch before this landing gets its own `move` step.
    has_passed_in_batch = step.key.startswith("checks ") and step.state == "done" and "batch" in step.result
    return has_passed_in_batch or step.key.startswith("move ")
