"""Shows and verifies the sandbox that a permission profile gives on this host. It runs in the caller's process."""

from __future__ import annotations

from fleet.client import Client
from fleet.errors import ErrorCode, FleetError
from fleet.launch.flags import to_spawn_options
from fleet.launch.resolve import plan_launch
from fleet.maintenance import verification
from fleet.maintenance.sandbox_preview import preview_unit
from fleet.results.permissions import PermissionsShowResult, PermissionsVerifyResult
from fleet.services.local_context import LocalContext
from fleet.settings.harnesses import NO_HARNESS
from fleet.settings.load import load


def show(context: LocalContext, profile_name: str, cwd: str | None) -> PermissionsShowResult:
    """Return the unit properties that a profile gives a worker in a folder, which by default is the current one."""
    options = to_spawn_options(
        {"harness": NO_HARNESS.name, "permission_profile": profile_name, "cwd": cwd}, is_utility=True
    )
    planned = plan_launch(
        options, worker_id=None, earlier=None, fresh=True, caller_cwd=context.cwd, env=context.env, paths=context.paths
    )
    profile = planned.settings.permission(profile_name)
    unit = preview_unit(planned, profile, paths=context.paths, env=context.env)
    return PermissionsShowResult(
        permission_profile=profile_name, properties=unit.properties, hosts=unit.hosts, warnings=planned.warnings
    )


def verify(client: Client, profile_name: str | None) -> PermissionsVerifyResult:
    """Start the sandbox of one profile, or of each. Raise if one cannot start or breaks a promise."""
    settings = load(client.paths.config, client.env)
    names = [settings.permission(profile_name).name] if profile_name else settings.permission_names
    result = PermissionsVerifyResult(sandboxes=verification.verify_profiles(client, names))
    for report in result.sandboxes:
        broken = [each.promise for each in report.promises if each.status == "broken"]
        if report.problem:
            message = f"{report.permission_profile}: {report.problem.message}"
            raise FleetError(ErrorCode.NOT_VERIFIED, message, report.problem.hint, **result.to_json())
        if broken:
            message = f"{report.permission_profile}: broken: {'; '.join(broken)}"
            raise FleetError(ErrorCode.NOT_VERIFIED, message, "", **result.to_json())
    return result
