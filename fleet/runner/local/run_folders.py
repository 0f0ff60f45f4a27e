"""Finds and deletes the folders that last for one run. Deleting can be slow, so the daemon does it in a thread."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Collection
from pathlib import Path

from fleet.errors import FleetError
from fleet.paths import FleetPaths, delete_tree, trim_log
from fleet.runner.local import quarantine

_FEW_FILES = 200


def shim_log(paths: FleetPaths, run_id: str) -> Path:
    """Return the file that a run's shim and proxy write their errors to."""
    return paths.run_folder(run_id) / "shim.log"


def trim_shim_logs(paths: FleetPaths) -> None:
    """Cut the log of each run's shim back to its limit."""
    for folder in paths.run_folder("").glob("*"):
        trim_log(shim_log(paths, folder.name))


def delete_folder(folder: Path) -> None:
    """Delete a run's folder, and the folder of its login if that is on another file system."""
    login = folder / "login"
    if login.is_symlink():
        delete_tree(login.readlink())
    delete_tree(folder)


def delete_run(paths: FleetPaths, runtime: Path, run_id: str) -> bool:
    """Delete the folders of a run, and return whether part of them was only moved into the quarantine."""
    folder = paths.run_folder(run_id)
    # The worker can write here, and the end of its run must not wait for the deletion of all that it left.
    files = folder / "files"
    was_moved = False
    if _holds_many_files(files):
        with contextlib.suppress(FleetError, OSError):  # The files are then deleted here after all.
            quarantine.quarantine(paths, files)
            was_moved = True
    delete_folder(folder)
    delete_tree(paths.run_runtime_dir(runtime, run_id))
    return was_moved


def delete_all_except(paths: FleetPaths, run_ids: Collection[str]) -> None:
    """Delete the folders of all runs from the state folder, except those of the runs in `run_ids`."""
    for folder in paths.run_folder("").glob("*"):
        if folder.name not in run_ids:
            delete_folder(folder)


def _holds_many_files(folder: Path) -> bool:
    counts = itertools.accumulate(len(folders) + len(files) for _, folders, files in os.walk(folder))
    return any(count > _FEW_FILES for count in counts)
