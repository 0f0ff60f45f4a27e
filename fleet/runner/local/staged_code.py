"""Keeps an upgrade from replacing our code while the sandboxes are running it.

Sandboxes run a copy of the package in the runtime folder. The daemon runs the installed package, and exits for a new
daemon rather than mix the files of two installations.
"""

from __future__ import annotations

import compileall
import functools
import os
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
                _copy_code(str(PACKAGE), str(draft / "fleet"))
            finally:
                exit_if_replaced(thoroughly=True)  # The copy might hold half a package.
            # A sandbox can't write bytecode, and each shim would compile its own.
            for part in ("shim", "drivers", "cli", "commands", "manifest", "display", "mcp"):
                compileall.compile_dir(draft / "fleet" / part, ddir=folder / "fleet" / part, quiet=2)
            os.rename(draft, folder)
    return folder / "fleet"


def _copy_code(source: str, target: str) -> None:
    """Copy a package without its data folder. The first spawn waits for this, and `shutil.copytree` is much slower."""
    os.makedirs(target)
    for entry in list(os.scandir(source)):
        copy = f"{target}/{entry.name}"
        if not entry.is_dir():
            with open(entry, "rb", buffering=0) as original, open(copy, "wb") as file:
                file.write(original.read())
                found = os.fstat(original.fileno())
            # Python uses a module's bytecode only if the source still has the time at which it was compiled.
            os.utime(copy, ns=(found.st_atime_ns, found.st_mtime_ns))
        elif entry.name != "data":
            _copy_code(entry.path, copy)


@functools.cache
def _stamp() -> str:
    """Return the name of this build's copy. A daemon keeps to the first name, and daemons of one build share it."""
    try:
        files = (f"{folder}/{name}" for folder, _, names in os.walk(PACKAGE) for name in names if name.endswith(".py"))
        times = [(file, os.stat(file).st_mtime_ns) for file in sorted(files)]
    finally:
        exit_if_replaced()
    return f"{zlib.crc32(repr(times).encode()):08x}"


def delete_old(paths: FleetPaths, runtime: Path) -> None:
    """Delete all copies but the newest, which the next daemon may want. No worker may be awake."""
    for folder in sorted(_copies(paths, runtime).glob("*"), key=lambda each: each.stat().st_ctime_ns)[:-1]:
        delete_tree(folder)


def _copies(paths: FleetPaths, runtime: Path) -> Path:
    return runtime / paths.name / "code"
