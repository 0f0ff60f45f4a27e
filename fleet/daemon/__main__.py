"""Started by its socket, as `python -m fleet.daemon NAME STATE CONFIG`."""

import asyncio
import sys
from pathlib import Path

from fleet.paths import Home
from fleet.workers import code

# This comes before the other imports, which must all be of one installation.
code.guard_against_upgrades()
code.exit_if_replaced(thoroughly=True)

from fleet.daemon.daemon import serve  # noqa: E402

name, state, config = sys.argv[1:]
asyncio.run(serve(Home(name, Path(state), Path(config))))
