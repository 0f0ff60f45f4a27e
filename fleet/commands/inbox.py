"""Defines the commands that read an inbox, and `adopt`, which takes over workers with their mail."""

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
    wait: Annotated[bool, Arg("Wait until there is one.")] = False,
    timeout: Timeout = None,
    all: Annotated[bool, Arg("The latest, read or not.")] = False,
) -> InboxResult:
    """Read your workers' unread replies, messages and questions."""
    return await call.services.inbox.take(call.request, wait=wait, timeout=timeout, include_read=all)


@command("inbox read", scope="worker", served="default", reads=True, prints="verbatim")
async def read(
    call: Call,
    id: Annotated[str, Arg("A message's id.")],
    *,
    offset: Annotated[int, Arg("How many characters to skip.", "N")] = 0,
) -> InboxTextResult:
    """Read the rest of a reply or message that was cut."""
    return call.services.inbox.read(call.request, id, offset=offset)


@command("adopt", served="default", needs=("manager_process", "process_list"))
async def adopt(
    call: Call,
    ids: Annotated[list[str] | None, Arg("The workers' ids.", "ID")] = None,
    *,
    all: Annotated[bool, Arg("All of this repository's orphans.")] = False,
    force: Annotated[bool, Arg("Even from a manager that is alive.")] = False,
) -> AdoptResult:
    """Take over other managers' workers, with their unread messages."""
    return call.services.adoption.adopt(call.request, ids, all_orphans=all, force=force)


@command("await-news", hidden=True)
async def await_news(call: Call, *, after: Annotated[int, Arg("The `after` of the last call.")] = 0) -> NewsResult:
    """Wait for mail that nothing else takes, and word a notice of it. It stays unread."""
    return await call.services.inbox.await_news(call.request, after=after)


@command("overview", hidden=True, needs=("process_list",))
async def overview(call: Call) -> OverviewResult:
    """Return the text that `greeting` prints. The mail stays unread."""
    return await call.services.inbox.overview(call.request)


@command("unread", hidden=True, scope="worker")
async def unread(call: Call) -> Result:
    """Return only the count of unread mail, which is added to every result."""
    return Result()
