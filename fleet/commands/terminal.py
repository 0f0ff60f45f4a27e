"""Defines the hidden commands that serve `shell`, `open` and `top` in the daemon."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.call import Call
from fleet.commands.common import WorkerId
from fleet.commands.registry import Arg, command


@command("terminal", hidden=True)
async def terminal(
    call: Call,
    id: WorkerId,
    *,
    socket: Annotated[str, Arg("Connect to the socket with this name in the fleet's runtime folder.")],
    harness: Annotated[bool, Arg("Start the harness's own interface instead of a shell.")] = False,
    command: Annotated[str | None, Arg("Have the shell run this command.")] = None,
) -> None:
    """Have the worker's shim connect to the caller's socket. The worker is held until the caller hangs up."""
    await call.services.terminals.connect(call.request, id, socket=socket, harness=harness, command=command)


@command("feed", hidden=True)
async def feed(call: Call) -> None:
    """Stream every worker, and then each worker that changes, a few times a second at most."""
    await call.services.feed.follow(call.request)
