"""Scales the rows of a usage report to the bars of a chart. The templates draw the bars as SVG."""

from __future__ import annotations

import datetime
from typing import NamedTuple

from fleet.wire import Json

_MOST_GROUPS = 12


class Bar(NamedTuple):
    """Holds one bar's label, its row of the report, and its length in percent of the chart."""

    label: str
    # This is None for a day on which nothing was used.
    usage: Json | None
    percent: float


class DayChart(NamedTuple):
    """Holds a bar for each day, the value at the top of the chart, and the height of the daily budget's line."""

    bars: list[Bar]
    top: float
    budget_percent: float | None


def by_day(report: Json, *, days: int, shows_cost: bool) -> DayChart:
    """Return the chart of the last days, including those on which nothing was used."""
    rows = {row["day"]: row for row in report["rows"]}
    budget = (report["dailyBudget"] or {}).get("cost" if shows_cost else "tokens")
    top = max([budget or 0, *(_value(row, shows_cost) for row in rows.values())]) or 1
    today = datetime.date.today()
    labels = [(today - datetime.timedelta(days=back)).isoformat() for back in reversed(range(days))]
    bars = [Bar(day, rows.get(day), 100 * _value(rows.get(day), shows_cost) / top) for day in labels]
    return DayChart(bars, top, 100 * budget / top if budget else None)


def by_group(report: Json, *, shows_cost: bool) -> tuple[list[Bar], int]:
    """Return the bars of the largest groups, and the number of smaller groups that are left out."""
    rows = sorted(report["rows"], key=lambda row: -_value(row, shows_cost))
    top = (_value(rows[0], shows_cost) if rows else 0) or 1
    bars = [Bar(row[report["by"]] or "none", row, 100 * _value(row, shows_cost) / top) for row in rows[:_MOST_GROUPS]]
    return bars, len(rows) - len(bars)


def _value(row: Json | None, shows_cost: bool) -> float:
    if row is None:
        return 0
    return float((row["costUsd"] or 0) if shows_cost else row["inputTokens"] + row["outputTokens"])
