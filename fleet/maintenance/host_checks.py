"""Makes the doctor's checks of systemd, of the running units and of AppArmor."""

from __future__ import annotations

import asyncio
import contextlib
import os
import pwd
import re
from collections.abc import Iterator
from typing import NamedTuple

from fleet.client import Client
from fleet.entry_points import OUR_COMMAND
from fleet.errors import FleetError
from fleet.gateway.files import log_file
from fleet.maintenance.diagnostic import REBUILD, Diagnostic
from fleet.model.states import ENDED
from fleet.paths import FleetPaths
from fleet.runner.local import gateway_units
from fleet.store.database import read_worker
from fleet.systemd import cgroups
from fleet.systemd.diagnosis import EXECUTOR, INSTALL_SYSTEMD, machine_wide_profile_warning, namespace_fix
from fleet.systemd.locate import systemd_program
from fleet.systemd.manager import SystemdClient

RUNTIME_FOLDER_CHECK = "runtime folder"

_OLDEST_TESTED_SYSTEMD = 252
_WAKE_DAEMON = (*OUR_COMMAND, "list")
_CGROUP_CONTROLLERS = ("cpu", "memory", "pids")
_DELEGATE_CONTROLLERS = """sudo mkdir -p /etc/systemd/system/user@.service.d
printf '[Service]\\nDelegate=cpu memory pids\\n' | sudo tee /etc/systemd/system/user@.service.d/delegate.conf
sudo systemctl daemon-reload"""


class _SystemdFacts(NamedTuple):
    version: str
    cgroup: str
    worker_units: list[str]


def check_systemd(client: Client, *, with_units: bool = True) -> Iterator[Diagnostic]:
    """Check the user manager, and the workers' units under it. A check is left out if one that it needs has failed."""
    try:
        user_manager = client.user_manager
    except FleetError as error:
        as_root = _enable_linger_as_root() if "enable-linger" in error.hint else ""
        yield Diagnostic.failed("user manager", error)._replace(as_root=as_root)
        return
    if user_manager.private:
        yield _check_private_manager()
        if not client.is_set_up():
            return
    else:
        yield Diagnostic("user manager", "ok", f"in {user_manager.runtime}")
        yield check_lingering()
    try:
        facts = asyncio.run(_ask_systemd(client))
    except FleetError as error:
        yield Diagnostic.failed("bus", error)
        return
    if (user_manager.runtime / "bus").exists():
        yield Diagnostic("bus", "ok", "systemd answers")
    else:
        detail = "there is no user bus, so systemd's own socket is used"
        yield Diagnostic("bus", "warning", detail, as_root="sudo apt-get install dbus-user-session")
    yield _check_version(facts.version)
    if not user_manager.private:
        yield _check_cgroup_controllers(facts.cgroup)
    if with_units:
        yield from _check_units(client, facts.worker_units)


def check_apparmor(*, sandboxes_start: bool) -> Diagnostic:
    """Check whether AppArmor keeps user namespaces from systemd. A sandbox that starts proves that it does not."""
    if warning := machine_wide_profile_warning():
        detail, _, commands = warning.partition("\n\n")
        return Diagnostic("AppArmor", "warning", detail, as_root=commands)
    fix = namespace_fix(EXECUTOR)
    if "AppArmor restricts" not in fix:
        return Diagnostic("AppArmor", "ok", "it does not restrict user namespaces")
    if sandboxes_start:
        return Diagnostic("AppArmor", "ok", "it restricts user namespaces, but systemd is allowed them")
    detail, _, commands = fix.partition("\n\n")
    return Diagnostic("AppArmor", "failure", detail, as_root=commands)


async def _ask_systemd(client: Client) -> _SystemdFacts:
    systemd = await SystemdClient.connect(client.user_manager.runtime, from_outside=client.user_manager.private)
    try:
        units = await systemd.units(client.paths.worker_units)
        return _SystemdFacts(await systemd.fact("Version"), await systemd.fact("ControlGroup"), list(units))
    finally:
        systemd.close()


def _check_private_manager() -> Diagnostic:
    detail = "not booted with systemd, so a private manager is used"
    if systemd_program():
        return Diagnostic("user manager", "ok", detail)
    return Diagnostic("user manager", "failure", f"{detail}; it is missing", hint=INSTALL_SYSTEMD)


