"""Keeps the list of hosts in the home's state folder, with one file for each host."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel

from fleet.errors import ErrorCode, FleetError, did_you_mean
from fleet.hosts.layout import HostLayout
from fleet.paths import FleetPaths, write_atomically


class Host(BaseModel):
    """Describes a machine that `host add` has set up."""

    name: str
    # The destination that is given to ssh, the path of ssh, and the variables that it runs with.
    target: str
    ssh: str = "ssh"
    ssh_environment: dict[str, str] = {}
    fleet_id: str
    # The real path of the account's home folder on the host.
    home: str
    labels: list[str] = []
    # The memory that workers may reserve there.
    memory_mb: int = 0
    # Whether the user chose that amount, so that repeating `host add` keeps it.
    memory_is_chosen: bool = False
    # The harnesses that are installed there, each with its command as the harness's file or launch profile names it.
    harnesses: dict[str, str] = {}
    build: str = ""
    # The port on the host's loopback that the runner carries to Nomad's server. It is 0 with a team's own cluster.
    nomad_port: int = 0
    draining: bool = False
    # A random text that is also in the host's identity file.
    identity: str = ""
    # The id of the host's Nomad node, and the uid of the account on the host.
    node_id: str = ""
    uid: int = 0

    @property
    def layout(self) -> HostLayout:
        """Return the names of the fleet's folders on this host."""
        return HostLayout(Path(self.home), self.fleet_id)


def read_all(paths: FleetPaths) -> dict[str, Host]:
    """Return the hosts by their names, in alphabetical order."""
    return _read_files(paths, "*.json")


def _read_files(paths: FleetPaths, pattern: str) -> dict[str, Host]:
    hosts = {}
    for file in sorted(_folder(paths).glob(pattern)):
        try:
            hosts[file.stem] = Host.model_validate_json(file.read_bytes())
        except FileNotFoundError:
            continue  # The host has just been removed.
        except (OSError, ValueError) as error:
            hint = f"delete that file, and add the host again: agent_fleet host add {file.stem} SSH-TARGET --execute"
            raise FleetError(ErrorCode.CONFIG, f"cannot read {file}: {error}", hint) from None
    return hosts


def find(hosts: Mapping[str, Host], name: str) -> Host:
    """Return the host of this name, or raise an error that names the near matches."""
    if name in hosts:
        return hosts[name]
    hint = did_you_mean(name, hosts) or "see `agent_fleet host list`"
    raise FleetError(ErrorCode.NO_HOST, f"there is no host {name!r}", hint)


def save(paths: FleetPaths, host: Host) -> None:
    """Add a host to the list, or replace the one of that name."""
    write_atomically(_folder(paths) / f"{host.name}.json", host.model_dump_json(indent=2))


def begin_removal(paths: FleetPaths, name: str) -> None:
    """Take a host off the list, but keep its description until our files on the host have been deleted."""
    (_folder(paths) / f"{name}.json").replace(_folder(paths) / f"{name}.unfinished")


def begin_addition(paths: FleetPaths, host: Host) -> None:
    """Keep the description of a host that is not on the list yet, so that `host remove` can undo half of a setup."""
    write_atomically(_folder(paths) / f"{host.name}.unfinished", host.model_dump_json(indent=2))


def unfinished(paths: FleetPaths) -> dict[str, Host]:
    """Return the hosts that are not on the list but may have files of ours, since a command was interrupted."""
    return _read_files(paths, "*.unfinished")


def finish(paths: FleetPaths, name: str) -> None:
    """Delete the description that `begin_addition` or `begin_removal` kept."""
    (_folder(paths) / f"{name}.unfinished").unlink(missing_ok=True)


def lock_file(paths: FleetPaths) -> Path:
    """Return the file that the `host` commands lock while they change the list or Nomad's server."""
    return _folder(paths) / "lock"


def fleet_id(paths: FleetPaths) -> str:
    """Return the random id by which hosts tell this fleet from others. The first call chooses it."""
    file = _folder(paths) / "fleet-id"
    if not file.exists():
        draft = file.with_name(f".fleet-id-{os.urandom(4).hex()}")
        write_atomically(draft, os.urandom(4).hex())
        with contextlib.suppress(FileExistsError):  # Several hosts may be added at once, and the first id stays.
            os.link(draft, file)
        draft.unlink()
    return file.read_text()


def has_fleet_id(paths: FleetPaths) -> bool:
    """Return whether this fleet has chosen its id, which it does when the first host is added."""
    return (_folder(paths) / "fleet-id").exists()


def _folder(paths: FleetPaths) -> Path:
    return paths.state / "hosts"
