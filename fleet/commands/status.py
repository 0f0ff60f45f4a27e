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
    all: Annotated[bool, Arg("List the workers of every manager, and not only yours.")] = False,
    # Only the command line's text output reads this flag.
    finished: Annotated[
        bool,
        Arg("Also show the one-shot workers that have finished. The JSON output always has them.", for_people=True),
    ] = False,
) -> ListResult:
    """List your workers, and this repository's orphans, whose manager has ended.

    The list has the workers that are live, that ended in the last 6 hours, or that have unread replies or work that has
    not landed. Use `history` to see older workers.
    """
    return call.services.status.list_workers(call.request, everyone=all)


@command("status", scope="controller", served="default", reads=True, needs=("declared_workers",))
async def status(
    call: Call,
    id: WorkerId,
    *,
    # Only the command line's text output reads this flag, because the result always has every detail.
    verbose: Annotated[
        bool, Arg("Show more of the task and the reply, and every detail of the sandbox.", for_people=True)
    ] = False,
) -> StatusResult:
    """Show a worker's activity, latest reply, cost, sandbox and processes."""
    return await call.services.status.status(call.request, id)


@command("logs", scope="controller", served="default", reads=True)
async def logs(
    call: Call,
    ids: Annotated[
        list[str], Arg("The ids of the workers.", "ID", details="The transcripts of several workers are interleaved.")
    ],
    *,
    lines: Annotated[int | None, Arg("Show this many of the last lines. The default is 80.", "N")] = None,
    since: Annotated[
        str | None,
        Arg("Show everything since this time, such as `10m`, `14:30` or `2030-01-31T14:30`.", "WHEN", for_people=True),
    ] = None,
    full: Annotated[bool, Arg("Show the whole transcript.", for_people=True)] = False,
    follow: Annotated[bool, Arg("Keep printing new lines until the workers end.", for_people=True)] = False,
) -> LogsResult | None:
    """Print workers' transcripts, with their messages, tool calls and errors."""
    return await call.services.transcripts.logs(call.request, ids, lines=lines, since=since, full=full, follow=follow)
