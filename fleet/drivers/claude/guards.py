"""Keeps the user's deny rules and hooks in force in a Claude Code worker, wherever they are written."""

from __future__ import annotations

import os
import shlex
from pathlib import Path

from fleet.config.syntax import merge, parse_json
from fleet.drivers.claude import hooks, rules
from fleet.drivers.project_folders import read_regular_file
from fleet.drivers.worker_setup import WorkerSetup
from fleet.wire import Json

# A worker refuses whatever would need a person's approval, so an `ask` rule is a guard too.
_RULE_KINDS = ("deny", "ask")
# These settings may hold or fetch secrets, so a private workspace gets them only through the project's `copy`.
_SECRET_KEYS = ("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "env", "gcpAuthRefresh", "otelHeadersHelper")


def carry_guards(setup: WorkerSetup, user_settings: Json) -> Json:
    """Return the settings that enforce the user's deny rules and hooks, to be passed on Claude Code's command line.

    Neither the repository nor the worker can override settings there. They also include the user's settings for the
    project that the worker's folder lacks. The hooks in `user_settings` are changed in place.
    """
    overrides: Json = {}
    origin = setup.source / "settings.json"
    is_editable = setup.is_editable(origin)
    _add_rules(setup, overrides, user_settings, bases=[setup.source, setup.state_folder])
    _carry_folders(setup, user_settings, of_repository=is_editable)
    project_settings = _carry_project_settings(setup, overrides)
    if user_settings.get("disableAllHooks"):
        return overrides
    user_hooks = [hook for _, _, hook in hooks.each_hook(user_settings.get("hooks"))]
    for hook in user_hooks:
        hook |= hooks.carry_hook(setup, hook, origin=origin, of_repository=is_editable, env=user_settings.get("env"))
    hooks.show_front_matter_hooks(setup)

    disabling = [file for file, each in project_settings.items() if each.get("disableAllHooks")]
    if user_hooks or any(each.get("hooks") for each in project_settings.values()):
        is_off_in_checkout = any(setup.project.for_user(file) == file for file in disabling)
        overrides["disableAllHooks"] = is_off_in_checkout and not user_hooks
        if disabling and not overrides["disableAllHooks"]:
            setup.warnings.append(f"your hooks run despite disableAllHooks in {disabling[0]}, which workers can edit")
    return overrides


def _carry_project_settings(setup: WorkerSetup, overrides: Json) -> dict[Path, Json]:
    """Add to `overrides` the project's rules, hooks and settings that the worker would otherwise lose.

    Return the contents of each of the project's settings files.
    """
    project = setup.project
    own_files, in_main = hooks.project_settings_files(setup)
    users_files = [project.for_user(file) for file in own_files] if project.is_private else []
    seen_hooks = []
    by_file = {}
    for file in dict.fromkeys([*own_files, *users_files, *in_main]):
        settings, is_readable = _read(setup, file, is_own=file in own_files)
        folders = dict.fromkeys([setup.workspace, project.for_worker(file.parents[1])])
        _add_rules(setup, overrides, settings, bases=list(folders))
        if not is_readable:
            continue
        by_file[file] = settings
        _carry_folders(setup, settings, of_repository=True)
        for event, group, hook in hooks.each_hook(settings.get("hooks")):
            identity = (event, group.get("matcher"), hook)
            if identity in seen_hooks:
                continue
            seen_hooks.append(identity)
            carried = hooks.carry_hook(setup, hook, origin=file, of_repository=True)
            if file not in own_files or carried != hook:
                overrides.setdefault("hooks", {}).setdefault(event, []).append({**group, "hooks": [carried]})
        has_workspace_version = file in users_files and os.path.lexists(project.for_worker(file))
        if file not in own_files and not has_workspace_version:
            _add_other_settings(setup, overrides, settings, file)
    return by_file


def _read(setup: WorkerSetup, file: Path, *, is_own: bool) -> tuple[Json, bool]:
    """Read one of a project's settings files. Return its settings, and whether the worker may be given all of them.

    If the file is a link out of the project, a worker may have made that link. Without a grant, only the deny rules are
    then used.
    """
    text = setup.read_project_file(file)
    is_readable = text is not None
    try:
        settings = parse_json((text or read_regular_file(file, within=[Path("/")]) or "").strip() or "{}")
    except ValueError:
        settings = None
    if not isinstance(settings, dict):
        setup.lose_guard(f"any rule or hook in {file}", "that file is not valid JSON")
        return {}, False
    if not is_readable and settings:
        flag = f"--read {shlex.quote(os.path.realpath(file))}"
        if is_own:
            setup.expect_shown(file, f"the hooks in {file} cannot run" if settings.get("hooks") else "")
        elif settings.get("hooks"):
            setup.lose_guard(f"any hook in {file}", f"that file is a link out of the project; add {flag}")
        elif settings.keys() - {"permissions"}:
            setup.leave_behind(f"all but the deny rules of {file}", flag)
    return settings, is_readable


def _permissions(settings: Json, key: str) -> list[object]:
    permissions = settings.get("permissions")
    listed = permissions.get(key) if isinstance(permissions, dict) else None
    return listed if isinstance(listed, list) else []


def _add_rules(setup: WorkerSetup, overrides: Json, settings: Json, *, bases: list[Path]) -> None:
    for kind in _RULE_KINDS:
        if found := rules.for_worker(_permissions(settings, kind), bases=bases, home=setup.home, project=setup.project):
            listed = overrides.setdefault("permissions", {}).setdefault(kind, [])
            listed += [rule for rule in found if rule not in listed]


def _carry_folders(setup: WorkerSetup, settings: Json, *, of_repository: bool) -> None:
    """Show the `additionalDirectories` of the user's settings. For a project's settings, only suggest `--read`."""
    for written in _permissions(settings, "additionalDirectories"):
        setup.carry_folder(str(written), of_repository=of_repository)


def _add_other_settings(setup: WorkerSetup, overrides: Json, settings: Json, file: Path) -> None:
    """Add to `overrides` the settings of a file that the worker cannot see, except hooks, deny rules and secrets."""
    if secret := [key for key in _SECRET_KEYS if settings.get(key)]:
        setup.leave_behind(f"{', '.join(secret)} in {file}", "--env NAME, or the project's `copy`")
    handled = (*_SECRET_KEYS, "disableAllHooks", "disableClaudeAiConnectors", "hooks", "permissions")
    merge(overrides, {key: value for key, value in settings.items() if key not in handled})
    if isinstance(permissions := settings.get("permissions"), dict):
        kept = {key: permissions[key] for key in ("allow", "disableBypassPermissionsMode") if key in permissions}
        merge(overrides, {"permissions": kept})
