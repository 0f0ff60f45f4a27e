"""Tests the sandbox's promises from inside it, because systemd can drop a setting without a word."""

from __future__ import annotations

import contextlib
import errno
import functools
import json
import os
import socket
import stat
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from fleet.mountinfo import KERNEL_TREES, Location, MountTable, SecondPath, identity, lies_in
from fleet.shim.fingerprints import find_secrets
from fleet.shim.landlock import SCOPES_ABI
from fleet.shim.limit_events import own_cgroup

if TYPE_CHECKING:  # Importing the types would slow the start of every shim.
    from fleet.wire_types import Finding, Plan, Proof

# systemd makes these in the host's runtime and temp folders, and mounts them in a unit. They start out empty.
_MADE_BY_SYSTEMD = ("/systemd/inaccessible/", "/systemd/propagate/", "/systemd-private-")
_SEARCHED_BYTES = 2**17


class _Unavailable(Exception):
    """Says that this host cannot keep a promise, and why."""


class Prover:
    """Runs the proofs of a plan. Each test yields the ways in which its promise is broken.

    Create the prover before the shim confines itself, so that its socket belongs to the world outside the sandbox.
    """

    def __init__(self, plan: Plan | None = None) -> None:
        self._plan = plan
        self.landlock_abi = 0
        # Where the sandbox is Landlock alone, these are the paths that the worker may read or write.
        self.landlock_paths: list[str] = []
        # These programs are guarded on the PATH alone.
        self.unguarded: list[str] = []
        self._outside_socket = socket.socket(socket.AF_UNIX)
        self._outside_socket.bind("")
        self._outside_socket.listen()

    @functools.cached_property
    def _mount_table(self) -> MountTable:
        """Read the mounts at the first proof, by which time the shim has added its own."""
        return MountTable.read()

    def findings(self, proofs: list[Proof]) -> list[Finding]:
        """Run these proofs, and return a finding for each, in the same order."""
        with self._outside_socket:
            return list(map(self._finding, proofs))

    def _finding(self, proof: Proof) -> Finding:
        try:
            breach = next(_TESTS[proof["test"]](self, proof), "")
        except _Unavailable as why:
            return {"promise": proof["promise"], "status": "unavailable", "detail": str(why)}
        if breach and self.landlock_paths and not proof["required"] and proof["test"] != "no_keys":
            return {"promise": proof["promise"], "status": "unavailable", "detail": breach}
        return {"promise": proof["promise"], "status": "broken" if breach else "held", "detail": breach}

    def test_hidden(self, proof: Proof) -> Iterator[str]:
        """Test that each hidden path is covered in the sandbox, and that no second mount reaches its content."""
        for path, outside in zip(proof["paths"], proof["identities"], strict=True):
            if identity(path) == outside:
                yield f"{path} is visible"
        # The search uses this unit's own mount table, so it also finds what the daemon did not know of.
        for location in proof.get("locations", []):
            for found in self._mount_table.second_paths(Location(*location)):
                if not _is_meant_to_be_shown(found, proof):
                    yield f"{found.original} can be reached by a second mount, at {found.path}"

    def test_only_planned(self, proof: Proof) -> Iterator[str]:
        """Test that the paths are the ones that were planned, and that the hidden folders show nothing else."""
        for path, outside in zip(proof["paths"], proof["identities"], strict=False):
            if identity(path) != outside:
                yield f"{path} is not what it was"
        # The table still lists the host's mounts that are covered. Their paths now lead to the cover's own device.
        cover_devices = {found[0] for found in map(identity, proof["covers"]) if found}
        for mount in (each.point for each in self._mount_table.mounts):
            is_unplanned = lies_in(mount, proof["covers"]) and not lies_in(mount, proof["paths"])
            found = identity(mount) if is_unplanned else None
            if found and found[0] not in cover_devices:
                yield f"{mount} is shown"

    def test_unlistable(self, proof: Proof) -> Iterator[str]:
        """Test that none of the folders can be listed."""
        yield from (f"the names in {path} can be listed" for path in proof["paths"] if _opens(path, os.O_RDONLY))

    def test_unreadable(self, proof: Proof) -> Iterator[str]:
        """Test that none of the files can be read. In a folder, one file is tried."""
        for path in proof["paths"]:
            files = (f"{folder}/{name}" for folder, _, names in os.walk(path) for name in names)
            hidden = (file for file in files if not lies_in(file, self.landlock_paths) and not os.path.islink(file))
            sample = next(hidden, path)
            if os.path.isfile(sample) and _opens(sample, os.O_RDONLY):
                yield f"{sample} is readable"

    def test_read_only(self, proof: Proof) -> Iterator[str]:
        """Test that each path exists and cannot be written."""
        for path in proof["paths"]:
            while proof.get("mayBeMissing") and not os.path.exists(path):
                path = os.path.dirname(path)  # It must not be possible to make the path either.
            if not os.path.exists(path):
                yield f"{path} is missing"
            elif _opens_for_writing(path) or (not self.landlock_paths and _is_on_writable_mount(path)):
                yield f"{path} is writable"

    def test_writable(self, proof: Proof) -> Iterator[str]:
        """Test that each path can be written."""
        yield from (f"{path} is not writable" for path in proof["paths"] if not os.access(path, os.W_OK))

    def test_writes_only(self, proof: Proof) -> Iterator[str]:
        """Test that no mount outside these paths is writable."""
        for mount in (each.point for each in self._mount_table.mounts if each.is_writable):
            if not lies_in(mount, [*proof["paths"], *KERNEL_TREES]) and _is_on_writable_mount(mount):
                yield f"{mount} is writable"

    def test_unreachable(self, proof: Proof) -> Iterator[str]:
        """Test that none of the sockets takes a connection."""
        yield from (f"{path} takes connections" for path in proof["paths"] if _connects(path))

    def test_reachable(self, proof: Proof) -> Iterator[str]:
        """Test that a granted socket takes a connection. One that does not is no breach of the sandbox."""
        [path] = proof["paths"]
        if not _connects(path):
            raise _Unavailable("it took no connection when this run started; is its server running?")
        yield from ()

    def test_own_network(self, proof: Proof) -> Iterator[str]:
        """Test that the worker is not in the host's network namespace."""
        if identity("/proc/self/ns/net") in (None, *proof["identities"]):
            yield "it has the host's network"

    def test_no_signals(self, proof: Proof) -> Iterator[str]:
        """Test that the worker cannot signal systemd, which stands for any process outside its unit."""
        self._require_landlock_scopes()
        with contextlib.suppress(PermissionError):
            os.kill(os.getppid(), 0)
            yield "it can signal systemd"

    def test_no_inspection(self, proof: Proof) -> Iterator[str]:
        """Test that the worker cannot read systemd's environment."""
        if _opens(f"/proc/{os.getppid()}/environ", os.O_RDONLY):
            yield "it can read systemd's environment"

    def test_no_abstract_sockets(self, proof: Proof) -> Iterator[str]:
        """Test that the worker cannot connect to an abstract socket outside the sandbox."""
        if proof["identities"] and not any(self.test_own_network(proof)):
            return  # Abstract sockets belong to a network, and the worker has its own.
        self._require_landlock_scopes()
        if _connects(self._outside_socket.getsockname()):
            yield "one took a connection"

    def test_guarded(self, proof: Proof) -> Iterator[str]:
        """Test that the guards cover the programs themselves, and not only the PATH."""
        if self.unguarded:
            raise _Unavailable(f"it cannot mount here, so only the PATH is guarded, and not {self.unguarded[0]}")
        yield from ()

    def test_limited(self, proof: Proof) -> Iterator[str]:
        """Test that the cgroup file that the proof names holds a limit."""
        [name] = proof["paths"]
        try:
            with open(os.path.join(own_cgroup(), name)) as file:
                if file.read().startswith("max"):
                    yield "the kernel has no limit there"
        except FileNotFoundError:
            controller = os.path.basename(name).partition(".")[0]
            raise _Unavailable(f"not enforced: your systemd has no {controller} controller") from None

    def test_no_keys(self, proof: Proof) -> Iterator[str]:
        """Test that no hidden credential is in the shim's plan, in its environment or in these files.

        The plan has the harness's variables and all the files that the run is given.
        """
        fingerprints = proof["fingerprints"]
        if any(find_secrets(json.dumps([self._plan, dict(os.environ)]), fingerprints)):
            yield "a key is in its variables or its settings"
        for path in proof["paths"] if fingerprints else []:
            if any(find_secrets(_start_of_file(path), fingerprints)):
                yield f"a key is in {path}"
        if "unavailable" in proof:
            raise _Unavailable(proof["unavailable"])

    def _require_landlock_scopes(self) -> None:
        if self.landlock_abi < SCOPES_ABI:
            raise _Unavailable(f"it needs Landlock ABI {SCOPES_ABI} (Linux 6.12); this is {self.landlock_abi}")


