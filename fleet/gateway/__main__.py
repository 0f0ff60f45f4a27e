"""Starts the gateway. systemd runs this as `python -m fleet.gateway NAME STATE CONFIG` when a shim connects."""

import resource
import signal
import socket
import sys
from pathlib import Path

from fleet.gateway.server import Gateway
from fleet.paths import FleetPaths

_SOCKET_FROM_SYSTEMD = 3


def main(name: str, state: str, config: str) -> None:
    """Serve the fleet's runs until the gateway is idle or is stopped."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    gateway = Gateway(FleetPaths(name, Path(state), Path(config)))
    try:
        gateway.serve(socket.socket(fileno=_SOCKET_FROM_SYSTEMD))
    finally:
        gateway.stop()


main(*sys.argv[1:])
