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
    """Show what spawn would choose, and why, from the same arguments.

    It starts nothing, and needs no systemd.
    """
    return preview_spawn(caller, options)


@command("profiles", where="either", scope="controller", reads=True)
def profiles(
    caller: CallerContext, *, harness: Annotated[str | None, Arg("Only this harness's.", "NAME")] = None
) -> ProfilesResult:
    """List the launch profiles: the ways to start each harness."""
    return harnesses.launch_profiles(caller, harness)


@command("capabilities", where="either", reads=True)
def capabilities(caller: CallerContext) -> CapabilitiesResult:
    """List the harnesses and what each can do, and what each sandbox was last proved to hold."""
    return harnesses.capabilities(caller)
