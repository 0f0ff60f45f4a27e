"""Runs the proxy of one worker that release 0.1.0 started, as `python -m fleet.proxy POLICY SOCKET [STATE]`.

The gateway serves every newer run. systemd still runs this module when it restarts an older worker's proxy.
"""

from __future__ import annotations

import contextlib
import os
import socket
import sys

from fleet.proxy import http
from fleet.proxy.shim_link import ShimLink
from fleet.proxy.streams import Stream


def main(policy_file: str, socket_path: str, state_file: str | None = None) -> None:
    """Wait for the worker's shim to connect, and serve the shim's listeners until it hangs up."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(socket_path)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as handover:
        handover.bind(socket_path)
        handover.listen()
        shim, _ = handover.accept()
    os.unlink(socket_path)
    link = ShimLink(shim, policy_file, state_file)

    def serve(destination: tuple[str, int] | None, client: Stream) -> None:
        if destination is None:
            http.serve(client, link.host_filter)
        else:
            http.forward_port(client, link.host_filter, destination)

    link.run(serve)


main(*sys.argv[1:])
