"""Gathers the values for each page, and for each part of a page that is updated by itself.

The key of a function in `PARTS` is also the name of its template.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.requests import Request

from fleet.errors import ErrorCode, FleetError
from fleet.web import charts, diffs
from fleet.web.daemon_calls import calls_of
from fleet.wire import Json

_BOARD_TASKS = 500
_ROUTE_ARGUMENTS = ("role", "harness", "permissionProfile", "model", "id", "host", "hostLabel")
_USAGE_GROUPINGS = ("day", "model", "role", "project")
_MOST_DAYS = 366


class PartRequest:
    """Gives a part its query's values, and a way to run commands in the project that the query names."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self.project = self.optional("project")

    def optional(self, key: str) -> str | None:
        """Return a value of the query, or None if it is missing or empty."""
        return self._request.query_params.get(key) or None

    def required(self, key: str) -> str:
        """Return a value that the query must have."""
        if (value := self.optional(key)) is None:
            raise FleetError(ErrorCode.USAGE, f"the page's address lacks `{key}`", "go back to the overview")
        return value

    def number(self, key: str) -> int | None:
        """Return a whole number from the query, or None if there is none."""
        value = self.optional(key)
        try:
            return None if value is None else int(value)
        except ValueError:
            raise FleetError(ErrorCode.USAGE, f"`{key}` must be a number", "check the page's address") from None

    async def read(self, command: str, /, **arguments: Any) -> Json:
        """Run a command, and return its result."""
        return await calls_of(self._request).read(self._request, command, arguments, project=self.project)

    async def choose_project(self) -> Json:
        """Use the first known project if the query names none, and return the values for the list of projects."""
        known = await self.read("dashboard-projects")
        self.project = self.project or next(iter(known["projects"]), None)
        return known | {"project": self.project}


async def _nothing(_request: PartRequest) -> Json:
    return {}


async def _dashboard(request: PartRequest) -> Json:
    return await request.read("dashboard")


async def _worker(request: PartRequest) -> Json:
    worker_id = request.required("id")
    status, extras = await asyncio.gather(
        request.read("status", id=worker_id), request.read("dashboard-worker", id=worker_id)
    )
    return {"worker": status["worker"], **extras}


async def _transcript(request: PartRequest) -> Json:
    before, after = request.number("before"), request.number("after")
    return await request.read("dashboard-transcript", id=request.required("id"), before=before, after=after)


async def _diff(request: PartRequest) -> Json:
    worker_id, turn, path = request.required("id"), request.optional("turn"), request.optional("path")
    scope = {"all": True} if turn == "all" else {"turn": turn}
    found = await request.read("diff", id=worker_id, **scope)
    checkpoints = (await request.read("undo", id=worker_id, list=True))["checkpoints"] if found["workspace"] else []
    return {
        "files": await asyncio.to_thread(diffs.parse, found["diff"], only_path=path),
        "warnings": found["warnings"],
        # One turn is not all that would land, so its view names no tree.
        "tree": found.get("tree") if turn in (None, "all") else None,
        "conflicts": found.get("conflicts", False),
        "turns": [each for each in checkpoints if each["kind"] == "turn" and each["turn"]],
    }


async def _review_pane(request: PartRequest) -> Json:
    worker, review = await asyncio.gather(_worker(request), request.read("review-show", id=request.required("id")))
    return worker | review


async def _new_work(request: PartRequest) -> Json:
    values = await request.choose_project()
    for command in ("role list", "permissions", "profiles"):
        values |= await request.read(command)
    return values


async def _route(request: PartRequest) -> Json:
    arguments = {key: request.optional(key) for key in _ROUTE_ARGUMENTS}
    return {"route": await request.read("route", worktree=bool(request.optional("worktree")), **arguments)}


async def _with_project(request: PartRequest) -> Json:
    return await request.choose_project()


async def _tasks(request: PartRequest) -> Json:
    return await request.read("task list", all=True, limit=_BOARD_TASKS) | {"most": _BOARD_TASKS}


async def _task(request: PartRequest) -> Json:
    return await request.read("task show", id=request.required("id"))


async def _runs(request: PartRequest) -> Json:
    return await request.read("pipeline list")


async def _run(request: PartRequest) -> Json:
    try:
        run = (await request.read("pipeline status", id=request.required("id")))["run"]
    except FleetError as error:  # A run that has failed is reported as an error, which carries the run.
        if "run" not in error.details:
            raise
        run = error.details["run"]
    values = {"run": run, "proof": None, **await request.read("dashboard-comparison", run=run["id"])}
    if run["state"] == "waiting" and not run["questions"]:
        values |= await request.read("boss proof", bossRunId=run["id"])
    return values


async def _usage(request: PartRequest) -> Json:
    days = min(request.number("days") or 30, _MOST_DAYS)
    reports = {grouping: await request.read("usage", by=grouping, days=days) for grouping in _USAGE_GROUPINGS}
    shows_cost = request.optional("measure") != "tokens"
    return {
        "totals": reports["day"]["totals"],
        "daily_budget": reports["day"]["dailyBudget"],
        "budgets": (await request.read("dashboard"))["budgets"],
        "by_day": charts.by_day(reports["day"], days=days, shows_cost=shows_cost),
        "groups": {name: charts.by_group(reports[name], shows_cost=shows_cost) for name in _USAGE_GROUPINGS[1:]},
    }


async def _report(request: PartRequest) -> Json:
    return {"report": await request.read("report", since=request.optional("since"))}


PARTS: dict[str, Callable[[PartRequest], Awaitable[Json]]] = {
    "attention": _dashboard,
    "overview": _nothing,
    "overview/body": _dashboard,
    "worker": _worker,
    "worker/header": _worker,
    "worker/facts": _worker,
    "worker/transcript": _transcript,
    "review": _worker,
    "review/diff": _diff,
    "review/pane": _review_pane,
    "new": _new_work,
    "new/route": _route,
    "board": _with_project,
    "board/tasks": _tasks,
    "board/runs": _runs,
    "task": _nothing,
    "task/body": _task,
    "run": _nothing,
    "run/body": _run,
    "usage": _with_project,
    "usage/charts": _usage,
    "usage/report": _report,
}
