"""Defines the `permissions` commands that only read the profiles. They work without a daemon."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.registry import Arg, command
from fleet.results.permissions import GuardCheckResult, PermissionsResult
from fleet.services import permissions
from fleet.services.local_context import CallerContext

Profile = Annotated[str, Arg("A permission profile.")]


@command("permissions", where="either", scope="controller", reads=True)
def list_profiles(caller: CallerContext) -> PermissionsResult:
    """List the permission profiles: what a worker may touch."""
    return permissions.list_profiles(caller)


@command("permissions check", where="either", reads=True)
def check(
    caller: CallerContext, profile: Profile, command: Annotated[list[str], Arg("The command, after --.", "COMMAND")]
) -> GuardCheckResult:
    """Say whether a profile's command guards would let a command run. It runs nothing."""
    return permissions.check_guards(caller, profile, command)
