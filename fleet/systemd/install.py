"""Installs and removes the units of the daemon, of its timers and of the gateways."""

from __future__ import annotations

import asyncio
import contextlib
import string
import sys
from collections.abc import Mapping
from pathlib import Path

from fleet import installation
from fleet.entry_points import REAL_PYTHON, UnitModule
from fleet.paths import PACKAGE, FleetPaths, data_folder, delete_tree, read_small_file, write_atomically
from fleet.systemd.locate import UserManager
from fleet.systemd.manager import SystemdClient

_DAEMON_UNIT_TYPES = ("socket", "service")


async def install(paths: FleetPaths, user_manager: UserManager) -> None:
    """Make the sockets listen, with this installation's daemon behind them. Workers are left running."""
    paths.state.mkdir(mode=0o700, parents=True, exist_ok=True)
    with contextlib.closing(
        await SystemdClient.connect(user_manager.runtime, from_outside=user_manager.private)
    ) as manager:
        replaces = _unit_file(paths, user_manager.runtime, "service").exists()
        for kind in _DAEMON_UNIT_TYPES:
            write_atomically(
                _unit_file(paths, user_manager.runtime, kind),
                unit_text(f"agent-fleet.{kind}", paths, UnitModule.DAEMON),
            )
        if replaces:
            await _stop_daemon(paths, manager)
            await manager.reload()
        socket_unit = f"{paths.name}.socket"
        await manager.start(socket_unit)
        await manager.until(socket_unit, lambda units: not any(unit.starting for unit in units.values()))


def launch_command(paths: FleetPaths, module: UnitModule, *arguments: str) -> list[str]:
    """Return the command with which a unit runs one of our modules, and put the launcher that it needs in place."""
    source = Path(installation.__file__).read_text(encoding="utf-8")
    if read_small_file(paths.launcher) != source:
        write_atomically(paths.launcher, source)
    # The interpreter behind the virtual environment stays when an installer makes that environment anew.
    launcher = [REAL_PYTHON, "-I", "-S", str(paths.launcher), str(PACKAGE)]
    return [*launcher, sys.executable, "-P", "-m", module.value, *arguments]


async def update_daemon_unit(paths: FleetPaths, runtime: Path, manager: SystemdClient) -> None:
    """Rewrite a unit file that starts the daemon without the launcher, as those of release 0.1.0 do."""
    file = _unit_file(paths, runtime, "service")
    if (text := read_small_file(file)) and paths.launcher.name not in text:
        text = await asyncio.to_thread(unit_text, "agent-fleet.service", paths, UnitModule.DAEMON)
        write_atomically(file, text, sync=False)  # The runtime folder is in memory.
        await manager.reload()


async def uninstall(paths: FleetPaths, user_manager: UserManager, *, with_timer: bool) -> None:
    """Stop the daemon, and remove its units. The timers stop in any case, or they would start the daemon again.

    With `with_timer`, their files are deleted too.
    """
    with contextlib.closing(
        await SystemdClient.connect(user_manager.runtime, from_outside=user_manager.private)
    ) as manager:
        schedules = await manager.units(f"{paths.name}-schedule-*.timer")
        stems = {f"{paths.name}-cleanup", *(name.removesuffix(".timer") for name in schedules)}
        if not user_manager.private:
            stems.update(await _installed_timers(manager, f"{paths.name}-schedule-*"))
        for stem in stems:
            for kind in ("timer", "service"):
                await manager.stop_and_wait(f"{stem}.{kind}")
            if with_timer and not user_manager.private:
                await _delete_timer(manager, stem)
        await stop_web_units(paths, manager, deletes_files=with_timer)
        await _stop_daemon(paths, manager)
        # A job can start a utility sandbox between the stop of the last worker and that of the daemon.
        for unit in await manager.units(paths.worker_units):
            await manager.stop_and_wait(unit)
        await _remove_daemon_units(paths, user_manager.runtime, manager)
        await (manager.exit() if user_manager.private else manager.reload())


async def stop_web_units(paths: FleetPaths, manager: SystemdClient, *, deletes_files: bool) -> None:
    """Stop the web server's units, if it has any. With `deletes_files`, also delete their files and settings."""
    if not paths.web_settings.exists():
        return
    stem, folder = f"{paths.name}-web", await manager.own_unit_folder()
    for kind in _DAEMON_UNIT_TYPES:
        await manager.stop_and_wait(f"{stem}.{kind}")
        await manager.forget_failure(f"{stem}.{kind}")
    if deletes_files:
        for name in (f"sockets.target.wants/{stem}.socket", f"{stem}.socket", f"{stem}.service"):
            (folder / name).unlink(missing_ok=True)
        paths.web_settings.unlink()


async def remove_temporary_fleet(paths: FleetPaths, runtime: Path, manager: SystemdClient, *, private: bool) -> None:
    """Remove the units and folders of a temporary fleet. Its daemon does this if the command that made it is killed."""
    await _remove_daemon_units(paths, runtime, manager)
    for folder in (paths.state.parent, runtime / paths.name):
        delete_tree(folder)
    (runtime / f"{paths.name}.lock").unlink(missing_ok=True)
    await (manager.exit() if private else manager.stop(f"{paths.name}.socket"))


def gateway_unit(paths: FleetPaths, build: str) -> str:
    """Return the name that the socket and the service of one build's gateway share."""
    return f"{paths.name}-gateway-{build}"


