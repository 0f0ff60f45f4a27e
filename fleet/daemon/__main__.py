"""Started by its socket, as `python -m fleet.daemon NAME STATE CONFIG [--private]`."""

import asyncio
import sys
from pathlib import Path

from fleet.daemon.daemon import serve
from fleet.paths import Home

name, state, config, *flags = sys.argv[1:]
asyncio.run(serve(Home(name, Path(state), Path(config)), private="--private" in flags))
