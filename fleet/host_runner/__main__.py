"""Starts the runner. The home runs this over SSH, as `python -m fleet.host_runner HOME FLEET_ID serve`."""

import asyncio
import os
import sys
from pathlib import Path

from fleet.host_runner.serving import serve
from fleet.hosts.layout import HostLayout

home, fleet_id, _ = sys.argv[1:]
os.umask(0o077)
asyncio.run(serve(HostLayout(Path(home), fleet_id)))
