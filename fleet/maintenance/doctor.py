"""Runs all of the doctor's checks. None of them changes anything of the user's."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from fleet.client import Client
from fleet.config.file import ConfigFile
from fleet.errors import FleetError
from fleet.launch.caller_setup import find_program
from fleet.launch.checkouts import in_source
from fleet.maintenance.database_check import check_database
from fleet.maintenance.diagnostic import Diagnostic
from fleet.maintenance.host_checks import RUNTIME_FOLDER_CHECK, check_apparmor, check_systemd
from fleet.maintenance.installations import InstallationFinder
from fleet.maintenance.probe import HarnessProbe, probe_harness
from fleet.paths import user_home
from fleet.projects.effective import ProjectSettings
from fleet.results.permissions import SandboxReport
from fleet.sandbox import fallback
from fleet.settings.harnesses import Harness, harness_files
from fleet.settings.load import Settings, from_document, load
from fleet.systemd.diagnosis import EXECUTOR, namespace_fix
from fleet.workspaces.git import Git


def examine(client: Client) -> list[Diagnostic]:
    """Check the host, the config and the database, and then start each harness and each sandbox if systemd works."""
    checks = list(check_systemd(client))
    # The probes run in a temporary fleet, which has a runtime folder of its own.
    can_start_units = not any(check.status == "failure" and check.name != RUNTIME_FOLDER_CHECK for check in checks)
    config_check, settings = check_config(client)
    checks += [
        config_check,
        *_check_project_file(client, settings),
        check_database(client.paths.database),
        check_git(client),
    ]
    with_config = config_check.status != "failure"
    return checks + check_by_starting(client, settings, with_config=with_config, can_start_units=can_start_units)


def check_by_starting(
    client: Client, settings: Settings, *, with_config: bool, can_start_units: bool
) -> list[Diagnostic]:
    """Start each harness and each sandbox in a temporary fleet, and say which of them work."""
    with probe_harness(client, with_config=with_config) as probe:
        checks = list(_check_harnesses(client, settings, probe if can_start_units else None))
        names = settings.permission_names if can_start_units else []
        sandbox_checks = [_check_permission_profile(name, probe) for name in names]
    sandboxes_start = can_start_units and all(check.status != "failure" for check in sandbox_checks)
    return [*checks, *sandbox_checks, check_apparmor(sandboxes_start=sandboxes_start)]


def check_config(client: Client) -> tuple[Diagnostic, Settings]:
    """Check the config, and return the settings for the other checks. A broken config gives the default settings."""
    try:
        settings = load(client.paths.config, client.env)
        for name in harness_files(settings.folder):
            settings.harness(name)
    except FleetError as error:
        nowhere = Path(os.devnull)
        return Diagnostic.failed("config", error), from_document(nowhere, ConfigFile(nowhere), {})
    if settings.warnings:
        return Diagnostic("config", "warning", "; ".join(settings.warnings)), settings
    return Diagnostic("config", "ok", "valid"), settings


def _check_project_file(client: Client, settings: Settings) -> Iterator[Diagnostic]:
    """Check the settings file of the project in the current folder. Yield nothing if there is no such file."""
    if client.cwd is None:
        return
    folder = in_source(Path(client.cwd), client.paths)
    try:
        project = ProjectSettings(folder, settings.config, client.paths.config, user_home(client.env))
    except FleetError as error:
        yield Diagnostic.failed("project", error)
        return
    if warnings := project.warnings():
        yield Diagnostic("project", "warning", "\n".join(warnings))
    elif project.file:
        yield Diagnostic("project", "ok", f"{project.file.path} is valid; `doctor --project` runs its commands")


def check_git(client: Client) -> Diagnostic:
    """Check that git is installed, and new enough."""
    try:
        git = Git("/", client.env)
        git.check_version()
        return Diagnostic("git", "ok", git("version"))
    except FleetError as error:
        return Diagnostic.failed("git", error)


def _check_harnesses(client: Client, settings: Settings, probe: HarnessProbe | None) -> Iterator[Diagnostic]:
    """Check each harness that is installed and not disabled. Without a probe, none is started."""
    found_any = False
    for harness in settings.harnesses.values():
        program = find_program(harness.command, client.env)
        if program and harness.name not in settings.config.disabled_harnesses:
            found_any = True
            version = InstallationFinder(client.env).of_harness(harness, Path(program)).version
            detail = f"{version or 'an unknown version'} at {program}"
            if probe is None:
                detail += "; it was not started, because systemd is not working"
                yield Diagnostic(harness.name, "warning", detail)
                continue
            try:
                report = probe.start_in(harness.name, client.cwd)
            except FleetError as error:
                yield Diagnostic(harness.name, "failure", f"{detail}: {error.message}", hint=error.hint)
                continue
            yield _describe_harness(harness, detail, version=version, has_login=report.inventory.has_login)
            if report.warnings:
                yield Diagnostic(f"{harness.name} settings", "warning", "\n".join(report.warnings))
    if not found_any:
        hint = "; or ".join(settings.harnesses[name].install for name in settings.config.routing.preference)
        yield Diagnostic("harnesses", "failure", "none is on your PATH", hint=hint)


def _describe_harness(harness: Harness, detail: str, *, version: str | None, has_login: bool | None) -> Diagnostic:
    """Describe a harness that has started."""
    name = harness.name
    detail += "; it starts in a unit"
    if has_login is False:
        return Diagnostic(name, "warning", f"{detail}, but has no login", hint=harness.login)
    detail += ", and has a login" if has_login else "; it cannot say whether it has a login"
    if harness.tested and not f"{version}.".startswith(f"{harness.tested}."):
        detail += f"; agent-fleet is tested only with version {harness.tested}.x"
        return Diagnostic(name, "warning", detail, hint=harness.install)
    return Diagnostic(name, "ok", detail)


def _check_permission_profile(name: str, probe: HarnessProbe) -> Diagnostic:
    title = f"permission profile {name}"
    try:
        report = probe.verify(name, with_browser=False)
    except FleetError as error:
        return Diagnostic.failed(title, error)
    if report.problem:
        return Diagnostic(title, "failure", report.problem.message, hint=report.problem.hint)
    if report.sandbox == "landlock":
        return Diagnostic(title, "warning", f"its sandbox is {fallback.LABEL}", hint=namespace_fix(EXECUTOR))
    return Diagnostic(title, "ok", _describe_sandbox(name, report))


def _describe_sandbox(name: str, report: SandboxReport) -> str:
    """Describe a permission profile that has started, which proves that each of its required promises holds."""
    if report.sandbox == "none":
        return "a worker starts with it, and has no sandbox, as this permission profile intends"
    missing = sum(each.status != "held" for each in report.promises)
    if not missing:
        return f"its sandbox starts, and all {len(report.promises)} promises hold"
    return (
        "its sandbox starts, and every required promise holds\n"
        f"this machine lacks {missing} of the optional ones: see `agent_fleet permissions verify {name}`"
    )
