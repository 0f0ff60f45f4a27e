"""Turns workers into the rows and the heading of the dashboard, with no I/O."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from fleet.display import render_work
from fleet.display.render_workers import activity
from fleet.display.text import counted, one_line
from fleet.results.times import duration
from fleet.wire import OPERATOR, Json

HEADINGS = ("WORKER", "STATE", "LEASE", "TOKENS", "COST", "MEM", "NOW")
# These are the terminal's own colours, which suit its background.
_STYLES = {"working": "green", "failed": "red", "lost": "red", "hibernated": "dim", "stopped": "dim"}
_URGENT_STYLE = "bold magenta"


class TableRow(NamedTuple):
    """Holds one row of the table: a worker, or the heading of a group of workers."""

    # This is the worker's id or, for a heading, something that no id can be.
    key: str
    cells: tuple[str, ...]
    style: str


def table_rows(
    workers: Iterable[Json], *, memory: Mapping[str, int], awaiting: Collection[str], now: float
) -> list[TableRow]:
    """Return the workers' rows, grouped by manager and run. The runs that are `awaiting` a decision come first."""
    groups: dict[tuple[str, str], list[Json]] = {}
    for worker in sorted(workers, key=_urgency):
        groups.setdefault((worker["manager"], worker["group"] or ""), []).append(worker)
    awaiting_groups = {key for key, members in groups.items() if members[0]["job"] in awaiting}
    rows = []
    for manager, pipeline_run in sorted(groups, key=lambda key: key not in awaiting_groups):
        rows.append(_heading_row(manager, pipeline_run, is_awaiting=(manager, pipeline_run) in awaiting_groups))
        rows += [_worker_row(worker, memory.get(worker["id"]), now) for worker in groups[manager, pipeline_run]]
    return rows


def summary(workers: Collection[Json]) -> str:
    """Return the dashboard's heading, which counts the workers and their cost."""
    needy = sum(_need(worker) is not None for worker in workers)
    working = sum(worker["state"] == "working" for worker in workers)
    cost = sum(worker["usage"]["costUsd"] or 0 for worker in workers)
    parts = ["agent-fleet"]
    if needy:
        parts.append("1 needs you" if needy == 1 else f"{needy} need you")
    parts += [counted(len(workers), "worker"), f"{working} working", f"${cost:.2f} known cost"]
    return " · ".join(parts)


def _need(worker: Json) -> str | None:
    """Return the word for why a worker needs a person, or None if it does not."""
    question, workspace = worker["question"], worker["workspace"]
    if question and (question["choices"] or worker["manager"] == OPERATOR):
        return "asks"
    if worker["stalled"]:
        return "stalled"
    if worker["state"] in ("failed", "lost"):
        return str(worker["state"])
    has_unlanded_work = workspace and workspace["unlanded"] and workspace["owner"] == worker["id"]
    return "unlanded" if has_unlanded_work and worker["endedAt"] else None


def _urgency(worker: Json) -> tuple[int, bool, str]:
    """Return a worker's sort key. It ignores most changes of state, or the rows would jump about."""
    rank = {"asks": 0, "stalled": 1, None: 3}.get(_need(worker), 2)
    return rank, worker["state"] in ("hibernated", "stopped"), worker["startedAt"]


def _heading_row(manager: str, pipeline_run: str, *, is_awaiting: bool) -> TableRow:
    about = " · ".join(filter(None, [pipeline_run, "awaits your decision" if is_awaiting else None]))
    return TableRow(
        f"[{manager} {pipeline_run}]", (manager, "", "", "", "", "", about), _URGENT_STYLE if is_awaiting else "bold"
    )


def _worker_row(worker: Json, memory: int | None, now: float) -> TableRow:
    need, used = _need(worker), worker["usage"]
    tokens = used["inputTokens"] + used["outputTokens"]
    name = worker["id"].removeprefix(f"{worker['group']}-") if worker["group"] else worker["id"]
    state = "open" if worker["atTerminal"] else worker["state"]
    cells = (
        f" {name} @{worker['host']}" if worker.get("host") else f" {name}",
        f"! {need}" if need else state,
        duration(worker["leaseEnds"] - now) if worker["leaseEnds"] else "-",
        _abbreviated(tokens, 1000, ("", "k", "M", "G")) if tokens else "-",
        "-" if used["costUsd"] is None else f"${used['costUsd']:.2f}",
        _abbreviated(memory, 1024, ("", "K", "M", "G")) if memory and not worker["endedAt"] else "-",
        one_line(_activity_or_work(worker, need, now), 200),
    )
    style = _URGENT_STYLE if need in ("asks", "stalled") else _STYLES.get(worker["state"], "")
    return TableRow(worker["id"], cells, "yellow" if worker.get("unreachableSince") else style)


def _activity_or_work(worker: Json, need: str | None, now: float) -> str:
    """Return what a worker is doing now. For an idle worker, or one that ended normally, describe its workspace."""
    work = render_work.workspace(worker["workspace"]) if worker["workspace"] else ""
    if work and worker["endedAt"] and need in (None, "unlanded"):
        return work
    if tool := worker["currentTool"]:
        worker = {**worker, "currentTool": {**tool, "ageSeconds": now - tool["startedAt"]}}
    return activity(worker) or work


def _abbreviated(number: float, step: int, units: tuple[str, ...]) -> str:
    """Return a number in at most three digits and a unit, such as "1.5k". Each unit is `step` times the last."""
    for unit in units:
        if number < 999.5 or unit == units[-1]:
            break
        number /= step
    return f"{number:.1f}{unit}" if number < 9.95 and unit else f"{number:.0f}{unit}"
