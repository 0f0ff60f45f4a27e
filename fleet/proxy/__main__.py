"""Runs one worker's proxy, as `python -m fleet.proxy POLICY SOCKET`.

The shim makes listening sockets on its own loopback and hands them over, so no byte passes through the shim. Nothing
that comes from the sandbox is trusted: the policy is in a file that no sandbox shows, and the shim can only ask for
that file to be read again.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import socket
import sys
import threading

from fleet.proxy import http
from fleet.proxy.accepting import serve_in_threads
from fleet.proxy.host_filter import HostFilter, Refusal
from fleet.proxy.published_ports import PublishedPorts
from fleet.wire import encode
from fleet.wire_types import ProxyPolicy, ProxyState

_connection_slots = threading.BoundedSemaphore(256)


def main(policy_file: str, socket_path: str, state_file: str | None = None) -> None:
    """Serve each listener that the shim hands over, until the shim hangs up.

    `state_file` is where the daemon reads which policy is in force. A unit of an earlier release names none.
    """
    with contextlib.suppress(FileNotFoundError):
        os.unlink(socket_path)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as handover:
        handover.bind(socket_path)
        handover.listen()
        shim, _ = handover.accept()
    os.unlink(socket_path)

    def report(refusal: Refusal) -> None:
        with contextlib.suppress(OSError):
            shim.send(encode({"text": refusal.text, "fix": refusal.fix}))

    host_filter = HostFilter(_read_policy(policy_file), report)
    ports = PublishedPorts(lambda: shim.send(encode({"wants": "sockets"})))
    while True:
        message, descriptors, _, _ = socket.recv_fds(shim, 1024, 2)
        if not message:
            return
        sockets = [socket.socket(fileno=descriptor) for descriptor in descriptors]
        match json.loads(message):
            case "sockets":
                ports.take_sockets(sockets)
            case "reload":
                host_filter.policy = policy = _read_policy(policy_file)
                ports.publish(policy.get("ports", []))
                if state_file:
                    _write_state(state_file, ProxyState(revision=policy.get("revision", ""), ports=ports.pairs()))
            case destination:
                serve_in_threads(sockets[0], functools.partial(_serve, host_filter, destination), _connection_slots)


def _serve(host_filter: HostFilter, destination: tuple[str, int] | None, client: socket.socket) -> None:
    """Forward a connection to `destination`, or act as an HTTP proxy if there is none."""
    with contextlib.suppress(Refusal):
        if destination is None:
            http.serve(client, host_filter)
        else:
            with host_filter.open_tunnel(*destination) as server:
                http.splice(client, client.makefile("rb"), server)


def _read_policy(policy_file: str) -> ProxyPolicy:
    with open(policy_file, "rb") as file:
        policy: ProxyPolicy = json.load(file)
    return policy


def _write_state(state_file: str, state: ProxyState) -> None:
    with contextlib.suppress(OSError):  # A full disk must not cut the worker off from its model.
        with open(f"{state_file}.new", "w") as draft:
            json.dump(state, draft)
        os.replace(draft.name, state_file)


main(*sys.argv[1:])
