"""Defines the commands that read an inbox, and `adopt`, which takes over workers with their messages."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.call import Call
from fleet.commands.common import Timeout
from fleet.commands.registry import Arg, command
from fleet.results.base import Result
from fleet.results.inbox import AdoptResult, InboxResult, InboxTextResult, NewsResult, OverviewResult


@command("inbox", scope="controller", served="default")
async def inbox(
    call: Call,
    *,
    wait: Annotated[bool, Arg("Wait until there is an unread item.")] = False,
    timeout: Timeout = None,
    all: Annotated[bool, Arg("Show the latest items, even those that you have read.")] = False,
) -> InboxResult:
    """Read your workers' unread replies, messages and questions."""
    return await call.services.inbox.take(call.request, wait=wait, timeout=timeout, include_read=all)


@command("inbox read", scope="worker", served="default", reads=True, prints="verbatim")
async def read(
    call: Call,
    id: Annotated[str, Arg("The id of the message.")],
    *,
    offset: Annotated[int, Arg("Skip this many characters.", "N")] = 0,
) -> InboxTextResult:
    """Read the rest of a reply or message that was cut short."""
    return call.services.inbox.read(call.request, id, offset=offset)


@command("adopt", served="default", needs=("manager_process", "process_list"))
async def adopt(
    call: Call,
    ids: Annotated[list[str] | None, Arg("The ids of the workers to adopt.", "ID")] = None,
    *,
    all: Annotated[
        bool, Arg("Adopt all of this repository's orphans.", details="An orphan is a worker whose manager has ended.")
    ] = False,
    force: Annotated[bool, Arg("Adopt workers even if their manager is still running.")] = False,
) -> AdoptResult:
    """Take over another manager's workers, with their unread messages."""
    return call.services.adoption.adopt(call.request, ids, all_orphans=all, force=force)


@command("await-news", hidden=True)
async def await_news(
    call: Call, *, after: Annotated[int, Arg("Continue from the `after` that the last call returned.")] = 0
) -> NewsResult:
    """Wait for an inbox item that no other call takes, and return a notice about it. The item stays unread."""
    return await call.services.inbox.await_news(call.request, after=after)


@command("overview", hidden=True, needs=("process_list",))
async def overview(call: Call) -> OverviewResult:
    """Return the text that `greeting` prints. The inbox items stay unread."""
    return await call.services.inbox.overview(call.request)


@command("unread", hidden=True, scope="worker")
async def unread(call: Call) -> Result:
    """Return only the number of unread inbox items, which is added to every result."""
    return Result()
