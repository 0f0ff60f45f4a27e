"""Keeps an upgrade from replacing our code while the sandboxes are running it.

Sandboxes run a copy of the package in the runtime folder. The daemon runs the installed one, and gives way to a new
daemon rather than mix the files of two installations.
"""

from __future__ import annotations

import compileall
import functools
import os
import shutil
import threading
import zlib
from pathlib import Path

from fleet.paths import PACKAGE, FleetPaths, delete_tree
from fleet.upgrade_guard import exit_if_replaced

_copying = threading.Lock()


def staged(paths: FleetPaths, runtime: Path) -> Path:
    """Return the package's folder in the copy that sandboxes run, making the copy if it is not there."""
    folder = _copies(paths, runtime) / _stamp()
    with _copying:
        if not folder.exists():
            draft = folder.with_suffix(".draft")
            delete_tree(draft)
            try:
                shutil.copytree(PACKAGE, draft / "fleet", ignore=shutil.ignore_patterns("data"))
            finally:
                exit_if_replaced(thoroughly=True)  # The copy might hold half a package.
            # A sandbox can't write bytecode, and each shim would compile its own.
            for part in ("shim", "drivers", "cli", "commands", "manifest", "display", "mcp"):
                compileall.compile_dir(draft / "fleet" / part, ddir=folder / "fleet" / part, quiet=2)
            os.rename(draft, folder)
    return folder / "fleet"


@functools.cache
def _stamp() -> str:
    """Return the name of this build's copy. A daemon keeps to the first name, and daemons of one build share it."""
    try:
        times = [(path, path.stat().st_mtime_ns) for path in sorted(PACKAGE.rglob("*.py"))]
    finally:
        exit_if_replaced()
    return f"{zlib.crc32(repr(times).encode()):08x}"


def delete_old(paths: FleetPaths, runtime: Path) -> None:
    """Delete all copies but the newest, which the next daemon may want. No worker may be awake."""
    for folder in sorted(_copies(paths, runtime).glob("*"), key=lambda each: each.stat().st_ctime_ns)[:-1]:
        delete_tree(folder)


def _copies(paths: FleetPaths, runtime: Path) -> Path:
    return runtime / paths.name / "code"
