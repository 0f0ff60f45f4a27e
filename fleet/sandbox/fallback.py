"""Plans a sandbox of Landlock alone, for a host that has no user namespaces. It guards against accidents only."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fleet.mountinfo import identity
from fleet.sandbox.plan import TERMINALS, Access, Surroundings, mounts

LABEL = "Landlock alone, which guards against accidents only"
UNIT_PROPERTIES: dict[str, Any] = {"NoNewPrivileges": True, "RestrictSUIDSGID": True, "LockPersonality": True}
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm")


def namespace_probe(runtime: Path) -> dict[str, Any]:
    """Return the properties of a unit that succeeds only if systemd can really build a sandbox here."""
    return {
        "Type": "oneshot",
        "ExecStart": ["/bin/sh", "-c", '! test -e "$0"', str(runtime / "systemd")],
        "PrivateUsers": True,
        "CapabilityBoundingSet": 0,
        "TemporaryFileSystem": [(str(runtime), "ro")],
    }


def allowed_paths(host: Surroundings) -> tuple[list[str], list[str]]:
    """Return the paths that Landlock lets the worker read, and those that it lets the worker write."""
    planned = {Path("/"): Access.READ, **mounts(host), TERMINALS: Access.HIDDEN}
    hidden = [path for path, access in planned.items() if access is Access.HIDDEN]
    # A rule holds for an inode, so one on a second mount of a hidden folder's parent would open that folder too.
    above_hidden = [identity(str(parent)) for parent in {parent for path in hidden for parent in path.parents}]

    def around_hidden(path: Path) -> Iterator[Path]:
        """Yield a path, or if it contains something hidden, the rest of its contents. Landlock cannot deny."""
        if identity(str(path)) not in above_hidden:
            yield path
            return
        with contextlib.suppress(OSError):
            for entry in path.iterdir():
                if entry not in hidden and not entry.is_symlink():
                    yield from around_hidden(entry)

    readable = [each for path in planned if planned[path] is Access.READ for each in around_hidden(path)]
    devices = filter(os.path.exists, (f"/dev/{name}" for name in _DEVICES))
    return list(map(str, readable)), [*map(str, host.writable), *devices]
