"""Defines the command `report`."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.call import Call
from fleet.commands.registry import Arg, command
from fleet.results.report import ReportResult


@command("report", reads=True)
async def report(
    call: Call,
    *,
    since: Annotated[
        str, Arg("Report on the work since this time, such as `12h`, `22:00` or `2030-01-31T22:00`.", "WHEN")
    ] = "24h",
    markdown: Annotated[bool, Arg("Print the report as Markdown.", for_people=True)] = False,
) -> ReportResult:
    """Show what is ready to merge, what needs you, what failed or landed, and what it cost.

    The report is about this repository, and gives the command for each item's next step. A question, a failed task or
    a pull request that still waits for you is listed however old it is.
    """
    return await call.services.reports.report(call.request, since=since)
