"""Defines the hidden commands that serve `queue` in the daemon."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.call import Call
from fleet.commands.registry import Arg, command
from fleet.results.heavy_queue import QueueResult


@command("queue-hold", scope="worker", hidden=True)
async def hold(call: Call, command: Annotated[str, Arg("Show this command line in the queue.")]) -> None:
    """Wait for a slot for a heavy command, and keep it until the caller hangs up."""
    await call.services.heavy_queue.hold_slot(call.request, command)


@command("queue-list", hidden=True, reads=True)
def list_commands(call: Call) -> QueueResult:
    """List the heavy commands that run or wait."""
    return call.services.heavy_queue.list_commands(call.request)
