"""Decides which programs get a command guard, and with what rules."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from fleet import system_programs
from fleet.config.syntax import shipped
from fleet.sandbox.plan import SCRATCH
from fleet.sandbox.profiles import PermissionProfile
from fleet.wire_types import Guards

_USUAL_FOLDERS = (*system_programs.FOLDERS, "/snap/bin")


def guards(profile: PermissionProfile, repository: Path, own: Iterable[Path], *, is_private: bool = False) -> Guards:
    """Return the guard rules for the shim. `own` has the worker's own folders, in which it may write to git."""
    return Guards(
        profile=profile.name,
        rules=shipped("permissions", "shared/guards") if profile.hardened else {},
        gitIsWritable=profile.git == "full" or is_private,
        repository=str(repository),
        scratch=[str(path) for path in (*SCRATCH, *own)],
    )


def folders_to_guard(path: str) -> list[str]:
    """Return the folders in which a guarded program may be found: those on the PATH, and the usual ones."""
    return list(dict.fromkeys([*filter(None, path.split(":")), *map(os.path.realpath, _USUAL_FOLDERS)]))
