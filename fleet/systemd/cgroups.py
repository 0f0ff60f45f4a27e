"""Reads the cgroup v2 tree."""

from __future__ import annotations

import errno
import functools
from pathlib import Path

from fleet.errors import ErrorCode, FleetError


@functools.cache
def _mount_point() -> Path:
    for candidate in (Path("/sys/fs/cgroup"), Path("/sys/fs/cgroup/unified")):
        if (candidate / "cgroup.controllers").exists():
            return candidate
    raise FleetError(
        ErrorCode.NO_CGROUPS,
        "cannot find a cgroup v2 mount under /sys/fs/cgroup",
        "boot the host with systemd.unified_cgroup_hierarchy=1",
    )


def of_process(pid: int | str) -> str:
    """Return the cgroup of a process, or with "self", that of this one."""
    lines = Path(f"/proc/{pid}/cgroup").read_text().splitlines()
    return next((line.removeprefix("0::") for line in lines if line.startswith("0::")), "/")


def folder(cgroup: str) -> Path:
    """Return a cgroup's folder in the mounted tree."""
    return _mount_point() / cgroup.lstrip("/")


def is_populated(cgroup: str) -> bool:
    """Return whether a cgroup, or one below it, holds a process."""
    return folder_is_populated(folder(cgroup))


def folder_is_populated(path: Path) -> bool:
    """Return whether the cgroup with this folder, or one below it, holds a process."""
    return "populated 1" in _read(path / "cgroup.events")


def pids(cgroup: str) -> list[int]:
    """Return the PIDs that are directly in a cgroup. The list is empty if the cgroup no longer exists."""
    return [int(pid) for pid in _read(folder(cgroup) / "cgroup.procs").split()]


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError as error:
        # ENODEV means that it was removed after the open. Any other error means "unknown", not "empty".
        if error.errno in (errno.ENOENT, errno.ENODEV):
            return ""
        raise
