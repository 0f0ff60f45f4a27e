"""Checks which workers a request to stop names."""

from __future__ import annotations

from fleet.errors import ErrorCode, FleetError


def check_stop_targets(ids: list[str] | None, *, everyone: bool) -> None:
    """Refuse a stop that names no worker, or that names some and also asks for all."""
    if bool(ids) == everyone:
        problem = "name the workers to stop, or give --all, but not both"
        raise FleetError(ErrorCode.USAGE, problem, "see `agent_fleet list`")