def write_gateway_units(paths: FleetPaths, runtime: Path, build: str, code: Path, log: Path) -> None:
    """Write the unit files of one build's gateway, which runs the copy of the package that is in the folder `code`."""
    values = {"build": build, "code": quote(f"PYTHONPATH={code}"), "gateway_log": str(log).replace("%", "%%")}
    for kind in _DAEMON_UNIT_TYPES:
        text = unit_text(f"agent-fleet-gateway.{kind}", paths, UnitModule.GATEWAY, **values)
        write_atomically(runtime / "systemd/user" / f"{gateway_unit(paths, build)}.{kind}", text, sync=False)


def installed_gateways(paths: FleetPaths, runtime: Path) -> list[str]:
    """Return the name of each gateway of this fleet that has unit files."""
    return sorted(file.stem for file in (runtime / "systemd/user").glob(f"{gateway_unit(paths, '*')}.socket"))


async def remove_gateway(runtime: Path, manager: SystemdClient, unit: str) -> None:
    """Stop a gateway's socket and process, and delete their unit files."""
    for kind in _DAEMON_UNIT_TYPES:
        await manager.stop_and_wait(f"{unit}.{kind}")
    for kind in reversed(_DAEMON_UNIT_TYPES):
        (runtime / "systemd/user" / f"{unit}.{kind}").unlink(missing_ok=True)


async def set_timer(paths: FleetPaths, manager: SystemdClient, minutes: float | None) -> None:
    """Have the cleanup run at this interval, or with None, remove its timer."""
    if minutes is None:
        await _delete_timer(manager, f"{paths.name}-cleanup")
    else:
        await _install_timer(paths, manager, "cleanup", [], seconds=f"{60 * minutes:.3f}")


async def set_schedules(paths: FleetPaths, manager: SystemdClient, calendars: Mapping[str, str]) -> None:
    """Give each of these schedules a timer, and remove the timers of all others."""
    for stem in await _installed_timers(manager, f"{paths.name}-schedule-*"):
        if stem.removeprefix(f"{paths.name}-schedule-") not in calendars:
            await _delete_timer(manager, stem)
    for name, calendar in calendars.items():
        await _install_timer(paths, manager, "schedule", [name], calendar=calendar)


async def _install_timer(paths: FleetPaths, manager: SystemdClient, kind: str, words: list[str], **values: str) -> None:
    """Install or update a timer and its service. Unlike the daemon's unit files, their files survive a logout."""
    folder = await manager.own_unit_folder()
    stem = "-".join([paths.name, kind, *words])
    replaces = False
    for suffix, template in (("timer", kind), ("service", "timer")):
        text = await asyncio.to_thread(
            unit_text, f"agent-fleet-{template}.{suffix}", paths, UnitModule.TIMER, *words, what=kind, **values
        )
        before = read_small_file(folder / f"{stem}.{suffix}")
        if before != text:
            replaces |= bool(before)
            await asyncio.to_thread(write_atomically, folder / f"{stem}.{suffix}", text)
    wanted = folder / "timers.target.wants" / f"{stem}.timer"
    wanted.parent.mkdir(exist_ok=True)
    with contextlib.suppress(FileExistsError):
        wanted.symlink_to(f"../{stem}.timer")
    if replaces:
        await manager.reload()
    await manager.start(f"{stem}.timer")


async def _installed_timers(manager: SystemdClient, pattern: str) -> list[str]:
    return [path.stem for path in (await manager.own_unit_folder()).glob(f"{pattern}.timer")]


async def _delete_timer(manager: SystemdClient, stem: str) -> None:
    await manager.stop_and_wait(f"{stem}.timer")
    await manager.forget_failure(f"{stem}.service")
    folder = await manager.own_unit_folder()
    for name in (f"timers.target.wants/{stem}.timer", f"{stem}.timer", f"{stem}.service"):
        (folder / name).unlink(missing_ok=True)


async def _remove_daemon_units(paths: FleetPaths, runtime: Path, manager: SystemdClient) -> None:
    await manager.stop(paths.slice)
    for unit in installed_gateways(paths, runtime):
        await remove_gateway(runtime, manager, unit)
    delete_tree(runtime / "systemd/user.control" / f"{paths.slice}.d")
    for kind in _DAEMON_UNIT_TYPES:
        _unit_file(paths, runtime, kind).unlink(missing_ok=True)


async def _stop_daemon(paths: FleetPaths, manager: SystemdClient) -> None:
    # The socket stops first, or a shim that reconnects would start the old daemon again.
    for kind in _DAEMON_UNIT_TYPES:
        await manager.stop_and_wait(f"{paths.name}.{kind}")


def _unit_file(paths: FleetPaths, runtime: Path, kind: str) -> Path:
    # These are in the runtime folder, so that nothing of the user's is changed. Any command makes them again.
    return runtime / "systemd/user" / f"{paths.name}.{kind}"


def unit_text(template: str, paths: FleetPaths, module: UnitModule, *words: str, **more: str) -> str:
    """Return the text of a unit file, from a template, for a unit that runs one of our modules."""
    command = launch_command(paths, module, paths.name, str(paths.state), str(paths.config), *words)
    files = {"log": str(paths.daemon_log).replace("%", "%%"), "database": str(paths.database).replace("%", "%%")}
    text = (data_folder("units") / template).read_text()
    return string.Template(text).substitute(name=paths.name, command=" ".join(map(quote, command)), **files, **more)


def quote(word: str) -> str:
    """Quote one word for an ExecStart line that starts with `:`, which turns off the expansion of `$`."""
    escaped = "".join(f"\\x{ord(char):02x}" if char in '"\\' or char < " " else char for char in word)
    return '"' + escaped.replace("%", "%%") + '"'
