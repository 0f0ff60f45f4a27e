"""Finds the folders of runs, conversations and package caches that have not changed for a long time."""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path

from fleet.paths import FleetPaths
from fleet.runner.interface import FolderKind


def find(paths: FleetPaths, runtime: Path, *, kind: FolderKind, seconds: float) -> list[Path]:
    """Return the folders of one kind that have not changed for this long."""
    old = []
    for folder in _all_of_kind(paths, runtime, kind):
        with contextlib.suppress(FileNotFoundError):  # A run may end, and take its folder with it.
            if os.lstat(folder).st_mtime < time.time() - seconds:
                old.append(folder)
    return old


def _all_of_kind(paths: FleetPaths, runtime: Path, kind: FolderKind) -> list[Path]:
    if kind == "conversation":
        return list(paths.state.glob("workers/*/*"))
    if kind == "cache":
        return list(paths.state.glob("caches/*"))
    parents = (paths.run_folder(""), paths.run_runtime_dir(runtime, ""), paths.spawn_folder(""))
    return [folder for parent in parents for folder in parent.glob("*")]