def check_lingering() -> Diagnostic:
    """Check that the user's systemd manager keeps running when the user is not logged in."""
    with contextlib.suppress(KeyError):  # The user may have no entry in the password database.
        if os.path.exists(f"/var/lib/systemd/linger/{pwd.getpwuid(os.getuid()).pw_name}"):
            return Diagnostic("lingering", "ok", "workers outlive your logout")
    return Diagnostic(
        "lingering",
        "warning",
        "workers end when you log out",
        as_root=_enable_linger_as_root(),
        as_user=("loginctl", "--no-ask-password", "enable-linger", str(os.getuid())),
    )


def _enable_linger_as_root() -> str:
    return f"sudo loginctl enable-linger {os.getuid()}"


def _check_version(version: str) -> Diagnostic:
    major = re.search(r"\d+", version)
    if major and int(major[0]) >= _OLDEST_TESTED_SYSTEMD:
        return Diagnostic("systemd", "ok", version)
    return Diagnostic("systemd", "warning", version, hint="this is older than any tested")


def _check_cgroup_controllers(cgroup: str) -> Diagnostic:
    delegated = (cgroups.folder(cgroup) / "cgroup.controllers").read_text().split()
    missing = [name for name in _CGROUP_CONTROLLERS if name not in delegated]
    if missing:
        detail = f"not delegated to you: {', '.join(missing)}"
        return Diagnostic("cgroup controllers", "warning", detail, as_root=_DELEGATE_CONTROLLERS)
    return Diagnostic("cgroup controllers", "ok", ", ".join(_CGROUP_CONTROLLERS))


def _check_units(client: Client, units: list[str]) -> Iterator[Diagnostic]:
    """Check that each running unit has a record, and can reach the daemon."""
    without_record: list[str] = []
    try:
        without_record = [unit for unit in units if not _has_record(client.paths, unit)]
    except FleetError:
        yield Diagnostic("units", "warning", "unknown while the database cannot be read")
    else:
        if without_record:
            detail = f"without a record: {', '.join(without_record)}"
            hint = "`agent_fleet doctor --fix` rebuilds their records, and stops any that it can't"
            yield Diagnostic("units", "warning", detail, hint=hint, as_user=REBUILD)
        else:
            yield Diagnostic("units", "ok", f"{len(units)} running, each with a record")
    # A unit without a record may never have had files in the runtime folder.
    yield from _check_runtime_folder(client, [unit for unit in units if unit not in without_record])
    yield from _check_gateways(client)


def _check_gateways(client: Client) -> Iterator[Diagnostic]:
    """Check that the socket of each gateway that a worker uses is listening."""
    paths = client.paths
    for unit, workers in gateway_units.workers_by_unit(paths).items():
        names = ", ".join(sorted(workers))
        if gateway_units.socket_of(paths, client.user_manager.runtime, unit).exists():
            yield Diagnostic("gateway", "ok", f"{unit} serves {names}")
        else:
            detail = f"{unit}.socket is not listening, so these workers may lose their model or network: {names}"
            hint = f"see {log_file(paths)}; `agent_fleet hibernate ID` gives a worker a new run at its next message"
            yield Diagnostic("gateway", "failure", detail, hint=hint)


def _has_record(paths: FleetPaths, unit: str) -> bool:
    worker = read_worker(paths.database, paths.worker_of_unit(unit))
    return worker is not None and worker.unit == unit and worker.state not in ENDED


def _check_runtime_folder(client: Client, units: list[str]) -> Iterator[Diagnostic]:
    """Find the running workers that cannot reach the daemon, because their files in the runtime folder are gone."""
    paths = client.paths
    runtime = client.user_manager.runtime
    has_socket = paths.worker_socket(runtime).exists()
    cut_off = []
    for unit in units:
        run_id = paths.run_of_unit(unit)
        if not has_socket or not paths.run_runtime_dir(runtime, run_id).exists():
            cut_off.append(paths.worker_of_unit(unit))
    if cut_off:
        detail = f"files in {runtime / paths.name} were deleted, so these cannot reach the daemon: {', '.join(cut_off)}"
        hint = "`agent_fleet list` repairs that: an idle worker goes on in a new run, and one in mid-turn is lost"
        yield Diagnostic(RUNTIME_FOLDER_CHECK, "failure", detail, hint=hint, as_user=_WAKE_DAEMON)
