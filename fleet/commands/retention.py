"""Defines the commands that delete what ended workers leave behind: forget, prune and cleanup."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.call import Call
from fleet.commands.common import WorkerId
from fleet.commands.registry import Arg, command
from fleet.results.retention import CleanupResult, PruneResult

Acknowledge = Annotated[
    bool, Arg("Confirm that the worker's conversation, log, messages and artifacts are to be deleted permanently.")
]
Discard = Annotated[bool, Arg("Delete the worker's private workspace even if it holds work that has not landed.")]
Ids = Annotated[
    list[str] | None, Arg("The workers to forget. By default, these are all of yours that have ended.", "ID")
]


@command("forget", scope="controller", destroys=True)
async def forget(
    call: Call, id: WorkerId, *, acknowledge: Acknowledge = False, discard: Discard = False
) -> PruneResult:
    """Delete an ended worker's record, and everything that was kept for it.

    The command needs `--acknowledge` or `--discard`. It never touches a folder of your own in which the worker worked.
    It does delete the worker's private workspace, but refuses to do so while that holds work that has not landed,
    unless you give `--discard`.
    """
    return await call.services.retention.forget(call.request, id, acknowledge=acknowledge, discard=discard)


@command("prune", scope="controller", destroys=True)
async def prune(
    call: Call, ids: Ids = None, *, acknowledge: Acknowledge = False, discard: Discard = False
) -> PruneResult:
    """Forget ended workers now, instead of when their retention period is over.

    Without ids, a manager forgets all of its own ended workers, and the operator forgets those of every manager.
    Without `--acknowledge`, the command only lists what it would delete.
    """
    return await call.services.retention.prune(call.request, ids, acknowledge=acknowledge, discard=discard)


@command("cleanup", destroys=True, needs=("saved_settings",))
async def clean_up(
    call: Call, *, execute: Annotated[bool, Arg("Carry out the cleanup. Without this flag, it is only shown.")] = False
) -> CleanupResult:
    """Show or remove what has expired.

    This covers expired workers, old records, workspaces whose work has landed, folders that have no record, and unused
    caches. A timer also runs the cleanup regularly.
    """
    return await call.services.retention.clean_up(call.request, execute=execute)
