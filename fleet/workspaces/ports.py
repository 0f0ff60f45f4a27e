"""Gives each private workspace a range of ports of its own."""

from __future__ import annotations

from fleet.errors import ErrorCode, FleetError
from fleet.model.launch import PORTS_EACH
from fleet.model.workspace import Workspace

# These lie below the ports that the kernel hands out by itself.
FIRST_PORTS = range(20_000, 32_760, PORTS_EACH)


def first_port(others: list[Workspace], preferred: int | None = None) -> int:
    """Return the start of a range that none of the other workspaces is using.

    A workspace whose folder was released keeps its range only until no other is left.
    """
    in_use = {workspace.checkout.port for workspace in others if not workspace.may_restore}
    if preferred is not None and preferred not in in_use:
        return preferred
    free = [port for port in FIRST_PORTS if port not in in_use]
    if not free:
        message = f"there are {len(FIRST_PORTS)} private workspaces, which is the limit"
        raise FleetError(
            ErrorCode.TOO_MANY_WORKERS,
            message,
            "land the work of finished workers, and delete them with `agent_fleet prune`",
        )
    ever_given = {workspace.checkout.port for workspace in others}
    return next((port for port in free if port not in ever_given), free[0])
