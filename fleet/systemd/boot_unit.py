"""Installs the unit that starts the daemon at boot. Unlike local workers, remote ones cannot start the daemon."""

from __future__ import annotations

import contextlib
from pathlib import Path

from fleet.entry_points import UnitModule
from fleet.paths import FleetPaths, read_small_file, write_atomically
from fleet.systemd.install import unit_text
from fleet.systemd.manager import SystemdClient

# The argument with which the unit runs the timers' program.
FOR_HOSTS = "--hosts"


async def install(paths: FleetPaths, manager: SystemdClient) -> None:
    """Have the user's manager start the daemon whenever the manager itself starts."""
    file, link = await _files(paths, manager)
    text = unit_text("agent-fleet-hosts.service", paths, UnitModule.TIMER, FOR_HOSTS)
    if read_small_file(file) != text:
        write_atomically(file, text)
    link.parent.mkdir(exist_ok=True)
    with contextlib.suppress(FileExistsError):
        link.symlink_to(f"../{file.name}")


async def stop(paths: FleetPaths, manager: SystemdClient) -> None:
    """Stop the unit, which might otherwise start the daemon again after a shutdown."""
    await manager.stop_and_wait(_name(paths))


async def remove(paths: FleetPaths, manager: SystemdClient) -> None:
    """Stop the unit, and delete its file."""
    await stop(paths, manager)
    for path in await _files(paths, manager):
        path.unlink(missing_ok=True)


def _name(paths: FleetPaths) -> str:
    return f"{paths.name}-hosts.service"


async def _files(paths: FleetPaths, manager: SystemdClient) -> tuple[Path, Path]:
    """Return the unit's file, and the link that enables the unit."""
    folder = await manager.own_unit_folder()
    return folder / _name(paths), folder / "default.target.wants" / _name(paths)
