"""Defines the commands `renew`, `hibernate` and `history`."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.call import Call
from fleet.commands.common import WorkerId
from fleet.commands.registry import Arg, command
from fleet.results.spawning import WorkerResult
from fleet.results.status import HistoryResult, WorkersResult

Ids = Annotated[list[str] | None, Arg("By default, all of yours. For the operator, that is every worker.", "ID")]


@command("renew", scope="controller")
def renew(call: Call, ids: Ids = None) -> WorkersResult:
    """Start workers' leases afresh."""
    return call.services.lifetime.renew(call.request, ids)


@command("hibernate", scope="controller")
async def hibernate(
    call: Call,
    id: WorkerId,
    *,
    force: Annotated[bool, Arg("Even if that ends processes which it left running.")] = False,
) -> WorkerResult:
    """End an idle worker's processes. Its next message wakes it, with its whole conversation."""
    return await call.services.lifetime.hibernate(call.request, id, force=force)


@command("history", scope="controller", reads=True)
def history(
    call: Call,
    *,
    all: Annotated[bool, Arg("Every manager's, not only yours.")] = False,
    limit: Annotated[int, Arg("How many of the latest to show.", "N")] = 200,
) -> HistoryResult:
    """List the workers that still have a record, live or ended."""
    return call.services.status.history(call.request, everyone=all, limit=limit)
