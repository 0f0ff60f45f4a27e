"""Records what workers spend, and marks the workers that `reconcile.budgets` says a budget stops."""

from __future__ import annotations

from collections.abc import Iterator

from fleet.model.launch import Budget
from fleet.model.usage import Usage
from fleet.model.worker import Worker
from fleet.reconcile import budgets, reasons
from fleet.workers.authorization import controllers_of
from fleet.workers.records import Records

SET_A_PRICE = "Add the model to `prices` in the config, or limit the tokens instead"


def charge(records: Records, worker: Worker, used: Usage) -> None:
    """Add usage to what a worker and its controllers have spent. The caller is changing the worker's record."""
    worker.spent += used
    for controller in controllers_of(records.store, worker):
        with records.workers.changing(controller, needs_reconcile=False):
            controller.spent_by_children += used


def check(records: Records, worker: Worker) -> None:
    """Mark the workers that a limit now stops, and tell the manager. The caller is changing this worker's record."""
    took_a_turn = _charge_turns(records, worker)
    budget = worker.launch.budget
    # A child of a controller with a budget always has a budget too.
    if not budgets.has_limits(budget):
        return
    controller_ids = [controller.id for controller in controllers_of(records.store, worker)]
    for holder_id in reversed(controller_ids):
        # The record is read again, because a budget further up may just have marked it.
        _enforce(records, records.workers.find(holder_id), worker, took_a_turn=took_a_turn)
    _enforce(records, worker, worker, took_a_turn=took_a_turn)


def for_child(records: Records, budget: Budget, controller: Worker) -> Budget:
    """Return the budget of a new child, which is at most what its controller has left now."""
    return budgets.for_child(budget, records.workers.current(controller))


def workers_below(records: Records, controller: Worker) -> Iterator[Worker]:
    """Yield the live workers that a controller manages, at any depth."""
    if controller.launch.scope != "worker":
        for child in records.store.workers_of(controller):
            yield child
            yield from workers_below(records, child)


def warn_cost_budgets(records: Records, worker: Worker, problem: str, *, has_daily_cost: bool) -> None:
    """Warn the holder of each cost budget over a worker that a price is unknown. `problem` follows the budget's name.

    The caller is changing the worker's record.
    """
    if worker.launch.budget.cost:
        _warn(records, worker, f"--max-cost {problem}. {SET_A_PRICE}")
    elif has_daily_cost:
        _warn(records, worker, f"dailyBudget.cost {problem}. {SET_A_PRICE}")
    for controller in controllers_of(records.store, worker):
        if controller.launch.budget.cost:
            with records.workers.changing(controller, needs_reconcile=False):
                _warn(records, controller, f"--max-cost {problem}. {SET_A_PRICE}")


def _warn(records: Records, worker: Worker, text: str) -> None:
    # The caller of `run` and a job show their worker's warnings themselves.
    if records.history.warn(worker, text) and not worker.tethered and not worker.launch.job:
        records.inboxes.tell_manager(worker, "notice", f"warning: {text}")


def _charge_turns(records: Records, worker: Worker) -> bool:
    """Add the worker's new turns to its controllers' records, and say whether there were any."""
    new_turns = worker.turns - worker.turns_charged
    if new_turns <= 0:
        return False
    worker.turns_charged = worker.turns
    for controller in controllers_of(records.store, worker):
        with records.workers.changing(controller, needs_reconcile=False):
            controller.turns_by_children += new_turns
    return True


def _enforce(records: Records, holder: Worker, active: Worker, *, took_a_turn: bool) -> None:
    """If the holder's budget is used up, mark it and the workers below it. `active` has just had an event."""
    exhaustion = budgets.exhaustion_of(holder)
    if exhaustion is None:
        return
    has_open_messages = bool(records.store.open_messages(active.spawn_id))
    if exhaustion.stops_active_worker(active, has_open_messages=has_open_messages):
        _mark(records, active, holder=holder, flag=exhaustion.flag)
    if exhaustion.stops_other_workers(took_a_turn=took_a_turn):
        for other in (holder, *workers_below(records, holder)):
            if other.id != active.id and not other.over_budget and other.ended_at is None:
                with records.workers.changing(other):
                    _mark(records, other, holder=holder, flag=exhaustion.flag)


def _mark(records: Records, worker: Worker, *, holder: Worker, flag: str) -> None:
    """Record that a budget stops this worker. Reconcile then interrupts its turn, and refuses its messages."""
    if worker.over_budget:
        return
    records.changes.needs_reconcile.set()
    if worker.id != holder.id:
        worker.over_budget = f"{flag}, which it shares with {holder.id}"
        return
    worker.over_budget = flag
    records.inboxes.tell_manager(worker, "notice", reasons.over_budget(worker).message, f"{worker.spawn_id}-budget")
