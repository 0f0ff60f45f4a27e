"""Ends the daemon or the web server's unit when the package is replaced, so that neither mixes two installations."""

from __future__ import annotations

import os
import sys
import time

from fleet import installation
from fleet.paths import PACKAGE

# How long a daemon whose package has gone keeps its callers connected, while it waits for the new package.
_PAUSE_SECONDS = 10
# The installation that this process started from. It is None until `guard_against_upgrades` has been called.
_started_from: tuple[int, int] | None = None


def guard_against_upgrades() -> None:
    """From now on, check before each import that the package is still the one that this process started from."""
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
    """Checks the package before each import. It finds no module itself."""

    def find_spec(self, *_: object, **__: object) -> None:
        exit_if_replaced()


def _identity() -> tuple[int, int] | None:
    try:
        found = os.stat(PACKAGE / "__init__.py")
    except OSError:
        return None
    return found.st_ino, found.st_mtime_ns
