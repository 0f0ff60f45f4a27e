"""Defines the `route` command, and the commands that list what it chooses from. They work without a daemon."""

from __future__ import annotations

from typing import Annotated, Unpack

from fleet.commands.registry import Arg, command
from fleet.launch.flags import TASK, SpawnFlags
from fleet.results.routing import CapabilitiesResult, ProfilesResult, RouteResult
from fleet.services import harnesses
from fleet.services.local_context import CallerContext
from fleet.services.route import preview_spawn


@command("route", where="either", scope="controller", served="default", reads=True)
def route(
    caller: CallerContext, task: Annotated[str | None, TASK] = None, **options: Unpack[SpawnFlags]
) -> RouteResult:
    """Show what `spawn` would choose with the same arguments, and why.

    The command shows the harness, launch profile, model, effort and permission profile. It starts nothing, and does not
    need systemd.
    """
    return preview_spawn(caller, options)


@command("profiles", where="either", scope="controller", reads=True)
def profiles(
    caller: CallerContext,
    *,
    harness: Annotated[str | None, Arg("List only the launch profiles of this harness.", "NAME")] = None,
) -> ProfilesResult:
    """List the launch profiles, which say how each harness is started."""
    return harnesses.launch_profiles(caller, harness)


@command("capabilities", where="either", reads=True)
def capabilities(caller: CallerContext) -> CapabilitiesResult:
    """List what each harness can do, and which promises each sandbox held when it was last tested."""
    return harnesses.capabilities(caller)
