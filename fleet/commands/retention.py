"""Defines the commands that delete what ended workers leave behind: forget, prune and cleanup."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.call import Call
from fleet.commands.common import WorkerId
from fleet.commands.registry import Arg, command
from fleet.results.retention import CleanupResult, PruneResult

Acknowledge = Annotated[bool, Arg("Yes: delete the conversation, log, messages and artifacts for good.")]
Discard = Annotated[bool, Arg("Also delete work in its private workspace that has not landed.")]
Ids = Annotated[list[str] | None, Arg("By default, all of yours. For the operator, that is every worker.", "ID")]


@command("forget", scope="controller", destroys=True)
async def forget(
    call: Call, id: WorkerId, *, acknowledge: Acknowledge = False, discard: Discard = False
) -> PruneResult:
    """Delete an ended worker's record, and all that it kept.

    A folder of yours is not touched. A private workspace goes too, but not while it holds work, unless you say so.
    """
    return await call.services.retention.forget(call.request, id, acknowledge=acknowledge, discard=discard)


@command("prune", scope="controller", destroys=True)
async def prune(
    call: Call, ids: Ids = None, *, acknowledge: Acknowledge = False, discard: Discard = False
) -> PruneResult:
    """Forget ended workers now, without waiting for their retention.

    Without ids, a manager forgets all of its own workers, and the operator forgets those of every manager.
    Without --acknowledge, it only lists what would go.
    """
    return await call.services.retention.prune(call.request, ids, acknowledge=acknowledge, discard=discard)


@command("cleanup", destroys=True, needs=("saved_settings",))
async def clean_up(
    call: Call, *, execute: Annotated[bool, Arg("Do it, instead of only showing it.")] = False
) -> CleanupResult:
    """Show what is due to go: expired workers, old records, landed workspaces, orphan folders and caches.

    A timer does this too.
    """
    return await call.services.retention.clean_up(call.request, execute=execute)
