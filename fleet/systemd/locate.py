"""Finds the systemd user manager that a fleet runs under."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from fleet import locations, system_programs
from fleet.paths import FleetPaths


class UserManager(NamedTuple):
    """Identifies a user manager by its runtime folder, as this process sees that."""

    runtime: Path
    private: bool


def locate(paths: FleetPaths, env: Mapping[str, str]) -> UserManager:
    """Return the user's own manager or, on a host that was not booted with systemd, the fleet's private one."""
    runtime, private = locations.user_manager(paths.name, env)
    return UserManager(Path(runtime), private=private)


def systemd_program() -> str | None:
    """Return the path of systemd's program, or None if it is not installed."""
    prefixes = [Path("/usr"), Path("/")]
    if systemctl := system_programs.find("systemctl"):
        prefixes.append(Path(systemctl).resolve().parents[1])
    return next(filter(os.path.exists, (str(prefix / "lib/systemd/systemd") for prefix in prefixes)), None)
