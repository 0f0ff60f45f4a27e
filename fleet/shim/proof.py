"""Testing the sandbox's promises from inside it, because systemd can drop a setting without a word."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from fleet.wire import Proof

# The kernel's own trees. They hold no files of the user's, and an ordinary user can't make any there.
_KERNEL_TREES = ("/dev", "/proc", "/sys")


def broken_promises(proofs: list[Proof]) -> list[str]:
    found = ((proof["promise"], next(_breaches(proof), None)) for proof in proofs)
    return [f"{promise} ({breach})" for promise, breach in found if breach]


def _breaches(proof: Proof) -> Iterator[str]:
    paths = proof["paths"]
    match proof["test"]:
        case "hidden":
            for path, outside in zip(paths, proof["identities"], strict=True):
                if _identity(path) == outside:
                    yield f"{path} is visible"
        case "read-only":
            yield from (f"{path} is writable" for path in paths if _is_on_writable_mount(path))
            yield from (f"{path} is missing" for path in paths if not os.path.exists(path))
        case "writable":
            yield from (f"{path} is not writable" for path in paths if not os.access(path, os.W_OK))
        case "writes-only":
            for mount in _writable_mounts():
                allowed = any(f"{mount}/".startswith(f"{path}/") for path in (*paths, *_KERNEL_TREES))
                if not allowed and _is_on_writable_mount(mount):
                    yield f"{mount} is writable"


def _identity(path: str) -> list[int] | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return [found.st_dev, found.st_ino]


def _is_on_writable_mount(path: str) -> bool:
    try:
        return not os.statvfs(path).f_flag & os.ST_RDONLY
    except OSError:  # Under another mount, or not ours to enter.
        return False


def _writable_mounts() -> Iterator[str]:
    with open("/proc/self/mountinfo", "rb") as table:
        for line in table:
            point, options = line.split(b" ")[4:6]
            if options.startswith(b"rw"):
                yield os.fsdecode(re.sub(rb"\\(\d{3})", lambda octal: bytes([int(octal[1], 8)]), point))
