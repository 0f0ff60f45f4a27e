"""Reports the tokens and the cost of the whole fleet."""

from __future__ import annotations

import contextlib
import datetime
import re
import time

from fleet.config import values
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.model.usage import Usage
from fleet.results.base import timestamp
from fleet.results.usage import DailyBudgetView, UsageGroup, UsageResult, UsageTotals
from fleet.services.request import RequestContext
from fleet.store.spending import GROUPINGS
from fleet.workers.core import Core

_DEFAULT_DAYS = 30
# A longer span would begin before 1970.
_MOST_DAYS = 20_000


class UsageService:
    """Adds up the stored usage, which outlives the workers."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._store = core.records.store

    async def report(self, request: RequestContext, *, by: str, days: int, since: str | None) -> UsageResult:
        """Return the usage of the last `days` days or since a moment, grouped by worker, role, model or another key."""
        request.require_command("usage")
        if by not in GROUPINGS:
            raise unknown("grouping", by, GROUPINGS)
        start = _start_of_report(days, since)
        await self._core.accounting.catch_up()
        groups = self._store.spending.by_group(by, since=start)
        return UsageResult(
            by=by,
            since=timestamp(start),
            rows=[self._row(by, name, used) for name, used in groups.items()],
            totals=UsageTotals(**dict(sum(groups.values(), Usage()))),
            daily_budget=self._daily_budget(),
        )

    def _row(self, by: str, name: str, used: Usage) -> UsageGroup:
        # A project is stored as its git folder.
        labels = {by: (name.removesuffix("/.git") if by == "project" else name) or None}
        if by == "task":
            task = self._store.tasks.get(name)
            labels["title"] = task.title if task else None
        return UsageGroup.model_validate({**labels, **dict(used)})

    def _daily_budget(self) -> DailyBudgetView | None:
        budget = self._core.config_cache.config.daily_budget
        if budget.cost is None and budget.tokens is None:
            return None
        today = self._store.spending.total(since=_midnight(days_ago=0))
        return DailyBudgetView(cost=budget.cost, tokens=budget.tokens, used=UsageTotals(**dict(today)))


def parse_since(text: str) -> float:
    """Return the moment that a value of `--since` names, or raise an error. A time without a zone is local."""
    moment = _moment_of(text.strip())
    if moment is None:
        hint = "give a span such as 12h or 7d, a date such as 2026-03-01, a time such as 22:00, `today` or `yesterday`"
        raise FleetError(ErrorCode.USAGE, f"--since: cannot read {text[:40]!r} as a time", hint)
    if moment > time.time():
        raise FleetError(ErrorCode.USAGE, f"--since: {text} is in the future", "give a time that has passed")
    return max(0, moment)


def _moment_of(text: str) -> float | None:
    if text.lower() in ("today", "yesterday"):
        return _midnight(days_ago=int(text.lower() == "yesterday"))
    with contextlib.suppress(ValueError, OverflowError):
        if re.fullmatch(r"\d\d?:\d\d(:\d\d)?", text):
            hour, _, rest = text.partition(":")
            today = datetime.datetime.combine(datetime.date.today(), datetime.time.fromisoformat(f"{hour:0>2}:{rest}"))
            return (today - datetime.timedelta(days=today > datetime.datetime.now())).timestamp()
        if re.match(r"\d{4}-", text):
            return datetime.datetime.fromisoformat(text).timestamp()
        if re.search(r"[a-z]", text):  # A bare number could mean days as well as seconds.
            return time.time() - values.seconds(text.removesuffix(" ago"))
    return None


def _start_of_report(days: int, since: str | None) -> float:
    if since is not None and days != _DEFAULT_DAYS:
        raise FleetError(ErrorCode.USAGE, "--since and --days both say where the report begins", "give only one")
    if since is not None:
        return parse_since(since)
    if days < 1:
        raise FleetError(ErrorCode.USAGE, f"cannot count {days} days", "give 1 or more; 1 is today")
    return max(0, _midnight(days_ago=min(days, _MOST_DAYS) - 1))


def _midnight(*, days_ago: int) -> float:
    day = datetime.date.today() - datetime.timedelta(days=days_ago)
    return datetime.datetime.combine(day, datetime.time()).timestamp()
