"""Turns the result of `usage` into text."""

from __future__ import annotations

from fleet.display.text import table
from fleet.wire import Json

_COUNTS = {
    "TOKENS IN": "inputTokens",
    "CACHE READS": "cachedTokens",
    "CACHE WRITES": "cacheWriteTokens",
    "TOKENS OUT": "outputTokens",
}
_TITLE_CHARS = 40


def usage_report(document: Json) -> str:
    """Return the table of usage, followed by what its figures leave out and by the state of the daily budget."""
    grouping, totals = document["by"], document["totals"]
    rows = [_row(_name(each, grouping), each) for each in document["rows"]]
    lines = [table([[grouping.upper(), *_COUNTS, "COST"], *rows, _row("total", totals)])]
    if totals["unpricedTokens"]:
        lines.append(
            f"{totals['unpricedTokens']:,} tokens have no known price. "
            "To price later calls, add their models to `prices` in the config."
        )
    if totals["assumedCostUsd"]:
        lines.append(f"Cost budgets were charged an assumed ${totals['assumedCostUsd']:.4f} for those tokens.")
    if totals["estimatedTokens"]:
        lines.append(f"{totals['estimatedTokens']:,} tokens are estimates, for replies that gave no counts.")
    if budget := document["dailyBudget"]:
        used = budget["used"]
        if budget["cost"]:
            lines.append(f"Today's cost is {_cost(used)}. The daily budget is ${budget['cost']:g}.")
        if budget["tokens"]:
            tokens = used["inputTokens"] + used["outputTokens"]
            lines.append(f"Today's calls have used {tokens:,} tokens. The daily budget is {budget['tokens']:,}.")
    return "\n".join(lines)


def _name(group: Json, grouping: str) -> str:
    name = group[grouping] or "-"
    return f"{name} {group['title'][:_TITLE_CHARS]}" if group.get("title") else name


def _row(name: str, used: Json) -> list[str]:
    return [name, *(f"{used[key]:,}" for key in _COUNTS.values()), _cost(used)]


def _cost(used: Json) -> str:
    if used["costUsd"] is None:
        return "unknown" if used["unpricedTokens"] else "$0"
    rest = f", and unknown for {used['unpricedTokens']:,} tokens" if used["unpricedTokens"] else ""
    return f"${used['costUsd']:.4f}{rest}"
