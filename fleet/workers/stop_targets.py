"""Checks which workers a request to stop names."""

from __future__ import annotations

from fleet.errors import ErrorCode, FleetError


def check_stop_targets(ids: list[str] | None, *, everyone: bool) -> None:
    """Refuse a stop that names no worker, or that names some and also asks for all."""
    if ids and everyone:
        problem = "name the workers to stop, or give --all, but not both"
        raise FleetError(ErrorCode.USAGE, problem, "leave out the names or --all")
    if not ids and not everyone:
        hint = "name the workers to stop, or give --all; `agent_fleet list` shows their names"
        raise FleetError(ErrorCode.USAGE, "no worker was named", hint)
