"""From what a worker may see, to the unit's mounts and the proofs that they hold. Pure."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any, Literal

from fleet.wire import Proof

# Hidden from every restricted worker: all homes, and every service's socket.
ALWAYS_HIDDEN = (Path("/home"), Path("/root"), Path("/run"))
# Writable, but the unit's own.
SCRATCH = (Path("/tmp"), Path("/var/tmp"), Path("/dev/shm"))
# Whoever can open one of these can read what the user types there.
TERMINALS = Path("/dev/pts")


class Access(Enum):
    HIDDEN = "hidden"
    READ = "read"
    WRITE = "write"


@dataclass(frozen=True)
class Surroundings:
    """The host, as it matters to one worker. Every path exists, and only those in `shown` may have a link in them."""

    workspace: Path
    workspace_writable: bool
    # Folders of the worker's own, and what it is handed to read. They are shown even inside a secret folder.
    own: list[Path]
    plumbing: list[Path]
    # Wanted for reading: tools, instruction files, the rest of the repository.
    shown: list[Path]
    # Read-only even inside the workspace.
    git: list[Path]
    protected: list[Path]
    # Hidden, though parts may be shown.
    hidden: list[Path]
    # Hidden whole, each with the promise that this keeps.
    secret: Mapping[Path, str]
    # The device and inode of each hidden or secret path, and those of them that are not folders.
    identities: Mapping[Path, list[int]]
    files: frozenset[Path]
    # The user is root, or stands in for it, and so could write to /proc/sys.
    owns_kernel: bool


def mounts(host: Surroundings) -> dict[Path, Access]:
    """The access to each path. A deeper path overrides the ones above it."""
    covers = {*host.hidden, *host.secret, *SCRATCH}
    wanted = dict.fromkeys(covers, Access.HIDDEN)
    wanted |= {path: Access.READ for path in host.shown if path not in covers and not _under(path, host.secret)}
    wanted[host.workspace] = Access.WRITE if host.workspace_writable else Access.READ
    wanted |= {path: Access.READ for path in (*host.git, *host.protected) if not _under(path, host.secret)}
    wanted |= dict.fromkeys(host.plumbing, Access.READ)
    wanted |= dict.fromkeys(host.own, Access.WRITE)

    needed = {Path("/"): Access.READ}
    for path in sorted(wanted):
        above = next(needed[parent] for parent in (path, *path.parents) if parent in needed)
        only_shown = path in host.shown and path not in (host.workspace, *host.git, *host.protected)
        if only_shown and above is Access.WRITE:
            continue
        if wanted[path] is not above or path in host.own:
            needed[path] = wanted[path]
    del needed[Path("/")]
    return needed


def unit_properties(host: Surroundings, aliases: Mapping[Path, Path]) -> dict[str, Any]:
    """`aliases` has the links that stand for some paths. Their folder is shown, so that systemd can follow them."""
    planned = mounts(host) | {alias.parent: Access.READ for alias in aliases.values()}

    def paths(access: Access, *, files: bool = False) -> list[str]:
        wanted = (path for path in planned if planned[path] is access and (path in host.files) == files)
        return [str(aliases.get(path, path)) for path in wanted if path not in SCRATCH]

    return {
        # Always named: without it, systemd may start the unit with none of the rest.
        "PrivateUsers": True,
        "ProtectSystem": "strict",
        "PrivateTmp": True,
        "PrivateDevices": True,
        "PrivateIPC": True,
        "ProtectControlGroups": True,
        "ProtectKernelModules": True,
        # Only where it is needed, because it breaks a tool's own sandbox.
        "ProtectKernelTunables": host.owns_kernel,
        "NoNewPrivileges": True,
        "CapabilityBoundingSet": 0,
        "RestrictSUIDSGID": True,
        "LockPersonality": True,
        "TemporaryFileSystem": [
            *((path, "ro") for path in paths(Access.HIDDEN)),
            ("/dev/shm", "mode=1777"),
            (str(TERMINALS), "ro"),
        ],
        "InaccessiblePaths": paths(Access.HIDDEN, files=True),
        "BindReadOnlyPaths": paths(Access.READ),
        "BindPaths": paths(Access.WRITE),
    }


def proofs(host: Surroundings) -> list[Proof]:
    def proof(
        promise: str, test: Literal["hidden", "read-only", "writable", "writes-only"], paths: Iterable[Path]
    ) -> Proof:
        paths = list(paths)
        identities = [host.identities[path] for path in paths] if test == "hidden" else []
        return {"promise": promise, "test": test, "paths": list(map(str, paths)), "identities": identities}

    writable = [*host.own, *([host.workspace] if host.workspace_writable else [])]
    return [
        proof("nothing outside the workspace is writable", "writes-only", [*writable, *SCRATCH]),
        proof("the workspace is writable", "writable", writable)
        if host.workspace_writable
        else proof("the workspace is read-only", "read-only", [host.workspace]),
        proof("git metadata is read-only", "read-only", host.git),
        proof("the fleet's own files are read-only", "read-only", [*host.protected, *host.plumbing]),
        proof("the home and temp folders are private", "hidden", [*host.hidden, *filter(host.identities.get, SCRATCH)]),
        proof("the user's terminals are hidden", "hidden", filter(host.identities.get, [TERMINALS])),
        *(
            proof(promise, "hidden", [path for path in host.secret if host.secret[path] == promise])
            for promise in dict.fromkeys(host.secret.values())
        ),
    ]


def _under(path: Path, folders: Iterable[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)
