"""Defines the command `fork`."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.call import Call
from fleet.commands.registry import Arg, command
from fleet.results.forking import ForkResult


@command("fork", scope="controller", needs=("saved_settings", "environment", "manager_process"))
async def fork(
    call: Call,
    worker: Annotated[str, Arg("The id of the worker to copy.", "ID")],
    task: Annotated[str | None, Arg("The first message for the new worker.", from_file=True)] = None,
    *,
    id: Annotated[str | None, Arg("Give the new worker this id.", "NEW")] = None,
    harness: Annotated[str | None, Arg("Run this coding agent, instead of the first worker's.", "NAME")] = None,
    model: Annotated[str | None, Arg("Use this model, instead of the first worker's.")] = None,
) -> ForkResult:
    """Start a second worker from a copy of a worker's workspace and context.

    The new worker has the same role and permissions, and the first one is not changed. On another harness, the new
    worker gets a shortened transcript instead of the conversation itself.
    """
    return await call.services.forking.fork(call.request, worker, task, new_id=id, harness=harness, model=model)
