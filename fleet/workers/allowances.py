"""Works out the figures that the gateway checks each call against: every budget, and what is spent of it."""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Iterator, Sequence

from fleet.config.keys import Config
from fleet.metering.allowances import Allowance, SpawnPricing, likely_cost
from fleet.model.reason import Reason
from fleet.model.worker import Worker
from fleet.reconcile import budgets, reasons
from fleet.store.database import Store
from fleet.workers import job_budgets
from fleet.workers.authorization import controllers_of
from fleet.workers.budgets import workers_below
from fleet.workers.charges import model_of
from fleet.workers.records import Records


def all_limits(records: Records, config: Config) -> list[Allowance]:
    """Return the limits of the fleet, of the open jobs and of the workers that are awake, the outer ones first."""
    awake = records.workers.awake_cache
    return [
        *daily_limits(records.store, config, awake.matching(_has_unpriced_calls)),
        *_job_limits(records),
        *_worker_limits(records, awake.matching(_has_budget)),
    ]


def daily_limits(store: Store, config: Config, awake: Sequence[Worker] = ()) -> list[Allowance]:
    """Return the limits of the fleet's daily budget. Unpriced calls of the `awake` workers count at a likely price."""
    limits = {unit: limit for unit, limit in config.daily_budget if limit}
    if not limits:
        return []
    midnight = datetime.datetime.combine(datetime.date.today(), datetime.time())
    used = store.spending.total(since=midnight.timestamp())
    resets_at = (midnight + datetime.timedelta(days=1)).timestamp()
    allowances = []
    for unit, limit in limits.items():
        reason = budgets.over_daily_budget(unit, limit)
        allowance = _allowance(unit, limit, spent=budgets.amount_of(unit, used), workers=awake, reason=reason)
        allowance["spawns"] = None
        allowance["resetsAt"] = resets_at
        allowances.append(allowance)
    return allowances


def limits_for(workers: Sequence[Worker], limits: Iterable[Allowance]) -> list[Allowance]:
    """Return the limits that apply to these workers, without the ids of the other spawns that share a limit."""
    own = {worker.spawn_id for worker in workers}
    found: list[Allowance] = []
    for limit in limits if own else ():
        if limit["spawns"] is None:
            found.append(limit)
        elif spawns := [spawn for spawn in limit["spawns"] if spawn in own]:
            found.append({**limit, "spawns": spawns})
    return found


def pricing_of(worker: Worker) -> SpawnPricing:
    """Return what a worker's harness has said about its models and their costs."""
    return {"model": model_of(worker), "reportedRates": worker.metering.reported_rates}


def _job_limits(records: Records) -> Iterator[Allowance]:
    store = records.store
    jobs = {each.id: each for job in store.jobs.open() for each in job_budgets.with_ancestors(store, job)}
    for job in jobs.values():
        for limit in job_budgets.limits_of(store, job):
            team = _with_workers_below(records, job_budgets.live_workers(store, job))
            yield _allowance(limit.unit, limit.limit, spent=limit.spent, workers=team, reason=limit.reason())


def _has_unpriced_calls(worker: Worker) -> bool:
    return bool(worker.metering.unpriced_calls)


def _has_budget(worker: Worker) -> bool:
    return bool(worker.launch.budget.cost or worker.launch.budget.tokens)


def _worker_limits(records: Records, limited: Sequence[Worker]) -> Iterator[Allowance]:
    # A child of a controller with a budget always has a budget too. The controller may be hibernated meanwhile.
    holders = {
        holder.id: holder
        for worker in limited
        for holder in (*reversed(list(controllers_of(records.store, worker))), worker)
    }
    for holder in holders.values():
        used = holder.spent + holder.spent_by_children
        for unit, limit in (("cost", holder.launch.budget.cost), ("tokens", holder.launch.budget.tokens)):
            if limit:
                reason = reasons.over_budget(holder, flag=budgets.flag_of(unit, limit))
                team = _with_workers_below(records, [holder])
                yield _allowance(unit, limit, spent=budgets.amount_of(unit, used), workers=team, reason=reason)


def _with_workers_below(records: Records, workers: Iterable[Worker]) -> list[Worker]:
    return list({each.id: each for worker in workers for each in (worker, *workers_below(records, worker))}.values())


def _allowance(unit: str, limit: float, *, spent: float, workers: Sequence[Worker], reason: Reason) -> Allowance:
    if unit == "cost":
        spent += sum(
            likely_cost(call.tokens, worker.metering.reported_rates.get(call.model), is_self_hosted=call.is_self_hosted)
            for worker in workers
            for call in worker.metering.unpriced_calls
        )
    return {
        "unit": unit,
        "limit": limit,
        "spent": spent,
        "spawns": [worker.spawn_id for worker in workers],
        "resetsAt": None,
        "message": reason.message,
        "hint": reason.hint,
    }
