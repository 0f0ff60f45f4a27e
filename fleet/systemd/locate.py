"""Describes the systemd user manager that a fleet runs under, and finds systemd's own program."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from fleet import system_programs


class UserManager(NamedTuple):
    """Identifies a user manager by its runtime folder, and says whether the manager is a fleet's private one."""

    runtime: Path
    private: bool


def systemd_program() -> str | None:
    """Return the path of systemd's program, or None if it is not installed."""
    prefixes = [Path("/usr"), Path("/")]
    if systemctl := system_programs.find("systemctl"):
        prefixes.append(Path(systemctl).resolve().parents[1])
    return next(filter(os.path.exists, (str(prefix / "lib/systemd/systemd") for prefix in prefixes)), None)
