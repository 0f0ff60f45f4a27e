"""The copy of our package that sandboxes run. An upgrade would delete the installed one from under them."""

from __future__ import annotations

import compileall
import functools
import os
import shutil
import threading
import zlib
from pathlib import Path

from fleet.paths import PACKAGE, Home, delete_tree

_copying = threading.Lock()


@functools.cache
def staged(fleet: Home, runtime: Path) -> Path:
    """The package's folder. A daemon keeps to the one that it first made, and daemons of one build share it."""
    sources = sorted(PACKAGE.rglob("*.py"))
    stamp = zlib.crc32(repr([(path, path.stat().st_mtime_ns) for path in sources]).encode())
    folder = _copies(fleet, runtime) / f"{stamp:08x}"
    with _copying:
        if not folder.exists():
            delete_tree(draft := folder.with_suffix(".draft"))
            shutil.copytree(PACKAGE, draft / "fleet", ignore=shutil.ignore_patterns("data"))
            # A sandbox can't write bytecode, and each shim would compile its own.
            for part in ("shim", "drivers", "cli", "commands"):
                compileall.compile_dir(draft / "fleet" / part, ddir=folder / "fleet" / part, quiet=2)
            os.rename(draft, folder)
    return folder / "fleet"


def delete_old(fleet: Home, runtime: Path) -> None:
    """For when no worker is awake. The newest stays, since the next daemon may want it."""
    for folder in sorted(_copies(fleet, runtime).glob("*"), key=lambda each: each.stat().st_ctime_ns)[:-1]:
        delete_tree(folder)


def _copies(fleet: Home, runtime: Path) -> Path:
    return runtime / fleet.name / "code"
