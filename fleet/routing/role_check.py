"""Checks that a role could be spawned, without looking at which harnesses are installed."""

from __future__ import annotations

from dataclasses import replace

from fleet.errors import ErrorCode, FleetError
from fleet.roles import requirements, tools
from fleet.roles.model import Role
from fleet.routing.options import SpawnOptions
from fleet.routing.route import Route, route
from fleet.settings.load import Settings


def check_can_spawn(role: Role, settings: Settings) -> list[str]:
    """Raise the error that every spawn of a role would get. Return a warning for each flag that a spawn would need."""
    options = SpawnOptions(role=role.name, kept_role=role)
    warnings = requirements.missing_delegation(role, role.scope)
    try:
        chosen = _route(options, settings)
    except FleetError:
        by_flag = [each for name in settings.harnesses if (each := _route_on(name, options, settings))]
        if not by_flag:
            raise
        chosen = by_flag[0]
        warnings.append(f"routing finds no harness for it, so a spawn needs --harness {chosen.harness.name}")
    if role.scope in (None, "worker"):
        return warnings
    if not tools.has(tools.effective(role), tools.OURS):
        problem = f"it lacks agent-fleet's tools, so it cannot have the scope {role.scope}"
        raise FleetError(ErrorCode.BAD_ROLE, problem, f"add {tools.OURS} to its tools")
    if not chosen.profile.fleet_tools:
        problem = f"{chosen.profile.name} lacks agent-fleet's tools, so the role cannot have the scope {role.scope}"
        raise FleetError(ErrorCode.BAD_ROLE, problem, "name another launch profile in `profile`")
    return warnings


def _route(options: SpawnOptions, settings: Settings) -> Route:
    return route(options, settings, find_program=lambda command: command)


def _route_on(harness: str, options: SpawnOptions, settings: Settings) -> Route | None:
    try:
        return _route(replace(options, harness=harness), settings)
    except FleetError:
        return None
