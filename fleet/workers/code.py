"""Keeps an upgrade from taking our code from under the daemon and the sandboxes.

Sandboxes run a copy of the package in the runtime folder. The daemon runs the installed one, and gives way to a new
daemon rather than mix the files of two installations.
"""

from __future__ import annotations

import compileall
import functools
import os
import shutil
import sys
import threading
import time
import zlib
from pathlib import Path

from fleet import installation
from fleet.paths import PACKAGE, Home, delete_tree

# How long a daemon whose package has gone keeps its callers connected, while it waits for the new package.
_PAUSE_SECONDS = 10

_copying = threading.Lock()
# Which installation this daemon started from. It is None in any other process.
_started_from: tuple[int, int] | None = None


def guard_against_upgrades() -> None:
    """From now on, check before each import that the package is still the one that this daemon started from."""
    global _started_from
    _started_from = _identity() or (0, 0)
    sys.meta_path.insert(0, _ImportGuard())


def exit_if_replaced(*, thoroughly: bool = False) -> None:
    """End the daemon if its package has been removed or replaced. The next daemon picks up all its work.

    Call this before relying on a file of the package. Call it `thoroughly`, which looks at every file, before
    recording a failure that a missing file may have caused.
    """
    if _started_from is None:
        return
    if _identity() == _started_from and (not thoroughly or installation.is_complete(str(PACKAGE))):
        return
    deadline = time.monotonic() + _PAUSE_SECONDS
    while not installation.is_complete(str(PACKAGE)) and time.monotonic() < deadline:
        time.sleep(0.1)
    print("agent-fleet has been reinstalled or removed, so this daemon ends", file=sys.stderr, flush=True)
    os._exit(os.EX_TEMPFAIL)


class _ImportGuard:
    def find_spec(self, *_: object, **__: object) -> None:
        exit_if_replaced()


def _identity() -> tuple[int, int] | None:
    try:
        found = os.stat(PACKAGE / "__init__.py")
    except OSError:
        return None
    return found.st_ino, found.st_mtime_ns


def staged(fleet: Home, runtime: Path) -> Path:
    """Return the package's folder in the copy that sandboxes run, making the copy if it is not there."""
    folder = _copies(fleet, runtime) / _stamp()
    with _copying:
        if not folder.exists():
            delete_tree(draft := folder.with_suffix(".draft"))
            try:
                shutil.copytree(PACKAGE, draft / "fleet", ignore=shutil.ignore_patterns("data"))
            finally:
                exit_if_replaced(thoroughly=True)  # The copy might hold half a package.
            # A sandbox can't write bytecode, and each shim would compile its own.
            for part in ("shim", "drivers", "cli", "commands"):
                compileall.compile_dir(draft / "fleet" / part, ddir=folder / "fleet" / part, quiet=2)
            os.rename(draft, folder)
    return folder / "fleet"


@functools.cache
def _stamp() -> str:
    """A daemon keeps to the copy that it first made, and daemons of one build share it."""
    try:
        times = [(path, path.stat().st_mtime_ns) for path in sorted(PACKAGE.rglob("*.py"))]
    finally:
        exit_if_replaced()
    return f"{zlib.crc32(repr(times).encode()):08x}"


def delete_old(fleet: Home, runtime: Path) -> None:
    """Delete the copies, for when no worker is awake. The newest stays, since the next daemon may want it."""
    for folder in sorted(_copies(fleet, runtime).glob("*"), key=lambda each: each.stat().st_ctime_ns)[:-1]:
        delete_tree(folder)


def _copies(fleet: Home, runtime: Path) -> Path:
    return runtime / fleet.name / "code"
