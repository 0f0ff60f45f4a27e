"""Defines the command `stop`, and the hidden commands through which a shutdown and a session's end stop workers."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.call import Call
from fleet.commands.registry import Arg, command
from fleet.maintenance.stop_fallback import stop_through_systemd
from fleet.results.stopping import OptionalStopResult, StopResult


@command("stop", scope="controller", served="default", destroys=True, fallback=stop_through_systemd)
async def stop(
    call: Call,
    ids: Annotated[list[str] | None, Arg("The ids of the workers to stop.", "ID")] = None,
    *,
    all: Annotated[
        bool,
        Arg(
            "Stop all of your workers.", details="When the operator gives this flag, the workers of every manager stop."
        ),
    ] = False,
    force: Annotated[
        bool,
        Arg(
            "Give up a worker whose host is unreachable.",
            details="The worker ends at once, keeps only what the home has saved, and can be resumed on another host.",
            for_people=True,
        ),
    ] = False,
) -> StopResult:
    """Stop workers, and every process that they started.

    The command checks that no process is left, and it is safe to repeat. To resume a stopped worker's conversation,
    spawn its id again.
    """
    return await call.services.stopping.stop(call.request, ids, everyone=all, force=force)


@command("wind-down", hidden=True)
async def wind_down(call: Call) -> OptionalStopResult:
    """After `stop --all`, let the last snapshots of workspaces finish, and then stop the utility sandboxes too."""
    return await call.services.stopping.wind_down(call.request)


@command("manager-leaves", hidden=True)
async def manager_leaves(call: Call) -> OptionalStopResult:
    """Stop a departing manager's workers if the config says so. The operator's workers are shared, so they stay."""
    return await call.services.stopping.end_session(call.request)
