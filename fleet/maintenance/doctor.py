"""The doctor's checks. None of them changes anything of the user's."""

from __future__ import annotations

import asyncio
import contextlib
import os
import pwd
import re
import sqlite3
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from fleet.client import Client
from fleet.config.file import ConfigFile
from fleet.errors import FleetError
from fleet.launch.caller_setup import find_program
from fleet.maintenance.installations import Sources
from fleet.maintenance.probe import HarnessProbe, probe_harness
from fleet.model.states import ENDED
from fleet.sandbox.fallback import LABEL
from fleet.settings import load as settings
from fleet.settings.harnesses import Harness, harness_files
from fleet.store.database import database_error, is_damage, read_only, read_worker
from fleet.store.schema import MIGRATIONS
from fleet.systemd import cgroups
from fleet.systemd.diagnosis import EXECUTOR, INSTALL_SYSTEMD, machine_wide_profile_warning, namespace_fix
from fleet.systemd.locate import systemd_program
from fleet.systemd.manager import SystemdClient
from fleet.workspaces.git import Git

_OLDEST_TESTED_SYSTEMD = 252
_REBUILD = (sys.executable, "-P", "-m", "fleet", "rebuild")
_WAKE_DAEMON = (sys.executable, "-P", "-m", "fleet", "list")
_CONTROLLERS = ("cpu", "memory", "pids")
_DELEGATE = """sudo mkdir -p /etc/systemd/system/user@.service.d
printf '[Service]\\nDelegate=cpu memory pids\\n' | sudo tee /etc/systemd/system/user@.service.d/delegate.conf
sudo systemctl daemon-reload"""


class Diagnostic(NamedTuple):
    name: str
    status: Literal["ok", "warning", "failure"]
    detail: str
    # For people: what to do. For a shell: the commands that need root, and one to try without.
    hint: str = ""
    as_root: str = ""
    as_user: tuple[str, ...] = ()

    @classmethod
    def failed(cls, name: str, error: FleetError) -> Diagnostic:
        return cls(name, "failure", error.message, error.hint)


def examine(client: Client) -> list[Diagnostic]:
    checks = list(_host(client))
    can_start = not any(check.status == "failure" and check.name != "runtime folder" for check in checks)
    try:
        known = settings.load(client.paths.config, client.env)
        for name in harness_files(known.folder):
            known.harness(name)
        checks.append(Diagnostic("config", "warning" if known.warnings else "ok", "; ".join(known.warnings) or "valid"))
    except FleetError as error:
        checks.append(Diagnostic.failed("config", error))
        known = settings.from_document(Path(os.devnull), ConfigFile(Path(os.devnull)), {})
    checks += [_database(client), _git(client)]
    with probe_harness(client, with_config=known.folder == client.paths.config) as trying:
        checks += _harnesses(client, known, trying if can_start else None)
        checks += (_permission_profile(name, trying) for name in (known.permission_names if can_start else []))
    sandbox_failed = any(check.name.startswith("permission") and check.status == "failure" for check in checks)
    return [*checks, _apparmor(sandbox_failed or not can_start)]


