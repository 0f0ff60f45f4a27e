"""Finds the systemd user manager that a fleet runs under."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from fleet import system_programs
from fleet.errors import ErrorCode, FleetError
from fleet.paths import FleetPaths


class UserManager(NamedTuple):
    """Identifies a user manager by its runtime folder, as this process sees that."""

    runtime: Path
    private: bool


def locate(paths: FleetPaths, env: Mapping[str, str]) -> UserManager:
    """Return the user's own manager or, on a host that was not booted with systemd, the fleet's private one."""
    uid = os.getuid()
    if not os.path.isdir("/run/systemd/system"):
        # TMPDIR is ignored, because every shell must find the same manager, and socket paths must stay short.
        return UserManager(Path(f"/tmp/agent-fleet-{uid}", paths.name), private=True)
    usual = Path(f"/run/user/{uid}")
    named = Path(env.get("XDG_RUNTIME_DIR") or usual)
    # `su` and `sudo -E` leave another user's folder in the variable.
    runtime = named if is_own_folder(named) else usual
    if _has_manager(runtime):
        return UserManager(runtime, private=False)
    if _has_manager(usual):
        hint = f"there is one at {usual}: export XDG_RUNTIME_DIR={usual}"
    else:
        hint = (
            f"start it, and keep it after logout: sudo loginctl enable-linger {uid}. "
            f"If it is still missing, see: systemctl status user@{uid}.service"
        )
    raise FleetError(ErrorCode.NO_USER_MANAGER, f"cannot find your systemd user manager in {runtime}", hint)


def systemd_program() -> str | None:
    """Return the path of systemd's program, or None if it is not installed."""
    prefixes = [Path("/usr"), Path("/")]
    if systemctl := system_programs.find("systemctl"):
        prefixes.append(Path(systemctl).resolve().parents[1])
    return next(filter(os.path.exists, (str(prefix / "lib/systemd/systemd") for prefix in prefixes)), None)


def is_own_folder(path: Path) -> bool:
    """Return whether a path is a folder that this user owns."""
    return os.path.isdir(path) and path.lstat().st_uid == os.getuid()


def _has_manager(runtime: Path) -> bool:
    return os.path.exists(runtime / "systemd/private")
