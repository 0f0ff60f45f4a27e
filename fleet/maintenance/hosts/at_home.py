"""Does the home's part of the `host` commands: the calls to the daemon, and the units that hosts need at home."""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
from collections.abc import Awaitable, Callable, Iterator

from fleet.client import Client
from fleet.errors import ErrorCode, FleetError
from fleet.hosts import registry
from fleet.hosts.build import build_id
from fleet.hosts.nomad import server
from fleet.paths import PACKAGE, FleetPaths
from fleet.systemd import boot_unit
from fleet.systemd.manager import SystemdClient


def greet_daemon(client: Client, *, may_replace: bool) -> None:
    """Have the daemon refuse any caller but the operator. With `may_replace`, also make it run this very build."""
    answer = client.call("host-greet", {}) or {}
    if not may_replace or answer["build"] == build_id():
        return
    if answer["package"] != str(PACKAGE):
        problem = f"the daemon runs a newer agent-fleet, from {answer['package']}, and would refuse this one on a host"
        hint = "run the command with that installation, or end its daemon with `agent_fleet shutdown`"
        raise FleetError(ErrorCode.HOST_VERSION, problem, hint)
    # A daemon does not notice by itself that a checkout has been edited.
    client.set_up(replace=True)
    client.call("host-greet", {})


@contextlib.contextmanager
def locked(paths: FleetPaths, *, shared: bool = False) -> Iterator[None]:
    """Hold the lock of the list of hosts. Several hosts may be set up at once, but none while one is removed."""
    file = registry.lock_file(paths)
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with file.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield


def start_units(client: Client, nomad: str | None) -> None:
    """Have the daemon start at boot, and start Nomad's server with this program unless it is None."""

    async def start(systemd: SystemdClient) -> None:
        if not client.user_manager.private:
            await boot_unit.install(client.paths, systemd)
        if nomad:
            await server.install(client.paths, nomad, systemd)

    with open(f"{registry.lock_file(client.paths)}-server", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Two first hosts must not each make a certificate authority.
        _with_systemd(client, start)


def stop_units(client: Client, *, removes: bool) -> None:
    """Stop Nomad's server and the unit that starts the daemon at boot. With `removes`, delete them too."""

    async def stop(systemd: SystemdClient) -> None:
        if not client.user_manager.private:
            await (boot_unit.remove if removes else boot_unit.stop)(client.paths, systemd)
        await (server.remove if removes else server.stop)(client.paths, systemd)

    _with_systemd(client, stop)


def remove_units_if_unused(client: Client) -> None:
    """Remove the home's units after a failed `host add`, unless there is a host or another one is being added."""
    with contextlib.suppress(OSError, FleetError), registry.lock_file(client.paths).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not registry.read_all(client.paths):
            stop_units(client, removes=True)


def _with_systemd(client: Client, action: Callable[[SystemdClient], Awaitable[None]]) -> None:
    async def run() -> None:
        manager = client.user_manager
        with contextlib.closing(await SystemdClient.connect(manager.runtime, from_outside=manager.private)) as systemd:
            await action(systemd)

    asyncio.run(run())
