"""Counts what workers spend, and holds each to its budget."""

from __future__ import annotations

from fleet.store.records import Budget, Usage, Worker
from fleet.workers import reasons
from fleet.workers.ledger import Ledger


def charge(ledger: Ledger, worker: Worker, used: Usage) -> None:
    """Add usage to what a worker has spent. The caller is changing the worker's record."""
    worker.spent += used


def check(ledger: Ledger, worker: Worker) -> None:
    """Mark a worker that has reached a limit, and tell its manager."""
    budget, spent = worker.launch.budget, worker.spent
    # The last turn may finish its tool calls, and its reply.
    is_between_turns = worker.expects_turn or not ledger.store.open_messages(worker.spawn_id) if budget.turns else False
    reached = {
        f"--max-cost {budget.cost}": budget.cost and (spent.cost_usd or 0) >= budget.cost,
        f"--max-tokens {budget.tokens}": budget.tokens and spent.input_tokens + spent.output_tokens >= budget.tokens,
        f"--max-turns {budget.turns}": budget.turns and worker.turns >= budget.turns and is_between_turns,
    }
    if not worker.over_budget and (flag := next((flag for flag in reached if reached[flag]), None)):
        worker.over_budget = flag
        ledger.tell_manager(worker, "notice", reasons.over_budget(worker).message, f"{worker.spawn_id}-budget")
    if (
        budget.cost
        and spent.output_tokens
        and spent.cost_usd is None
        and not ledger.store.open_messages(worker.spawn_id)
    ):
        ledger.warn(worker, "--max-cost has no effect, since the harness gives no price for this model")


def for_child(ledger: Ledger, budget: Budget, controller: Worker) -> Budget:
    """Return the budget of a new child, which is at most what its controller has left."""
    held, spent = controller.launch.budget, controller.spent
    used = {"cost": spent.cost_usd or 0, "tokens": spent.input_tokens + spent.output_tokens, "turns": controller.turns}
    left = {name: max(limit - used[name], 1e-6 if name == "cost" else 1) for name, limit in held if limit}
    return budget.model_copy(update={name: min(most, getattr(budget, name) or most) for name, most in left.items()})
