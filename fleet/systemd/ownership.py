"""Records which systemd manager owns a state folder.

Two managers must never share a folder, as a host and its container would with a shared home: each would take
the other's workers for lost. A private manager holds a lock for as long as it lives. A host's manager can't,
so its claim is the record alone, which stands until its last worker ends or its machine reboots.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import time
from pathlib import Path

from fleet.errors import ErrorCode, FleetError
from fleet.paths import FleetPaths, write_atomically

# A private manager and its daemon have this variable. It names the fleet whose state the manager has claimed.
PRIVATE_FOR = "AGENT_FLEET_PRIVATE_MANAGER"


def claim(paths: FleetPaths, *, private: bool) -> int:
    """Claim the state folder for this machine's manager. Return a descriptor that must stay open for the claim."""
    mine = _identity(private=private)
    lock = open_lock(paths)
    if not _take(lock):
        os.close(lock)
        raise _taken(paths)
    theirs = _recorded(paths)
    if theirs.get("manager") == "user":
        same_machine = (theirs.get("machine") or theirs.get("host")) == (mine["machine"] or mine["host"])
        if not same_machine or (private and theirs.get("boot") == mine["boot"]):
            os.close(lock)
            raise _taken(paths)
    write_atomically(_record(paths), json.dumps(mine))
    return lock


def release(paths: FleetPaths, *, private: bool) -> None:
    """Give up this manager's claim on the state folder. A claim by another manager is left alone."""
    if _recorded(paths) == _identity(private=private):
        _record(paths).unlink(missing_ok=True)


def open_lock(paths: FleetPaths) -> int:
    """Open the state folder's lock file, and return its descriptor."""
    paths.state.mkdir(mode=0o700, parents=True, exist_ok=True)
    return os.open(paths.state / "owner.lock", os.O_RDWR | os.O_CREAT, 0o600)


def _take(lock: int) -> bool:
    """Try for a second to take the lock, since an owner that has just ended may need a moment to tidy up."""
    for _ in range(20):
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        time.sleep(0.05)
    return False


def _identity(*, private: bool) -> dict[str, str]:
    return {
        "manager": "private" if private else "user",
        "host": os.uname().nodename,
        "machine": _read("/etc/machine-id"),
        "boot": _read("/proc/sys/kernel/random/boot_id"),
    }


def _record(paths: FleetPaths) -> Path:
    return paths.state / "owner.json"


def _recorded(paths: FleetPaths) -> dict[str, str]:
    try:
        return dict(json.loads(_read(_record(paths))))
    except (ValueError, TypeError):
        return {}


def _read(path: str | Path) -> str:
    try:
        return Path(path).read_text().strip()
    except FileNotFoundError:
        return ""


def _taken(paths: FleetPaths) -> FleetError:
    owner = _recorded(paths)
    return FleetError(
        ErrorCode.STATE_IN_USE,
        f"cannot use the state in {paths.state}: it belongs to the {owner.get('manager', 'other')} "
        f"systemd manager on {owner.get('host', 'another host')}",
        "run `agent_fleet shutdown` there, or set AGENT_FLEET_HOME to give this side a fleet of its own. "
        f"If that machine is gone for good, delete {_record(paths)}",
    )
