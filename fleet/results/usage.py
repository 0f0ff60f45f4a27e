"""Defines the results of `usage` and `events`."""

from __future__ import annotations

from fleet.results.base import Result
from fleet.results.views import UsageView


class UsageTotals(UsageView):
    """Counts tokens and cost, and the tokens that the cost leaves out because they have no price."""

    unpriced_tokens: int


class UsageGroup(UsageTotals):
    """Counts the usage of one group. Of the fields below, a group has only the one that the report is grouped by."""

    worker: str | None = None
    role: str | None = None
    model: str | None = None
    day: str | None = None
    harness: str | None = None
    project: str | None = None
    task: str | None = None
    # This comes with `task`.
    title: str | None = None


class DailyBudgetView(Result):
    """Shows the limits of the fleet's daily budget, and what has been used since midnight."""

    cost: float | None
    tokens: int | None
    used: UsageTotals


class UsageResult(Result):
    """Reports the whole fleet's usage, by group and in total."""

    by: str
    since: str
    rows: list[UsageGroup]
    totals: UsageTotals
    daily_budget: DailyBudgetView | None


class EventView(Result):
    """Shows one event of the fleet's log. For an event of a job, `worker` is the job's id."""

    seq: int
    at: str
    worker: str
    manager: str
    kind: str
    text: str


class EventsResult(Result):
    """Lists events, oldest first."""

    events: list[EventView]
