"""Finds a fleet's folders, its systemd user manager and its daemon's socket, and identifies builds and processes.

Every command line needs these answers, and importing `pathlib` would take a tenth of its time. This module therefore
works with plain strings. `paths.py` and `client.py` give the same answers as `Path` objects.
"""

from __future__ import annotations

import os
import pwd
from collections.abc import Mapping

from fleet import __version__
from fleet.errors import ErrorCode, FleetError

PACKAGE: str = os.path.dirname(os.path.realpath(__file__))


def build_stamp() -> list[int]:
    """Return this installation's version numbers and file time, so that the newer of two builds compares greater."""
    release = [int(part) for part in __version__.split(".")[:3] if part.isdigit()]
    return [*release, int(os.stat(f"{PACKAGE}/__init__.py").st_mtime)]


def start_ticks(pid: int) -> int | None:
    """Return a process's start time, which tells it from a later one with the same PID, or None if it has ended."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            fields = stat.read().rpartition(b")")[2].split()
    except OSError:
        return None
    return None if fields[0] == b"Z" else int(fields[19])


def account_home() -> str:
    """Return the home folder of this process's account, whatever HOME says."""
    try:
        return pwd.getpwuid(os.getuid()).pw_dir
    except KeyError:  # Containers often run as a uid that has no account.
        return "/nonexistent"


def fleet_of(env: Mapping[str, str]) -> tuple[str, str, str]:
    """Return the name, the state folder and the config folder of the fleet that an environment selects."""
    if folder := env.get("AGENT_FLEET_HOME"):
        state = config = os.path.realpath(os.path.expanduser(folder))
    else:
        state = _xdg_folder(env, "XDG_STATE_HOME", ".local/state")
        config = _xdg_folder(env, "XDG_CONFIG_HOME", ".config")
    # The name follows the state, so that no two databases ever claim the same units.
    if state == os.path.realpath(os.path.join(account_home(), ".local/state/agent-fleet")):
        return "agent-fleet", state, config
    import zlib  # The usual fleet does not need this import.

    return f"agent-fleet-{zlib.crc32(os.fsencode(state)):08x}", state, config


def user_manager(fleet_name: str, env: Mapping[str, str]) -> tuple[str, bool]:
    """Return the runtime folder of a fleet's systemd user manager, and whether the manager is the fleet's private one.

    A fleet has a private manager on a host that was not booted with systemd.
    """
    uid = os.getuid()
    if not os.path.isdir("/run/systemd/system"):
        # TMPDIR is ignored, because every shell must find the same manager, and socket paths must stay short.
        return f"/tmp/agent-fleet-{uid}/{fleet_name}", True
    usual = f"/run/user/{uid}"
    named = env.get("XDG_RUNTIME_DIR") or usual
    # `su` and `sudo -E` leave another user's folder in the variable.
    runtime = named if is_own_folder(named.rstrip("/")) else usual
    if os.path.exists(f"{runtime}/systemd/private"):
        return runtime, False
    if os.path.exists(f"{usual}/systemd/private"):
        hint = f"there is one at {usual}: export XDG_RUNTIME_DIR={usual}"
    else:
        hint = (
            f"start it, and keep it after logout: sudo loginctl enable-linger {uid}. "
            f"If it is still missing, see: systemctl status user@{uid}.service"
        )
    raise FleetError(ErrorCode.NO_USER_MANAGER, f"cannot find your systemd user manager in {runtime}", hint)


def owner_socket(fleet_name: str, runtime: str) -> str:
    """Return the socket on which a fleet's daemon serves the user's commands."""
    return os.path.join(runtime, fleet_name, "owner.sock")


def daemon_lock(fleet_name: str, runtime: str) -> str:
    """Return the lock that a running daemon holds. It shows whether a daemon runs, without starting one."""
    return os.path.join(runtime, fleet_name, "daemon.lock")


def is_own_folder(path: str | os.PathLike[str]) -> bool:
    """Return whether a path is a folder that this user owns."""
    return os.path.isdir(path) and os.lstat(path).st_uid == os.getuid()


def _xdg_folder(env: Mapping[str, str], variable: str, default: str) -> str:
    base = env.get(variable, "")
    if not base.startswith("/"):
        base = os.path.join(env.get("HOME") or account_home(), default)
    return os.path.realpath(os.path.join(base, "agent-fleet"))
