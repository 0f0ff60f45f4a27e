"""Runs a schedule, or the cleanup, for a systemd timer: `python -m fleet.timer NAME STATE CONFIG [SCHEDULE]`.

Like any command, this starts the daemon, so after a login it also restarts the workers that are set to restart. With
`--hosts` in place of a schedule, it only starts the daemon. A fleet with other hosts uses that form at boot.
"""

import os
import sys
from pathlib import Path

from fleet.client import Client
from fleet.errors import FleetError
from fleet.paths import FleetPaths
from fleet.systemd.boot_unit import FOR_HOSTS
from fleet.wire import OPERATOR, Json

name, state, config, *schedule = sys.argv[1:]
client = Client(os.environ, lambda _: None, OPERATOR)
client.paths = FleetPaths(name, Path(state), Path(config))
arguments: Json
if schedule == [FOR_HOSTS]:
    command, arguments = "host-greet", {}
elif schedule:
    command, arguments = "schedule-due", {"name": schedule[0]}
else:
    command, arguments = "cleanup", {"execute": True}
try:
    client.call(command, arguments)
except FleetError as error:
    sys.exit(f"{command} failed: {error.message}")
