"""Serves the listeners that one run's shim hands over, until the shim hangs up.

The shim makes listening sockets on its own loopback, so no byte passes through the shim. Nothing that comes from the
sandbox is trusted: the policy is in a file that no sandbox shows, and the shim can only ask for that file to be read
again.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import socket
from collections.abc import Callable

from fleet.proxy.accepting import Acceptor
from fleet.proxy.host_filter import HostFilter, Refusal
from fleet.proxy.published_ports import PublishedPorts
from fleet.proxy.streams import Stream
from fleet.wire import encode
from fleet.wire_types import ProxyPolicy, ProxyState

MOST_CONNECTIONS = 1024

# This serves one client. Its listener leads to the given destination, or is the proxy's own port if that is None.
Serve = Callable[[tuple[str, int] | None, Stream], None]


class ShimLink:
    """Holds the connection to one shim, and the filter for that shim's run."""

    def __init__(self, shim: socket.socket, policy_file: str, state_file: str | None) -> None:
        """Read the run's policy. `state_file` is where the daemon reads which policy is in force."""
        self._shim = shim
        self._policy_file = policy_file
        self._state_file = state_file
        self.host_filter = HostFilter(self._read_policy(), self._report)

    def run(self, serve: Serve) -> None:
        """Follow the shim's messages until it hangs up, and then end all of the run's connections."""
        with contextlib.closing(Acceptor()) as acceptor, contextlib.suppress(ConnectionError):
            ports = PublishedPorts(acceptor, lambda: self._shim.send(encode({"wants": "sockets"})))
            while True:
                message, descriptors, _, _ = socket.recv_fds(self._shim, 1024, 2)
                if not message:
                    return
                sockets = [socket.socket(fileno=descriptor) for descriptor in descriptors]
                match json.loads(message):
                    case "sockets":
                        ports.take_sockets(sockets)
                    case "reload":
                        self._reload(ports)
                    case destination:
                        acceptor.serve(sockets[0], functools.partial(serve, destination), MOST_CONNECTIONS)

    def _reload(self, ports: PublishedPorts) -> None:
        self.host_filter.policy = policy = self._read_policy()
        ports.publish(policy.get("ports", []))
        if self._state_file:
            with contextlib.suppress(OSError):  # A full disk must not cut the worker off from its model.
                with open(f"{self._state_file}.new", "w") as draft:
                    json.dump(ProxyState(revision=policy.get("revision", ""), ports=ports.pairs()), draft)
                os.replace(draft.name, self._state_file)

    def _read_policy(self) -> ProxyPolicy:
        with open(self._policy_file, "rb") as file:
            policy: ProxyPolicy = json.load(file)
        return policy

    def _report(self, refusal: Refusal) -> None:
        with contextlib.suppress(OSError):
            self._shim.send(encode({"text": refusal.text, "fix": refusal.fix}), socket.MSG_DONTWAIT)
