"""Holds what Nomad's server and its clients share: their folder, their common settings and their user unit."""

from __future__ import annotations

import asyncio
import hashlib
import itertools
import json
import socket
import string
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.errors import ErrorCode, FleetError
from fleet.paths import FleetPaths, data_folder, delete_tree, read_small_file, write_atomically
from fleet.systemd.install import quote
from fleet.systemd.manager import SystemdClient
from fleet.wire import Json

LOOPBACK = "127.0.0.1"
# These ports are above Nomad's usual 4646 to 4648, and below the ranges that Nomad and Linux hand out by themselves.
_PORTS = range(10000, 20000)
_LOG_BYTES = 2**20


class Agent(NamedTuple):
    """Names the unit and the files of one Nomad process, which is the server at home or the client on a host."""

    unit: str
    # This is inside the fleet's state folder, which no sandbox shows.
    folder: Path

    @classmethod
    def of(cls, paths: FleetPaths) -> Agent:
        """Return the agent of the fleet with these paths."""
        return cls(f"{paths.name}-nomad.service", paths.state / "nomad")

    @property
    def config_file(self) -> Path:
        """Return the path of Nomad's configuration."""
        return self.folder / "agent.json"

    @property
    def ca_file(self) -> Path:
        """Return the path of the certificate of the fleet's certificate authority."""
        return self.folder / "ca.pem"

    @property
    def identity_file(self) -> Path:
        """Return the file that holds the agent's private key and its certificate."""
        return self.folder / "agent.pem"

    @property
    def data(self) -> Path:
        """Return the folder in which Nomad keeps its own state."""
        return self.folder / "data"

    @property
    def log(self) -> Path:
        """Return the path of Nomad's log."""
        return self.folder / "nomad.log"

    def read_config(self) -> Json:
        """Return the configuration that was last written, which is empty if it is missing or damaged."""
        try:
            config = json.loads(read_small_file(self.config_file))
        except ValueError:
            return {}
        return config if isinstance(config, dict) else {}

    def read_http_port(self) -> int | None:
        """Return the port of the agent's API, if the agent is installed."""
        port: int | None = self.read_config().get("ports", {}).get("http")
        return port

    def choose_http_port(self, *, is_running: bool) -> int:
        """Return a port for the agent's API. An agent keeps its port, unless another program has taken that."""
        port = self.read_http_port()
        if port and (is_running or _is_free(port)):
            return port
        # The search starts at a place that follows from the folder, so that it avoids a fleet that is stopped just now.
        first = zlib.crc32(bytes(self.folder)) % len(_PORTS)
        for candidate in itertools.chain(_PORTS[first:], _PORTS[:first]):
            if _is_free(candidate):
                return candidate
        message = f"cannot find a free port for Nomad between {_PORTS[0]} and {_PORTS[-1]} on {LOOPBACK}"
        raise FleetError(ErrorCode.HOST_SETUP, message, "check that the loopback interface is up: ip address show lo")

    def common_config(self) -> Json:
        """Return the settings that every agent has. It listens only on loopback, and contacts no outside service."""
        return {
            "data_dir": str(self.data),
            "bind_addr": LOOPBACK,
            "advertise": {"http": LOOPBACK, "rpc": LOOPBACK, "serf": LOOPBACK},
            "disable_update_check": True,
            "disable_anonymous_signature": True,
            "log_level": "warn",
            "log_file": str(self.log),
            "log_rotate_bytes": _LOG_BYTES,
            "log_rotate_max_files": 1,
            "ui": {"enabled": False},
            "telemetry": {"collection_interval": "60s", "in_memory_collection_interval": "60s"},
            "consul": {"auto_advertise": False, "server_auto_join": False, "client_auto_join": False},
            # A job can run anything outside the sandbox, and a worker with an open network shares this loopback.
            "acl": {"enabled": True},
            "tls": {
                "http": True,
                "rpc": True,
                "verify_server_hostname": True,
                "verify_https_client": True,
                "ca_file": str(self.ca_file),
                "cert_file": str(self.identity_file),
                "key_file": str(self.identity_file),
            },
        }

    async def install(self, program: str, files: Mapping[Path, str], systemd: SystemdClient) -> None:
        """Write the agent's files and its unit. If anything has changed and the agent is running, restart it."""
        has_new_files = await asyncio.to_thread(write_changed, {**files, self._program_file: program})
        has_new_unit = await self._write_unit(program, systemd)
        if (has_new_files or has_new_unit) and await self.is_started(systemd):
            await systemd.restart(self.unit)

    async def is_started(self, systemd: SystemdClient) -> bool:
        """Return whether systemd is running the agent, or is about to run it again."""
        return any(unit.running for unit in (await systemd.units(self.unit)).values())

    async def start(self, systemd: SystemdClient) -> None:
        """Start the agent if it is installed and is not running. This does not wait until it answers."""
        if program := await asyncio.to_thread(read_small_file, self._program_file):
            # A private manager keeps its unit files in a runtime folder, which a reboot or `shutdown` deletes.
            await self._write_unit(program, systemd)
            await systemd.start(self.unit)

    async def stop(self, systemd: SystemdClient) -> None:
        """Stop the agent, and kill the tasks that outlive a client. A task that is killed leaves its worker running."""
        await systemd.stop_and_wait(self.unit)
        await systemd.kill_all(self.unit)

    async def remove(self, systemd: SystemdClient) -> None:
        """Stop the agent, and delete its unit, its keys and its data."""
        await self.stop(systemd)
        unit_file = await systemd.own_unit_folder() / self.unit
        if unit_file.exists():
            unit_file.unlink()
            await systemd.reload()
        await asyncio.to_thread(delete_tree, self.folder)

    @property
    def _program_file(self) -> Path:
        """Return the file that holds the path of `nomad`, as it was found when the agent was installed."""
        return self.folder / "program"

    async def _write_unit(self, program: str, systemd: SystemdClient) -> bool:
        """Write the unit's file if it is missing or out of date, and return whether it was."""
        unit_file = await systemd.own_unit_folder() / self.unit
        is_new = await asyncio.to_thread(lambda: write_changed({unit_file: self._unit_text(program)}))
        if is_new:
            await systemd.reload()
        return is_new

    def _unit_text(self, program: str) -> str:
        command = " ".join(map(quote, [program, "agent", f"-config={self.config_file}"]))
        template = string.Template((data_folder("units") / "agent-fleet-nomad.service").read_text())
        return template.substitute(command=command, log=str(self.log).replace("%", "%%"))


class RpcAddresses(NamedTuple):
    """Holds the loopback addresses through which Nomad's clients reach its server, at home and on each host.

    A client dials whatever its server advertises, so the address cannot be chosen for each host. Linux treats all of
    127.0.0.0/8 as loopback, and each fleet takes addresses of its own there, so that two fleets do not clash.
    """

    # The server listens here at home.
    server: str
    # The runner listens here on each host. This differs from `server`, because a host may be the home's own machine.
    relay: str
    port: int

    @classmethod
    def of(cls, fleet_id: str) -> RpcAddresses:
        """Return the addresses of the fleet with this id."""
        digest = hashlib.sha256(fleet_id.encode()).digest()
        network = f"127.{1 + digest[0] % 254}.{digest[1]}"
        return cls(f"{network}.1", f"{network}.2", _PORTS[int.from_bytes(digest[2:6]) % len(_PORTS)])


def write_changed(files: Mapping[Path, str]) -> bool:
    """Write each file that does not already have its text, and return whether any was written."""
    changed = {path: text for path, text in files.items() if read_small_file(path) != text}
    for path, text in changed.items():
        write_atomically(path, text)
    return bool(changed)


def _is_free(port: int) -> bool:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return False
    return True