# A proof names its test by one of these keys.
_TESTS: dict[str, Callable[[Prover, Proof], Iterator[str]]] = {
    "hidden": Prover.test_hidden,
    "only_planned": Prover.test_only_planned,
    "unlistable": Prover.test_unlistable,
    "unreadable": Prover.test_unreadable,
    "read_only": Prover.test_read_only,
    "writable": Prover.test_writable,
    "writes_only": Prover.test_writes_only,
    "unreachable": Prover.test_unreachable,
    "reachable": Prover.test_reachable,
    "own_network": Prover.test_own_network,
    "no_signals": Prover.test_no_signals,
    "no_inspection": Prover.test_no_inspection,
    "no_abstract_sockets": Prover.test_no_abstract_sockets,
    "guarded": Prover.test_guarded,
    "limited": Prover.test_limited,
    "no_keys": Prover.test_no_keys,
}


def _is_meant_to_be_shown(found: SecondPath, proof: Proof) -> bool:
    if found.is_intended(proof["shownFolders"]):
        return True
    is_made_by_systemd = any(part in found.original for part in _MADE_BY_SYSTEMD)
    return not found.is_whole and (is_made_by_systemd or lies_in(found.original, proof["shownSources"]))


def _opens(path: str, flags: int) -> bool:
    try:
        os.close(os.open(path, flags | os.O_NONBLOCK, 0o600))
    except OSError:
        return False
    return True


def _start_of_file(path: str) -> bytes:
    """Return the first part of a regular file, or nothing if the worker cannot read it."""
    try:
        # A worker may have left a pipe there, which must not hold up the start.
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return file.read(_SEARCHED_BYTES) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else b""
    except OSError:
        return b""


def _opens_for_writing(path: str) -> bool:
    """Return whether a file can be written, or a folder can take a new file, without changing either."""
    return _opens(path, os.O_WRONLY | os.O_TMPFILE if os.path.isdir(path) else os.O_WRONLY)


def _connects(address: str | bytes) -> bool:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.setblocking(False)  # A server that has stopped accepting must not hold up the start.
        try:
            connection.connect(address)
        except OSError as error:
            # The first means that the server's queue is full, and the second that it takes datagrams.
            return error.errno in (errno.EAGAIN, errno.EPROTOTYPE)
        return True


def _is_on_writable_mount(path: str) -> bool:
    try:
        return not os.statvfs(path).f_flag & os.ST_RDONLY
    except OSError:  # The path is under another mount, or is not ours to enter.
        return False
