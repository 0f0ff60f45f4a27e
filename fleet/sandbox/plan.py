"""Turns what a worker may see into the mounts of its unit. It does no I/O."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any

from fleet.mountinfo import Location

# These are hidden from every restricted worker, since they hold all homes and every service's socket.
ALWAYS_HIDDEN = (Path("/home"), Path("/root"), Path("/run"))
# These are writable, but each unit has its own.
SCRATCH = (Path("/tmp"), Path("/var/tmp"), Path("/dev/shm"))
# Whoever can open one of these can read what the user types there.
TERMINALS = Path("/dev/pts")
# Each secret path is hidden to keep one of these promises.
CREDENTIALS_PROMISE = "credentials are hidden"
STATE_PROMISE = "the fleet's state is hidden"
BUS_PROMISE = "the user's bus is out of reach"


class Access(Enum):
    """Says what a worker may do with a path."""

    HIDDEN = "hidden"
    READ = "read"
    WRITE = "write"


@dataclass(frozen=True)
class Surroundings:
    """Lists the host's paths that one worker's sandbox must show, hide or protect.

    Every path exists, and only those in `shown` may have a link in them.
    """

    workspace: Path
    workspace_writable: bool
    # The worker writes in `own`, and reads its runtime files in `runtime_dir`. Both show even inside a secret folder.
    own: list[Path]
    runtime_dir: list[Path]
    # What the worker needs to read: tools, instruction files, the rest of the repository.
    shown: list[Path]
    # These two are read-only even inside the workspace.
    git: list[Path]
    protected: list[Path]
    # These are hidden, though parts of them may be shown.
    hidden: list[Path]
    # No part of these is ever shown. Each maps to the sandbox's promise that hiding it keeps.
    secret: Mapping[Path, str]
    # The device and inode of each hidden or secret path, and those of them that are not folders.
    identities: Mapping[Path, list[int]]
    files: frozenset[Path]
    # Whether the user is root, or stands in for it, and so could write to /proc/sys.
    owns_kernel: bool
    runtime: Path
    # What the worker may write besides the workspace.
    granted: list[Path]
    # These give the hidden and secret paths' places in their file systems, so that the shim can test for second mounts.
    hidden_locations: list[Location] = field(default_factory=list)
    secret_locations: Mapping[str, list[Location]] = field(default_factory=dict)

    @property
    def writable(self) -> list[Path]:
        """Return every folder of the host that the worker may write."""
        return [*self.own, *self.granted, *([self.workspace] if self.workspace_writable else [])]

    @property
    def visible(self) -> list[Path]:
        """Return all that the worker is meant to see inside the hidden folders."""
        covers = {*self.hidden, *self.secret, *SCRATCH}
        shown = [path for path in self.shown if path not in covers and not _under(path, self.secret)]
        read_only = [path for path in (*self.git, *self.protected) if not _under(path, self.secret)]
        return [self.workspace, *self.own, *self.granted, *self.runtime_dir, *shown, *read_only]


def mounts(host: Surroundings) -> dict[Path, Access]:
    """Return the mounts that give each path its access. A deeper path overrides the ones above it."""
    covers = {*host.hidden, *host.secret, *SCRATCH}
    wanted = dict.fromkeys(covers, Access.HIDDEN)
    wanted |= {path: Access.READ for path in host.shown if path not in covers and not _under(path, host.secret)}
    wanted[host.workspace] = Access.WRITE if host.workspace_writable else Access.READ
    wanted |= dict.fromkeys(host.granted, Access.WRITE)
    wanted |= {path: Access.READ for path in (*host.git, *host.protected) if not _under(path, host.secret)}
    wanted |= dict.fromkeys(host.runtime_dir, Access.READ)
    wanted |= dict.fromkeys(host.own, Access.WRITE)

    needed = {Path("/"): Access.READ}
    only_shown = set(host.shown) - {host.workspace, *host.granted, *host.git, *host.protected}
    for path in sorted(wanted):
        above = next(needed[parent] for parent in (path, *path.parents) if parent in needed)
        if path in only_shown and above is Access.WRITE:
            continue
        if wanted[path] is not above or path in host.own:
            needed[path] = wanted[path]
    del needed[Path("/")]
    return needed


def unit_properties(
    host: Surroundings,
    planned: Mapping[Path, Access],
    aliases: Mapping[Path, Path],
    replaced: Mapping[Path, Path],
    *,
    closed_network: bool,
) -> dict[str, Any]:
    """Return the systemd properties that build the sandbox.

    `aliases` has the links that stand for some paths, and `replaced` has the files that are shown in others' place.
    """

    def paths(access: Access, *, files: bool = False) -> list[str]:
        wanted = (path for path in planned if planned[path] is access and (path in host.files) == files)
        # Of two mounts at one path, systemd makes only the first.
        return [str(aliases.get(path, path)) for path in wanted if path not in SCRATCH and path not in replaced]

    return {
        # This is always set, because without it systemd may start the unit with none of the rest.
        "PrivateUsers": True,
        "ProtectSystem": "strict",
        "PrivateTmp": True,
        "PrivateDevices": True,
        "PrivateIPC": True,
        "ProtectControlGroups": True,
        "ProtectKernelModules": True,
        # This is set only where it is needed, because it breaks a tool's own sandbox.
        "ProtectKernelTunables": host.owns_kernel,
        "NoNewPrivileges": True,
        "CapabilityBoundingSet": 0,
        "RestrictSUIDSGID": True,
        "LockPersonality": True,
        "PrivateNetwork": closed_network,
        # A vsock reaches a virtual machine's host, whatever the network namespace.
        "RestrictAddressFamilies": ["~AF_VSOCK"],
        "TemporaryFileSystem": [
            *((path, "ro") for path in paths(Access.HIDDEN)),
            ("/dev/shm", "mode=1777"),
            (str(TERMINALS), "ro"),
        ],
        "InaccessiblePaths": paths(Access.HIDDEN, files=True),
        "BindReadOnlyPaths": [
            *paths(Access.READ),
            *((str(copy), str(aliases.get(path, path))) for path, copy in replaced.items()),
        ],
        "BindPaths": paths(Access.WRITE),
    }


def _under(path: Path, folders: Iterable[Path]) -> bool:
    # This compares strings, because it runs for each shown path, and `is_relative_to` is slow.
    return f"{path}/".startswith(tuple(f"{folder}/".replace("//", "/") for folder in folders))
