"""Defines the `permissions` commands that only read the profiles. They work without a daemon."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.registry import Arg, command
from fleet.results.permissions import GuardCheckResult, PermissionsResult
from fleet.services import permissions
from fleet.services.local_context import CallerContext

Profile = Annotated[str, Arg("The name of a permission profile.")]


@command("permissions", where="either", scope="controller", reads=True)
def list_profiles(caller: CallerContext) -> PermissionsResult:
    """List the permission profiles, which say what a worker's sandbox allows."""
    return permissions.list_profiles(caller)


@command("permissions check", where="either", reads=True)
def check(
    caller: CallerContext,
    profile: Profile,
    command: Annotated[
        list[str],
        Arg(
            "The command to check. Put `--` before it, so that its flags are not read as flags of `agent_fleet`.",
            "COMMAND",
        ),
    ],
) -> GuardCheckResult:
    """Say whether a permission profile's guards would allow a command, without running it."""
    return permissions.check_guards(caller, profile, command)
