"""Chooses the port and the password through which a run reaches the gateway."""

from __future__ import annotations

import secrets
import socket
from typing import NamedTuple
from urllib.parse import urlsplit

from fleet.sandbox import network


class GatewayAddress(NamedTuple):
    """Holds the loopback port on which a run's shim listens for the gateway, and the password for that port."""

    port: int
    # This is empty in a closed network, whose loopback only the worker can reach.
    password: str

    @classmethod
    def choose(cls, *, is_open: bool) -> GatewayAddress:
        """Return a new address for a run whose network is open or closed."""
        return cls(_reserve_port(), secrets.token_hex(16)) if is_open else cls(network.PROXY_PORT, "")

    @property
    def proxy_url(self) -> str:
        """Return the value of the run's proxy variables."""
        login = f"fleet:{self.password}@" if self.password else ""
        return f"http://{login}127.0.0.1:{self.port}"

    def url_for(self, url: str) -> str:
        """Return the base URL that a harness must be given, so that its calls to `url` pass through the gateway.

        Only a loopback URL in an open network changes, because programs reach such a URL without their proxy.
        """
        parts = urlsplit(url)
        if not self.password or not network.is_loopback(parts.hostname or ""):
            return url
        server = parts.netloc.rpartition("@")[2]
        path = f"/{self.password}/{parts.scheme}/{server}{parts.path}"
        return parts._replace(scheme="http", netloc=f"127.0.0.1:{self.port}", path=path).geturl()


def _reserve_port() -> int:
    """Return a free port of the host's loopback, which the kernel gives to no other program for the next minute."""
    # Closing the accepted end first leaves the port in TIME_WAIT, where only a bind that names the port can take it.
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        port: int = listener.getsockname()[1]
        return port
