"""Starts the daemon. systemd runs this as `python -m fleet.daemon NAME STATE CONFIG` when a socket is used."""

import asyncio
import gc
import resource
import sys
from pathlib import Path

from fleet import upgrade_guard
from fleet.paths import FleetPaths

# This comes before the other imports, which must all be of one installation.
upgrade_guard.guard_against_upgrades()
upgrade_guard.exit_if_replaced(thoroughly=True)

gc.disable()  # Imports leave little garbage, and looking for it would slow the first command.
from fleet.daemon.daemon import serve  # noqa: E402

gc.freeze()
gc.enable()

# Each live worker keeps connections open, so the usual soft limit of 1,024 files would cap the size of the fleet.
_, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

name, state, config = sys.argv[1:]
asyncio.run(serve(FleetPaths(name, Path(state), Path(config))))
