"""Restarts a pipeline run that has ended, so that its workers continue in the run's workspace."""

from __future__ import annotations

import time

from fleet.credentials.saved_environments import SyncedEnvironment
from fleet.jobs import budget
from fleet.jobs.engine import JobEngine, stable_id
from fleet.model.job import Job, Step
from fleet.model.launch import Budget
from fleet.model.team import Task
from fleet.model.usage import Usage
from fleet.reconcile.budgets import amount_of
from fleet.store.database import Store
from fleet.teams.job_params import PipelineParams
from fleet.teams.stage_result import StageResult
from fleet.workers.records import Records


def kept_run(store: Store, task: Task) -> Job | None:
    """Return the last pipeline run of a task, if that run did not finish and its workspace still has a record."""
    job = store.jobs.get(task.claim.job or "") if task.claim else None
    if job is None or job.state not in ("failed", "cancelled"):
        return None
    params = PipelineParams.of(job)
    is_workspace_gone = params.workspace is not None and store.workspaces.get(params.workspace) is None
    has_had_workspace = any(step.key == "workspace" and step.state == "done" for step in store.steps.of(job.id))
    return None if (is_workspace_gone and has_had_workspace) or params.decision else job


def last_drain(store: Store, task: Task) -> Job | None:
    """Return the drain that last took a task, if it still has a record."""
    job = store.jobs.get(task.claim.by) if task.claim else None
    return job if job and job.kind == "drain" else None


def used_up_flag(store: Store, run: Job, limits: Task | PipelineParams) -> str | None:
    """Return the flag that raises a limit on cost or tokens, if a run has spent all that the limit allows."""
    spent = budget.total(store, run)
    if limits.max_cost and amount_of("cost", spent) >= limits.max_cost:
        return "--max-cost USD"
    if limits.max_tokens and amount_of("tokens", spent) >= limits.max_tokens:
        return "--max-tokens N"
    return None


def steps_to_rework(store: Store, job: Job) -> list[str]:
    """Return the finished steps to repeat so that a run's writer gets another turn before the work is judged again.

    The list is empty if the writer's turn comes next anyway, because that turn failed or a loop gets new rounds.
    """
    if job.result.get("loop"):
        return []
    stages = [step for step in store.steps.of(job.id) if step.key.startswith("stage ")]
    results = [StageResult.model_validate(step.result) for step in stages]
    writer = next((result.stage for result in results if result.writes), None)
    turns = [index for index, step in enumerate(stages) if step.key.split()[1] == writer]
    return [step.key for step in stages[turns[-1] :]] if turns else []


def restart(
    engine: JobEngine, job: Job, params: PipelineParams, env: SyncedEnvironment, *, drain: Job | None = None
) -> Job:
    """Run an ended pipeline job again, alone or as a part of `drain`. Call this inside a transaction.

    The details of the job's failure say which of its finished steps are repeated.
    """
    store = engine.core.records.store
    if loop := job.result.get("loop"):
        params.extensions[loop] = params.extensions.get(loop, 0) + 1
    for key in filter(None, [job.result.get("step"), *job.result.get("steps", [])]):
        store.steps.update(Step.id_for(job.id, key), state="failed")
    _leave_spending_behind(store, job, drain)
    clear_worker_budgets(engine.core.records, job)
    job.params = params.model_dump()
    job.warnings = []  # They were about the last try, and may name limits that no longer apply.
    job.parent = drain.id if drain else None
    job.resumed_at = time.time()
    if drain:
        job.manager = drain.manager
        job.mailbox = drain.manager
    return engine.resume(job, env)


def clear_worker_budgets(records: Records, job: Job) -> None:
    """Remove the limits on cost and tokens that a run gave its workers, which were what it had left at the time.

    A resumed worker keeps its earlier limits, and these would stop it although the run has a new budget or none.
    """
    for worker in filter(None, map(records.store.worker_of_spawn, job.spending)):
        with records.workers.changing(worker):
            worker.launch.budget = Budget(turns=worker.launch.budget.turns)
            if worker.launch.choices:
                worker.launch.choices.budget = Budget(turns=worker.launch.choices.budget.turns)


def _leave_spending_behind(store: Store, job: Job, new_drain: Job | None) -> None:
    """Charge a run's earlier spending to its old drain, and credit its new drain with the same amount.

    A drain's total includes all that its runs have ever spent. If a run that has cost $3 moves, the old drain gets an
    entry of $3 and the new drain an entry of -$3, so that neither total changes.
    """
    spent = budget.total(store, job)
    key = f"moved {stable_id(job.id, job.ended_at)}"
    if old_drain := store.jobs.get(job.parent or ""):
        store.jobs.update(old_drain.id, spending={**old_drain.spending, f"{key} out": spent})
    for job_id in (job.id, job.parent or ""):  # These totals were cached as final when the jobs ended.
        store.spending.of_ended_jobs.pop(job_id, None)
    if new_drain:
        credit = Usage(**{name: -amount for name, amount in spent if amount is not None})
        store.jobs.update(new_drain.id, spending={**store.jobs[new_drain.id].spending, f"{key} in": credit})