def _host(client: Client) -> Iterator[Diagnostic]:
    try:
        user_manager = client.user_manager
    except FleetError as error:
        root = f"sudo loginctl enable-linger {os.getuid()}" if "enable-linger" in error.hint else ""
        yield Diagnostic.failed("user manager", error)._replace(as_root=root)
        return
    if user_manager.private:
        installed = systemd_program()
        detail = "not booted with systemd, so a private manager is used" + ("" if installed else "; it is missing")
        yield Diagnostic("user manager", "ok" if installed else "failure", detail, "" if installed else INSTALL_SYSTEMD)
        if not client.is_set_up():
            return
    else:
        yield Diagnostic("user manager", "ok", f"in {user_manager.runtime}")
        yield _lingering()
    try:
        version, cgroup, units = asyncio.run(_ask_systemd(client))
    except FleetError as error:
        yield Diagnostic.failed("bus", error)
        return
    if (user_manager.runtime / "bus").exists():
        yield Diagnostic("bus", "ok", "systemd answers")
    else:
        root = "sudo apt-get install dbus-user-session"
        yield Diagnostic("bus", "warning", "there is no user bus, so systemd's own socket is used", as_root=root)
    is_tested = int(next(iter(re.findall(r"\d+", version)), 0)) >= _OLDEST_TESTED_SYSTEMD
    yield Diagnostic(
        "systemd", "ok" if is_tested else "warning", version, "" if is_tested else "this is older than any tested"
    )
    if not user_manager.private:
        present = (cgroups.folder(cgroup) / "cgroup.controllers").read_text().split()
        missing = ", ".join(name for name in _CONTROLLERS if name not in present)
        detail = f"not delegated to you: {missing}" if missing else ", ".join(_CONTROLLERS)
        yield Diagnostic(
            "cgroup controllers", "warning" if missing else "ok", detail, as_root=_DELEGATE if missing else ""
        )
    yield from _check_units(client, units)


async def _ask_systemd(client: Client) -> tuple[str, str, list[str]]:
    manager = await SystemdClient.connect(client.user_manager.runtime, from_outside=client.user_manager.private)
    try:
        units = await manager.units(client.paths.worker_units)
        return await manager.fact("Version"), await manager.fact("ControlGroup"), list(units)
    finally:
        manager.close()


def _lingering() -> Diagnostic:
    with contextlib.suppress(KeyError):
        if os.path.exists(f"/var/lib/systemd/linger/{pwd.getpwuid(os.getuid()).pw_name}"):
            return Diagnostic("lingering", "ok", "workers outlive your logout")
    command = ("loginctl", "--no-ask-password", "enable-linger", str(os.getuid()))
    root = f"sudo loginctl enable-linger {os.getuid()}"
    return Diagnostic("lingering", "warning", "workers end when you log out", as_root=root, as_user=command)


def _check_units(client: Client, units: list[str]) -> Iterator[Diagnostic]:
    paths, strays = client.paths, []
    try:
        for unit in units:
            worker = read_worker(paths.database, paths.worker_of_unit(unit))
            if worker is None or worker.unit != unit or worker.state in ENDED:
                strays.append(unit)
    except FleetError:
        yield Diagnostic("units", "warning", "unknown while the database cannot be read")
    else:
        if strays:
            hint = "`agent_fleet doctor --fix` rebuilds their records, and stops any that it can't"
            yield Diagnostic("units", "warning", f"without a record: {', '.join(strays)}", hint, as_user=_REBUILD)
        else:
            yield Diagnostic("units", "ok", f"{len(units)} running, each with a record")
    # A unit without a record may never have had files in the runtime folder.
    yield from _cut_off(client, [unit for unit in units if unit not in strays])


def _cut_off(client: Client, units: list[str]) -> Iterator[Diagnostic]:
    """Find the running workers that cannot reach the daemon, because their files in the runtime folder are gone."""
    paths, runtime = client.paths, client.user_manager.runtime
    has_socket = paths.worker_socket(runtime).exists()
    cut_off = [
        paths.worker_of_unit(unit)
        for unit in units
        if not has_socket
        or not paths.run_runtime_dir(runtime, unit.removesuffix(".service").rpartition("-")[2]).exists()
    ]
    if cut_off:
        detail = f"files in {runtime / paths.name} were deleted, so these cannot reach the daemon: {', '.join(cut_off)}"
        hint = "`agent_fleet list` repairs that: an idle worker goes on in a new run, and one in mid-turn is lost"
        yield Diagnostic("runtime folder", "failure", detail, hint, as_user=_WAKE_DAEMON)


def _git(client: Client) -> Diagnostic:
    try:
        git = Git("/", client.env)
        git.check_version()
        return Diagnostic("git", "ok", git("version"))
    except FleetError as error:
        return Diagnostic.failed("git", error)


def database_is_damaged(path: Path) -> bool:
    try:
        _format_of(path)
    except sqlite3.Error as error:
        return is_damage(error)
    return False


