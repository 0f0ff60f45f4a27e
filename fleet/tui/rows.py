"""From workers, to the dashboard's rows. Pure."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from fleet.display import render_work
from fleet.display.render import activity
from fleet.display.text import duration, one_line
from fleet.wire import OPERATOR, Json

HEADINGS = ("WORKER", "STATE", "LEASE", "TOKENS", "COST", "MEM", "NOW")
# The terminal's own colours, which it has chosen for its background.
_STYLES = {"working": "green", "failed": "red", "lost": "red", "hibernated": "dim", "stopped": "dim"}


class TableRow(NamedTuple):
    # A worker's id or, for a group's heading, something that no id can be.
    key: str
    cells: tuple[str, ...]
    style: str


def need(worker: Json) -> str | None:
    """What it needs of a person."""
    if (question := worker["question"]) and (question["choices"] or worker["manager"] == OPERATOR):
        return "asks"
    if worker["stalled"] or worker["state"] in ("failed", "lost"):
        return "stalled" if worker["stalled"] else str(worker["state"])
    row = worker["workspace"]
    return "unlanded" if row and row["unlanded"] and row["owner"] == worker["id"] and worker["endedAt"] else None


def rows(workers: Iterable[Json], memory: Mapping[str, int], awaiting: Collection[str], now: float) -> list[TableRow]:
    groups: dict[tuple[str, str], list[Json]] = {}
    for worker in sorted(workers, key=_urgency):
        groups.setdefault((worker["manager"], worker["group"] or ""), []).append(worker)
    made = []
    for (manager, run), members in sorted(groups.items(), key=lambda group: group[1][0]["job"] not in awaiting):
        waits = members[0]["job"] in awaiting
        about = " · ".join(filter(None, [run, "awaits your decision" * waits]))
        made.append(
            TableRow(f"[{manager} {run}]", (manager, "", "", "", "", "", about), "bold magenta" if waits else "bold")
        )
        made += [_row(worker, memory.get(worker["id"]), now) for worker in members]
    return made


def summary(workers: Collection[Json]) -> str:
    needy, working = (
        sum(need(each) is not None for each in workers),
        sum(each["state"] == "working" for each in workers),
    )
    cost = sum(each["usage"]["costUsd"] or 0 for each in workers)
    parts = [f"{len(workers)} worker{'s' * (len(workers) != 1)}", f"{working} working", f"${cost:.2f} known cost"]
    return " · ".join(["agent-fleet", *([f"{needy} need{'s' * (needy == 1)} you"] if needy else []), *parts])


def _urgency(worker: Json) -> tuple[int, bool, str]:
    """Not by every change of state, or the rows would jump about."""
    rank = {"asks": 0, "stalled": 1, None: 3}.get(need(worker), 2)
    return rank, worker["state"] in ("hibernated", "stopped"), worker["startedAt"]


def _row(worker: Json, memory: int | None, now: float) -> TableRow:
    if tool := worker["currentTool"]:
        worker = {**worker, "currentTool": {**tool, "ageSeconds": now - tool["startedAt"]}}
    used, needed = worker["usage"], need(worker)
    tokens, work = used["inputTokens"] + used["outputTokens"], worker["workspace"]
    doing = activity(worker) if needed != "unlanded" and (needed or not (work and worker["endedAt"])) else ""
    cells = (
        " " + (worker["id"].removeprefix(f"{worker['group']}-") if worker["group"] else worker["id"]),
        f"! {needed}" if needed else "open" if worker["atTerminal"] else worker["state"],
        _left(worker["leaseEnds"] - now) if worker["leaseEnds"] else "-",
        _short(tokens, 1000, ("", "k", "M", "G")) if tokens else "-",
        "-" if used["costUsd"] is None else f"${used['costUsd']:.2f}",
        _short(memory, 1024, ("", "K", "M", "G")) if memory and not worker["endedAt"] else "-",
        one_line(doing or (render_work.workspace(work) if work else ""), 200),
    )
    return TableRow(
        worker["id"], cells, "bold magenta" if needed in ("asks", "stalled") else _STYLES.get(worker["state"], "")
    )


def _left(seconds: float) -> str:
    return f"{int(seconds // 60)}m" if 60 <= seconds < 10_000 else duration(max(0, seconds))


def _short(number: float, step: int, units: tuple[str, ...]) -> str:
    for unit in units:
        if number < 999.5 or unit == units[-1]:
            break
        number /= step
    return f"{number:.1f}{unit}" if number < 9.95 and unit else f"{number:.0f}{unit}"
