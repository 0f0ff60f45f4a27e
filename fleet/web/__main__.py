"""Runs the web server in its systemd unit, as `python -m fleet.web NAME STATE CONFIG`. systemd passes it the socket."""

import os
import socket
import sys
from pathlib import Path

from fleet.client import Client
from fleet.paths import FleetPaths
from fleet.web import server, starting

_FIRST_SOCKET_FD = 3


def main(name: str, state: str, config: str) -> None:
    """Serve with the options, the folder and the variables that `web --install` has saved."""
    client = Client(os.environ, lambda _: None)
    client.paths = FleetPaths(name, Path(state), Path(config))
    installed = starting.read_unit_settings(client.paths)
    if installed is None:
        sys.exit("the web interface has no saved settings: run `agent_fleet web --install` again")
    options, settings = installed
    _ = client.user_manager  # It must be found with the unit's own variables, before they are replaced.
    client.env = settings["env"]
    os.chdir(settings["cwd"] if os.path.isdir(settings["cwd"] or "") else "/")
    server.serve(socket.socket(fileno=_FIRST_SOCKET_FD), options, client, is_unit=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
