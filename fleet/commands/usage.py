"""Defines the commands `usage` and `events`."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.call import Call
from fleet.commands.registry import Arg, command
from fleet.results.usage import EventsResult, UsageResult


@command("usage", reads=True)
def usage(
    call: Call,
    *,
    by: Annotated[str, Arg("worker, role, model or day.", "WHAT")] = "worker",
    days: Annotated[int, Arg("How many of the last days to count.", "N")] = 30,
) -> UsageResult:
    """Report the whole fleet's tokens and cost. Tokens that their harness gave no price for are counted apart."""
    return call.services.usage.report(call.request, by=by, days=days)


@command("events", reads=True)
async def events(
    call: Call,
    *,
    since: Annotated[int | None, Arg("The 1,000 after this number. By default, the last 100.", "N")] = None,
    follow: Annotated[bool, Arg("Go on printing.", for_people=True)] = False,
) -> EventsResult:
    """Print the one ordered log of all that happened in the fleet."""
    return await call.services.events.read(call.request, since=since, follow=follow)
