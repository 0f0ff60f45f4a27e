"""Decides when a budget is used up, and whom that stops. A controller's budget counts all the workers below it."""

from __future__ import annotations

from typing import NamedTuple

from fleet.errors import ErrorCode
from fleet.model.launch import Budget
from fleet.model.reason import Reason
from fleet.model.usage import Usage
from fleet.model.worker import Worker

# A child's limits are at least these, because a limit of 0 would mean no limit.
_SMALLEST_LIMITS = {"cost": 1e-6, "tokens": 1, "turns": 1}


class Exhaustion(NamedTuple):
    """Describes a budget that is used up."""

    # This names the limit as the user gave it, such as "--max-turns 3".
    flag: str
    # Whether only the limit on turns is reached, and the last turn that it allows has just been taken.
    is_last_turn: bool

    def stops_active_worker(self, worker: Worker, *, has_open_messages: bool) -> bool:
        """Return whether the used-up budget stops the worker that has just had an event.

        The worker that took the last turn may finish its tool calls and its reply, unless it needs another turn.
        """
        return not self.is_last_turn or worker.expects_turn or not has_open_messages

    def stops_other_workers(self, *, took_a_turn: bool) -> bool:
        """Return whether the other workers that share the budget are stopped, after the active worker's event."""
        return took_a_turn or not self.is_last_turn


def has_limits(budget: Budget) -> bool:
    """Return whether a budget limits anything."""
    return bool(budget.cost or budget.tokens or budget.turns)


def left_of(budget: Budget, worker: Worker) -> dict[str, float]:
    """Return what a worker and the workers below it have left of each limit that this budget sets."""
    used = total_used(worker)
    return {name: limit - used[name] for name, limit in budget if limit}


def exhaustion_of(holder: Worker) -> Exhaustion | None:
    """Return how a worker's own budget is used up, or None if it is not."""
    budget = holder.launch.budget
    left = left_of(budget, holder)
    reached = [name for name, rest in left.items() if rest <= 0]
    if not reached:
        return None
    flag = flag_of(reached[0], getattr(budget, reached[0]))
    return Exhaustion(flag, is_last_turn=reached == ["turns"] and left["turns"] == 0)


def for_child(requested: Budget, controller: Worker) -> Budget:
    """Return the budget of a new child, which is at most what its controller has left."""
    limits = {}
    for name, rest in left_of(controller.launch.budget, controller).items():
        most = max(rest, _SMALLEST_LIMITS[name])
        limits[name] = min(most, getattr(requested, name) or most)
    return requested.model_copy(update=limits)


def amount_of(unit: str, used: Usage) -> float:
    """Return what some usage counts against a limit on "cost" or on "tokens". A cost includes the assumed part."""
    return (used.cost_usd or 0) + used.assumed_cost_usd if unit == "cost" else used.input_tokens + used.output_tokens


def describe_amount(unit: str, amount: float) -> str:
    """Return an amount of dollars or tokens in words, such as "$2.5" or "1,000 tokens"."""
    return f"${_plain_number(amount)}" if unit == "cost" else f"{int(amount):,} tokens"


def flag_of(unit: str, limit: float) -> str:
    """Return a limit as the user gives it, such as "--max-turns 3"."""
    return f"--max-{unit} {_plain_number(limit)}"


def over_daily_budget(unit: str, limit: float) -> Reason:
    """Return the reason why no worker may call a model for the rest of the day."""
    return Reason(
        code=ErrorCode.BUDGET,
        message=f"the fleet has used up its daily budget of {describe_amount(unit, limit)}",
        hint=f"the budget starts again at midnight. To go on now, raise dailyBudget.{unit} in the config",
    )


def _plain_number(number: float) -> str:
    return f"{number:.8f}".rstrip("0").removesuffix(".")


def total_used(worker: Worker) -> dict[str, float]:
    """Return what a worker and all the workers below it have used, by the names of a budget's limits."""
    spent = worker.spent + worker.spent_by_children
    turns = worker.turns + worker.turns_by_children
    return {"cost": amount_of("cost", spent), "tokens": amount_of("tokens", spent), "turns": turns}
