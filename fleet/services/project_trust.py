"""Gives and revokes the user's trust in a project's settings file. It runs in the caller's process."""

from __future__ import annotations

from pathlib import Path

from fleet.config import keys
from fleet.config.file import FILE_NAMES
from fleet.errors import ErrorCode, FleetError
from fleet.launch.caller_setup import bounds
from fleet.launch.checkouts import in_source
from fleet.launch.folders import resolve_folder
from fleet.paths import user_home
from fleet.projects import file as project_file
from fleet.projects import trust
from fleet.projects.file import CommittedSettings
from fleet.results.projects import TrustedSettingView, TrustResult
from fleet.sandbox.grants import GrantRequest, grant
from fleet.sandbox.profiles import DEFAULT_PERMISSION_PROFILE
from fleet.services.local_context import LocalContext
from fleet.settings.load import load
from fleet.wire import Json
from fleet.workspaces import bare

_EFFECTS = {
    "read": "Workers can read these paths.",
    "write": "Workers can write to these paths.",
    "env": "Workers get these variables, with your value for each that has none here.",
    "allowHosts": "Workers can reach these hosts through an allowlist.",
    "sockets": "Workers can connect to these sockets.",
    "mcp": "Workers get these MCP servers, with their credentials.",
    "shellRc": "Every shell of a worker runs this first.",
    "integration.defaultIntent": "Finished work lands in this mode, also when a worker lands it by itself.",
    "integration.backend": "The mode direct lands through this.",
    "integration.remote": "Branches are pushed to this remote.",
    "integration.repository": "Pull requests are opened in this repository.",
    "integration.upstream": "Pull requests go to this remote's repository, and issues come from there.",
    "integration.draft": "Pull requests are opened as drafts.",
    "integration.follow": "Failed checks and review comments go to the worker, and its fixes are pushed.",
    "integration.followRounds": "A followed pull request goes back to its worker at most this often.",
    "integration.followSeconds": "A followed pull request is read this often, with your GitHub login.",
    "integration.sign": "Each landing is signed with your key, even if your git does not sign.",
    "integration.hooks": "Your commit hooks are copied into the sandbox in which work is checked, and run there.",
    "integration.branch": "Branches are made and pushed under this name.",
    "integration.allow": "A landing does not stop for these findings.",
    "setup": "These commands also run for a worker that has no sandbox.",
    "copy": "These files are copied into workspaces even if they have credentials, or are hidden.",
}


def give(context: LocalContext, *, cwd: str | None, dry_run: bool) -> TrustResult:
    """Trust the present content of a project's settings file. With `dry_run`, only list what trust would allow."""
    folder, home = _folder(context, cwd), user_home(context.env)
    committed = project_file.read(folder, home)
    if committed is None:
        problem = f"there is nothing to trust: {_expected_file(folder, home)} does not exist"
        unread = project_file.unread_files(folder, home)
        raise FleetError(ErrorCode.CONFIG, problem, unread[0] if unread else "`agent_fleet init` proposes that file")
    warnings = [*committed.warnings, *_check_grants(context, committed)]
    if not dry_run:
        trust.save(context.paths.config, committed)
    trusted = trust.trusted_settings(context.paths.config, committed)
    concerned = _concerned(committed.given)
    return TrustResult(
        path=str(committed.path),
        trusted=trusted is not None and _concerned(trusted) == concerned,
        settings=concerned,
        warnings=warnings,
    )


def revoke(context: LocalContext, *, cwd: str | None) -> TrustResult:
    """Take back the trust in a project's file. This works even if the file is broken or gone."""
    folder, home = _folder(context, cwd), user_home(context.env)
    was_trusted = trust.revoke(context.paths.config, project_file.Location.of(folder, home))
    warning = "live workers keep what they were granted" if was_trusted else "this project was not trusted"
    return TrustResult(path=str(_expected_file(folder, home)), trusted=False, settings=[], warnings=[warning])


def _folder(context: LocalContext, cwd: str | None) -> Path:
    folder = in_source(resolve_folder(cwd, context.cwd, user_home(context.env)), context.paths)
    return bare.folder_with_settings(folder, context.env)


def _expected_file(folder: Path, home: Path) -> Path:
    return project_file.Location.of(folder, home).root / project_file.FOLDER / FILE_NAMES[0]


def _concerned(given: Json) -> list[TrustedSettingView]:
    """List the settings that the user should see before trusting the file, each with its effect."""
    settings = trust.widening(given) | {key: given[key] for key in ("setup", "copy") if given.get(key)}
    return [TrustedSettingView(key=key, value=value, effect=_EFFECTS[key]) for key, value in settings.items()]


def _check_grants(context: LocalContext, committed: CommittedSettings) -> list[str]:
    """Refuse a grant that would make every spawn fail, and return the warnings that a spawn would give."""
    profile = load(context.paths.config, context.env).permission(DEFAULT_PERMISSION_PROFILE)
    root = committed.location.root
    request = GrantRequest(keys.ProjectFile.model_validate(committed.given), root, f"{committed.path}: ")
    try:
        return grant([request], root, bounds(profile, context.env, context.paths), context.env).warnings
    except FleetError as error:
        raise FleetError(error.code, f"cannot trust {committed.path}: {error.message}", error.hint) from None
