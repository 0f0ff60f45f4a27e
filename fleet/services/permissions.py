"""Answers questions about the permission profiles from their files alone, with or without the daemon."""

from __future__ import annotations

from fleet.errors import ErrorCode, FleetError
from fleet.paths import user_home
from fleet.results.permissions import GuardCheckResult, PermissionProfileView, PermissionsResult
from fleet.sandbox.git import find_repository
from fleet.sandbox.guards import guards
from fleet.sandbox.network import REACH
from fleet.services.local_context import CallerContext, current_folder
from fleet.settings.load import load
from fleet.shim import guard


def list_profiles(caller: CallerContext) -> PermissionsResult:
    """List the permission profiles, with a warning in place of each broken one."""
    caller.require_command("permissions")
    settings = load(caller.paths.config, caller.env)
    listed = []
    warnings = []
    for name in settings.permission_names:
        try:
            profile = settings.permission(name)
        except FleetError as error:
            # The error names and quotes a file that a sandbox hides.
            warnings.append(f"the permission profile {name} has a mistake" if caller.is_sandboxed else error.message)
            continue
        listed.append(
            PermissionProfileView(
                name=profile.name,
                hardened=profile.hardened,
                workspace=profile.workspace,
                git=profile.git,
                network=profile.network,
                description=profile.description,
                reaches=REACH[profile.network],
            )
        )
    return PermissionsResult(permissions=listed, warnings=warnings)


def check_guards(caller: CallerContext, profile_name: str, command: list[str]) -> GuardCheckResult:
    """Say whether a profile's command guards would let a command run in the caller's current folder."""
    caller.require_command("permissions check")
    if not command:
        raise FleetError(ErrorCode.USAGE, "the command is empty", "give one, such as: git push")
    profile = load(caller.paths.config, caller.env).permission(profile_name)
    folder = current_folder(caller)
    repository = find_repository(folder, user_home(caller.env))
    rules = guards(profile, repository.root if repository else folder, [])
    refusal = guard.refusal(rules, command, str(folder))
    return GuardCheckResult(permission_profile=profile_name, command=command, allowed=refusal is None, refusal=refusal)
