"""Defines the commands `list`, `status` and `logs`."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.call import Call
from fleet.commands.common import WorkerId
from fleet.commands.registry import Arg, command
from fleet.results.status import ListResult, LogsResult, StatusResult


@command(
    "list",
    scope="controller",
    served="default",
    reads=True,
    needs=("declared_workers", "process_list"),
)
def list_workers(
    call: Call,
    *,
    all: Annotated[bool, Arg("Every manager's, not only yours.")] = False,
    # Only the command line's text output reads this flag.
    finished: Annotated[
        bool,
        Arg("Also show the one-shot workers that have finished. The JSON output always has them.", for_people=True),
    ] = False,
) -> ListResult:
    """List your workers, and this repository's orphans.

    It shows those that are live, ended in the last 6 hours, or have unread replies or work that has not landed.
    """
    return call.services.status.list_workers(call.request, everyone=all)


@command("status", scope="controller", served="default", reads=True, needs=("declared_workers",))
async def status(
    call: Call,
    id: WorkerId,
    *,
    # Only the command line's text output reads this flag, because the result always has every detail.
    verbose: Annotated[
        bool, Arg("Show every detail of the sandbox. The JSON output always has them all.", for_people=True)
    ] = False,
) -> StatusResult:
    """Show a worker's activity, latest reply, cost, sandbox and processes."""
    return await call.services.status.status(call.request, id)


@command("logs", scope="controller", served="default", reads=True)
async def logs(
    call: Call,
    ids: Annotated[list[str], Arg("Several are interleaved.", "ID")],
    *,
    lines: Annotated[int | None, Arg("How many of the last lines. By default, 80.", "N")] = None,
    since: Annotated[
        str | None, Arg("All from then on: 10m, 14:30 or 2030-01-31T14:30.", "WHEN", for_people=True)
    ] = None,
    full: Annotated[bool, Arg("The whole transcript.", for_people=True)] = False,
    follow: Annotated[bool, Arg("Go on printing until the workers end.", for_people=True)] = False,
) -> LogsResult | None:
    """Print workers' transcripts: messages, tool calls and errors."""
    return await call.services.transcripts.logs(call.request, ids, lines=lines, since=since, full=full, follow=follow)
