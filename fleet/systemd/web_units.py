"""Installs the units of the web server.

A socket unit holds the port, so that no worker can listen on it while the server restarts.
"""

from __future__ import annotations

import contextlib

from fleet.entry_points import UnitModule
from fleet.errors import ErrorCode, FleetError
from fleet.paths import FleetPaths, read_small_file, write_atomically
from fleet.systemd.install import stop_web_units, unit_text
from fleet.systemd.locate import UserManager
from fleet.systemd.manager import SystemdClient

_UNIT_TYPES = ("socket", "service")


async def install(paths: FleetPaths, user_manager: UserManager, address: str, port: int, *, restart: bool) -> None:
    """Write the units, enable them, and return once the socket listens. `restart` restarts a running server."""
    listen = f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
    stem = f"{paths.name}-web"
    with contextlib.closing(
        await SystemdClient.connect(user_manager.runtime, from_outside=user_manager.private)
    ) as manager:
        folder = await manager.own_unit_folder()
        texts = {
            kind: unit_text(f"agent-fleet-web.{kind}", paths, UnitModule.WEB, listen=listen) for kind in _UNIT_TYPES
        }
        changed = [kind for kind in _UNIT_TYPES if read_small_file(folder / f"{stem}.{kind}") != texts[kind]]
        if "socket" in changed:
            await manager.stop_and_wait(f"{stem}.socket")
        if changed or restart:
            await manager.stop_and_wait(f"{stem}.service")
        for kind in changed:
            write_atomically(folder / f"{stem}.{kind}", texts[kind])
        (folder / "sockets.target.wants").mkdir(exist_ok=True)
        with contextlib.suppress(FileExistsError):
            (folder / f"sockets.target.wants/{stem}.socket").symlink_to(f"../{stem}.socket")
        if changed:
            await manager.reload()
        await manager.start(f"{stem}.socket")
        units = await manager.until(f"{stem}.socket", lambda found: not any(each.starting for each in found.values()))
    if not any(unit.running for unit in units.values()):
        hint = "stop the program that has that port, or choose another: agent_fleet web --install --port N"
        raise FleetError(ErrorCode.BUSY, f"the unit {stem}.socket cannot listen on {listen}", hint)


async def remove(paths: FleetPaths, user_manager: UserManager) -> None:
    """Stop the units, and delete their files."""
    with contextlib.closing(
        await SystemdClient.connect(user_manager.runtime, from_outside=user_manager.private)
    ) as manager:
        await stop_web_units(paths, manager, deletes_files=True)
        await manager.reload()
