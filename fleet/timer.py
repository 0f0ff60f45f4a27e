"""What the cleanup timer runs, as `python -m fleet.timer NAME STATE CONFIG`.

Like any command it starts the daemon, and so after a login it also brings back the workers that are to come back.
"""

import os
import sys
from pathlib import Path

from fleet.client import Client
from fleet.errors import FleetError
from fleet.paths import Home
from fleet.wire import OPERATOR

name, state, config = sys.argv[1:]
client = Client(os.environ, lambda _: None, OPERATOR)
client.home = Home(name, Path(state), Path(config))
try:
    client.call("cleanup", {"execute": True})
except FleetError as error:
    sys.exit(f"the cleanup failed: {error.message}")
