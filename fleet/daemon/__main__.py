"""Started by its socket, as `python -m fleet.daemon NAME STATE CONFIG`."""

import asyncio
import sys
from pathlib import Path

from fleet.daemon.daemon import serve
from fleet.paths import Home

name, state, config = sys.argv[1:]
asyncio.run(serve(Home(name, Path(state), Path(config))))
