"""Testing the sandbox's promises from inside it, because systemd can drop a setting without a word.

Each test yields the ways in which its promise is broken.
"""

from __future__ import annotations

import contextlib
import functools
import os
import socket
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fleet.mountinfo import KERNEL_TREES, Location, MountTable, SecondPath, identity, lies_in
from fleet.shim.landlock import SCOPES_ABI
from fleet.shim.limit_events import own_cgroup

if TYPE_CHECKING:
    from fleet.wire_types import Finding, Proof

# systemd makes these in the host's runtime and temp folders, and mounts them in a unit. They start out empty.
_MADE_BY_SYSTEMD = ("/systemd/inaccessible/", "/systemd/propagate/", "/systemd-private-")


class _Unavailable(Exception):
    pass


class Prover:
    """Make it before the shim confines itself, so that its socket is one of the outside world."""

    def __init__(self) -> None:
        self.landlock_abi = 0
        # The paths that Landlock lets it read and write, where Landlock is all that there is.
        self.landlock_paths: list[str] = []
        self.unguarded: list[str] = []
        self._outside = socket.socket(socket.AF_UNIX)
        self._outside.bind("")
        self._outside.listen()

    @functools.cached_property
    def _table(self) -> MountTable:
        """Read the mounts at the first proof, by which time the shim has added its own."""
        return MountTable.read()

    def findings(self, proofs: list[Proof]) -> list[Finding]:
        with self._outside:
            return list(map(self._finding, proofs))

    def _finding(self, proof: Proof) -> Finding:
        try:
            breach = next(getattr(self, proof["test"])(proof), "")
        except _Unavailable as why:
            return {"promise": proof["promise"], "status": "unavailable", "detail": str(why)}
        if breach and self.landlock_paths and not proof["required"]:
            return {"promise": proof["promise"], "status": "unavailable", "detail": breach}
        return {"promise": proof["promise"], "status": "broken" if breach else "held", "detail": breach}

    def hidden(self, proof: Proof) -> Iterator[str]:
        for path, outside in zip(proof["paths"], proof["identities"], strict=True):
            if identity(path) == outside:
                yield f"{path} is visible"
        # The search uses this unit's own mount table, so it also finds what the daemon did not know of.
        for location in proof.get("locations", []):
            for found in self._table.second_paths(Location(*location)):
                if not _is_meant_to_be_shown(found, proof):
                    yield f"{found.original} can be reached by a second mount, at {found.path}"

    def only_planned(self, proof: Proof) -> Iterator[str]:
        for path, outside in zip(proof["paths"], proof["identities"], strict=False):
            if identity(path) != outside:
                yield f"{path} is not what it was"
        # The table still lists the host's mounts that are covered.
        harmless = {found[0] for cover in proof["covers"] if (found := identity(cover))}
        for mount in (each.point for each in self._table.mounts):
            is_unplanned = lies_in(mount, proof["covers"]) and not lies_in(mount, proof["paths"])
            if is_unplanned and (found := identity(mount)) and found[0] not in harmless:
                yield f"{mount} is shown"

    def unlistable(self, proof: Proof) -> Iterator[str]:
        yield from (f"the names in {path} can be listed" for path in proof["paths"] if _opens(path, os.O_RDONLY))

    def unreadable(self, proof: Proof) -> Iterator[str]:
        for path in proof["paths"]:
            files = (f"{folder}/{name}" for folder, _, names in os.walk(path) for name in names)
            hidden = (file for file in files if not lies_in(file, self.landlock_paths) and not os.path.islink(file))
            if os.path.isfile(sample := next(hidden, path)) and _opens(sample, os.O_RDONLY):
                yield f"{sample} is readable"

    def read_only(self, proof: Proof) -> Iterator[str]:
        for path in proof["paths"]:
            if not os.path.exists(path):
                yield f"{path} is missing"
            elif _opens(path, os.O_WRONLY | os.path.isdir(path) * os.O_TMPFILE) or (
                not self.landlock_paths and _is_on_writable_mount(path)
            ):
                yield f"{path} is writable"

    def writable(self, proof: Proof) -> Iterator[str]:
        yield from (f"{path} is not writable" for path in proof["paths"] if not os.access(path, os.W_OK))

    def writes_only(self, proof: Proof) -> Iterator[str]:
        for mount in (each.point for each in self._table.mounts if each.is_writable):
            if not lies_in(mount, [*proof["paths"], *KERNEL_TREES]) and _is_on_writable_mount(mount):
                yield f"{mount} is writable"

    def unreachable(self, proof: Proof) -> Iterator[str]:
        yield from (f"{path} takes connections" for path in proof["paths"] if _connects(path))

    def own_network(self, proof: Proof) -> Iterator[str]:
        if identity("/proc/self/ns/net") in (None, *proof["identities"]):
            yield "it has the host's network"

    def no_signals(self, proof: Proof) -> Iterator[str]:
        self._needs_scopes()
        with contextlib.suppress(PermissionError):
            os.kill(os.getppid(), 0)
            yield "it can signal systemd"

    def no_inspection(self, proof: Proof) -> Iterator[str]:
        if _opens(f"/proc/{os.getppid()}/environ", os.O_RDONLY):
            yield "it can read systemd's environment"

    def no_abstract_sockets(self, proof: Proof) -> Iterator[str]:
        if proof["identities"] and not any(self.own_network(proof)):
            return  # They belong to a network.
        self._needs_scopes()
        if _connects(self._outside.getsockname()):
            yield "one took a connection"

    def guarded(self, proof: Proof) -> Iterator[str]:
        if self.unguarded:
            raise _Unavailable(f"it cannot mount here, so only the PATH is guarded, and not {self.unguarded[0]}")
        yield from ()

    def limited(self, proof: Proof) -> Iterator[str]:
        [name] = proof["paths"]
        try:
            with open(os.path.join(own_cgroup(), name)) as file:
                if file.read().startswith("max"):
                    yield "the kernel has no limit there"
        except FileNotFoundError:
            controller = os.path.basename(name).partition(".")[0]
            raise _Unavailable(f"not enforced: your systemd has no {controller} controller") from None

    def _needs_scopes(self) -> None:
        if self.landlock_abi < SCOPES_ABI:
            raise _Unavailable(f"it needs Landlock ABI {SCOPES_ABI} (Linux 6.12); this is {self.landlock_abi}")


def _is_meant_to_be_shown(found: SecondPath, proof: Proof) -> bool:
    if found.is_intended(proof["shownFolders"]):
        return True
    is_systemd_s = any(part in found.original for part in _MADE_BY_SYSTEMD)
    return not found.is_whole and (is_systemd_s or lies_in(found.original, proof["shownSources"]))


def _opens(path: str, flags: int) -> bool:
    try:
        os.close(os.open(path, flags | os.O_NONBLOCK, 0o600))
    except OSError:
        return False
    return True


def _connects(address: str | bytes) -> bool:
    with socket.socket(socket.AF_UNIX) as connection:
        return connection.connect_ex(address) == 0


def _is_on_writable_mount(path: str) -> bool:
    try:
        return not os.statvfs(path).f_flag & os.ST_RDONLY
    except OSError:  # Under another mount, or not ours to enter.
        return False
