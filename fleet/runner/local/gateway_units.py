"""Starts the socket of this build's gateway, and removes the gateways of earlier builds once their runs have ended.

systemd starts a gateway's process when a shim connects to its socket. A run keeps the gateway that it began with, so an
upgrade cuts no stream.
"""

from __future__ import annotations

import asyncio
from pathlib import Path

from fleet import __version__
from fleet.background import in_reserved_thread
from fleet.gateway import files
from fleet.paths import FleetPaths
from fleet.runner.local import staged_code
from fleet.systemd import install
from fleet.systemd.manager import SystemdClient


def unit_of(paths: FleetPaths, code: Path) -> str:
    """Return the name that a gateway's socket and service share. `code` is the folder of its copy of the package."""
    return install.gateway_unit(paths, _build_of(code))


def socket_of(paths: FleetPaths, runtime: Path, unit: str) -> Path:
    """Return the socket through which shims reach a gateway."""
    return paths.worker_socket(runtime).with_name(unit.removeprefix(install.gateway_unit(paths, "")) + ".sock")


def workers_by_unit(paths: FleetPaths) -> dict[str, list[str]]:
    """Return the ids of the workers whose present runs use each gateway."""
    found: dict[str, list[str]] = {}
    for folder in paths.run_folder("").glob("*"):
        if settings := files.read_run(paths, folder.name):
            found.setdefault(settings["unit"], []).append(settings["worker"])
    return found


class GatewayUnits:
    """Manages the units of one fleet's gateways."""

    def __init__(self, paths: FleetPaths, runtime: Path, systemd: SystemdClient) -> None:
        self._paths = paths
        self._runtime = runtime
        self._systemd = systemd
        self._lock = asyncio.Lock()

    async def listen(self) -> None:
        """Make sure that the socket of this build's gateway is listening."""
        paths, runtime = self._paths, self._runtime
        async with self._lock:
            code = await self._code()
            unit = unit_of(paths, code)
            if socket_of(paths, runtime, unit).exists():
                await self._systemd.start(f"{unit}.socket")  # A manager that was killed has left the file behind.
                return
            log = files.log_file(paths)
            await in_reserved_thread(install.write_gateway_units, paths, runtime, _build_of(code), code, log)
            for kind in ("service", "socket"):
                await self._systemd.forget_failure(f"{unit}.{kind}")
            # The unit is still active if only its file was deleted, and a restart makes the file again.
            await self._systemd.restart(f"{unit}.socket")
            await self._systemd.until(f"{unit}.socket", lambda units: not any(each.starting for each in units.values()))

    async def remove_unused(self) -> None:
        """Stop and remove each gateway of another build that no run uses any more."""
        paths, runtime = self._paths, self._runtime
        installed = install.installed_gateways(paths, runtime)
        others = set(installed) - {unit_of(paths, await self._code())} if installed else set()
        if others:
            for unit in others - (await in_reserved_thread(workers_by_unit, paths)).keys():
                await install.remove_gateway(runtime, self._systemd, unit)

    async def _code(self) -> Path:
        return (await asyncio.to_thread(staged_code.staged, self._paths, self._runtime)).parent


def _build_of(code: Path) -> str:
    return f"{__version__.partition('+')[0]}-{code.name}"