def _format_of(path: Path) -> int:
    with read_only(path) as database:
        [[verdict]] = database.execute("PRAGMA quick_check(1)")
        if verdict != "ok":
            raise sqlite3.DatabaseError(verdict)
        return int(database.execute("PRAGMA user_version").fetchone()[0])


def _database(client: Client) -> Diagnostic:
    path = client.paths.database
    if not path.exists():
        return Diagnostic("database", "ok", "none yet")
    try:
        version = _format_of(path)
    except sqlite3.Error as error:
        return Diagnostic.failed("database", database_error(path, error))._replace(as_user=_REBUILD * is_damage(error))
    if version > len(MIGRATIONS):
        return Diagnostic("database", "failure", "a newer agent-fleet wrote it", "agent_fleet update")
    return Diagnostic("database", "ok", str(path))


def _harnesses(client: Client, known: settings.Settings, trying: HarnessProbe | None) -> Iterator[Diagnostic]:
    wanted = [harness for harness in known.harnesses.values() if harness.name not in known.config.disabled_harnesses]
    programs = {harness.name: found for harness in wanted if (found := find_program(harness.command, client.env))}
    if not programs:
        hint = "; or ".join(known.harnesses[name].install for name in known.config.routing.preference)
        yield Diagnostic("harnesses", "failure", "none is on your PATH", hint)
    yield from (_harness(client, known.harnesses[name], Path(found), trying) for name, found in programs.items())


def _permission_profile(name: str, trying: HarnessProbe) -> Diagnostic:
    title = f"permission profile {name}"
    try:
        verdict = trying.verify(name, with_browser=False)
    except FleetError as error:
        return Diagnostic.failed(title, error)
    if problem := verdict["problem"]:
        return Diagnostic(title, "failure", problem["message"], problem["hint"])
    if verdict["sandbox"] == "landlock":
        return Diagnostic(title, "warning", f"its sandbox is {LABEL}", namespace_fix(EXECUTOR))
    held = sum(each["status"] == "held" for each in verdict["promises"])
    more = "" if held == len(verdict["promises"]) else f"; see `agent_fleet permissions verify {name}`"
    return Diagnostic(title, "ok", f"started for real, and {held} of {len(verdict['promises'])} promises hold{more}")


def _harness(client: Client, harness: Harness, program: Path, trying: HarnessProbe | None) -> Diagnostic:
    version = Sources(client.env).of_harness(harness, program).version
    found = f"{version or 'an unknown version'} at {program}"
    if trying is None:
        return Diagnostic(harness.name, "warning", f"{found}; not started, for want of systemd")
    try:
        has_login = trying.ask(harness.name).has_login
    except FleetError as error:
        return Diagnostic(harness.name, "failure", f"{found}: {error.message}", error.hint)
    if has_login is False:
        return Diagnostic(harness.name, "warning", f"{found}; it starts in a unit, but has no login", harness.login)
    found += "; it starts in a unit" + (", and has a login" if has_login else "; it cannot say whether it has a login")
    if harness.tested and not f"{version}.".startswith(f"{harness.tested}."):
        return Diagnostic(
            harness.name, "warning", f"{found}; but {harness.tested}.x is what is tested", harness.install
        )
    return Diagnostic(harness.name, "ok", found)


def _apparmor(sandbox_failed: bool) -> Diagnostic:
    if warning := machine_wide_profile_warning():
        detail, _, commands = warning.partition("\n\n")
        return Diagnostic("AppArmor", "warning", detail, as_root=commands)
    fix = namespace_fix(EXECUTOR)
    if "AppArmor restricts" not in fix:
        return Diagnostic("AppArmor", "ok", "it does not restrict user namespaces")
    if not sandbox_failed:
        return Diagnostic("AppArmor", "ok", "it restricts user namespaces, but systemd is allowed them")
    detail, _, commands = fix.partition("\n\n")
    return Diagnostic("AppArmor", "failure", detail, as_root=commands)
