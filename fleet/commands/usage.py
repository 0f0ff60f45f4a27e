"""Defines the commands `usage`, `metrics` and `events`."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.call import Call
from fleet.commands.registry import Arg, command
from fleet.results.metrics import MetricsResult
from fleet.results.usage import EventsResult, UsageResult


@command("usage", reads=True)
async def usage(
    call: Call,
    *,
    by: Annotated[
        str, Arg("Group the totals by `worker`, `role`, `model`, `day`, `task`, `project` or `harness`.", "WHAT")
    ] = "worker",
    days: Annotated[int, Arg("Count this many of the last days, including today.", "N")] = 30,
    since: Annotated[
        str | None, Arg("Count from this time, such as `12h`, `22:00`, `yesterday` or `2026-03-01`.", "WHEN")
    ] = None,
) -> UsageResult:
    """Report the tokens and cost of all workers.

    The input tokens include the cache's reads and writes. Tokens whose price is unknown are counted separately.
    """
    return await call.services.usage.report(call.request, by=by, days=days, since=since)


@command("metrics", reads=True)
async def metrics(call: Call) -> MetricsResult:
    """Print metrics of workers, queues, tokens, cost and failures, in Prometheus's text format."""
    return await call.services.metrics.read(call.request)


@command("events", reads=True)
async def events(
    call: Call,
    *,
    since: Annotated[
        int | None,
        Arg("Show up to 1,000 events that follow the event with this number. By default, the last 100 are shown.", "N"),
    ] = None,
    follow: Annotated[bool, Arg("Keep printing new events as they happen.", for_people=True)] = False,
) -> EventsResult:
    """Print the log of everything that happened in the fleet, in order."""
    return await call.services.events.read(call.request, since=since, follow=follow)
