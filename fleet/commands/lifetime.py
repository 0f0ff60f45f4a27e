"""Defines the commands `renew`, `hibernate` and `history`."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.call import Call
from fleet.commands.common import WorkerId
from fleet.commands.registry import Arg, command
from fleet.results.spawning import WorkerResult
from fleet.results.status import HistoryResult, WorkersResult

Ids = Annotated[
    list[str] | None,
    Arg(
        "The workers whose leases to renew. By default, these are all of yours.",
        "ID",
        details="For the operator, that means every worker.",
    ),
]


@command("renew", scope="controller")
def renew(call: Call, ids: Ids = None) -> WorkersResult:
    """Renew workers' leases, so that they are not stopped for being inactive."""
    return call.services.lifetime.renew(call.request, ids)


@command("hibernate", scope="controller")
async def hibernate(
    call: Call,
    id: WorkerId,
    *,
    force: Annotated[bool, Arg("Hibernate the worker even if that ends processes which it left running.")] = False,
) -> WorkerResult:
    """End an idle worker's processes until it is needed again.

    The next message wakes the worker, with its whole conversation.
    """
    return await call.services.lifetime.hibernate(call.request, id, force=force)


@command("history", scope="controller", reads=True)
async def history(
    call: Call,
    *,
    all: Annotated[bool, Arg("List the workers of every manager, and not only yours.")] = False,
    limit: Annotated[int, Arg("Show this many of the latest workers.", "N")] = 200,
) -> HistoryResult:
    """List every worker that still has a record, whether it is live or has ended."""
    return await call.services.status.history(call.request, everyone=all, limit=limit)
