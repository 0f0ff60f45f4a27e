"""Checks where the web server is to listen, and works out the addresses under which browsers may reach it."""

from __future__ import annotations

import ipaddress
import os
import ssl
from typing import NamedTuple
from urllib.parse import urlsplit

from fleet.errors import ErrorCode, FleetError

_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "::1")
_DEFAULT_PORTS = {"http": 80, "https": 443}


class ServerOptions(NamedTuple):
    """Holds the checked flags that say where and how a server listens."""

    # The port 0 stands for any free one.
    port: int = 0
    bind: str = "127.0.0.1"
    extra_origins: tuple[str, ...] = ()
    tls_cert: str | None = None
    tls_key: str | None = None

    @classmethod
    def from_flags(
        cls, *, port: int | None, bind: str | None, origins: list[str], tls_cert: str | None, tls_key: str | None
    ) -> ServerOptions:
        """Return the options that the flags give, and refuse any that would send a secret unencrypted to a network."""
        if not 0 <= (port or 0) <= 65535:
            raise FleetError(ErrorCode.USAGE, f"--port is {port}", "give a number from 1 to 65535")
        try:
            address = ipaddress.ip_address("127.0.0.1" if bind in (None, "localhost") else bind or "")
        except ValueError:
            hint = "give one of this machine's IP addresses, and put its name in --origin"
            raise FleetError(ErrorCode.USAGE, f"--bind is {bind!r}", hint) from None
        if not address.is_loopback and not tls_cert:
            hint = "add --tls-cert and --tls-key, or leave --bind out and reach the server through SSH"
            raise FleetError(ErrorCode.USAGE, f"cannot serve {address} without TLS", hint)
        if address.is_unspecified and not origins:
            hint = "say where browsers will find it, such as --origin https://NAME:PORT"
            raise FleetError(ErrorCode.USAGE, f"--bind {address} needs --origin", hint)
        cert, key = (os.path.abspath(os.path.expanduser(file)) if file else None for file in (tls_cert, tls_key))
        _check_certificate(cert, key)
        return cls(port or 0, str(address), tuple(map(_checked_origin, origins)), cert, key)

    @property
    def origins(self) -> list[str]:
        """Return every origin at which a browser may sign in. The first is the one for links."""
        hosts = [] if ipaddress.ip_address(self.bind).is_unspecified else [self.bind]
        return [*self.extra_origins, *map(self._own_origin, hosts)]

    @property
    def localhost_origins(self) -> list[str]:
        """Return the `localhost` origin of a server on loopback. Programs may use it, but browsers may not.

        That name has two addresses, and a worker could listen on the one that the server does not.
        """
        return [self._own_origin("localhost")] if ipaddress.ip_address(self.bind).is_loopback else []

    def _own_origin(self, host: str) -> str:
        return _origin("https" if self.tls_cert else "http", host, self.port)


def _origin(scheme: str, host: str, port: int | None) -> str:
    """Return an origin in the form in which a browser sends it."""
    name = f"[{host}]" if ":" in host else host
    return f"{scheme}://{name}" if port in (None, _DEFAULT_PORTS[scheme]) else f"{scheme}://{name}:{port}"


def _checked_origin(url: str) -> str:
    hint = "write a scheme and a host, such as https://fleet.example.net or http://localhost:8000"
    try:
        parts = urlsplit(url)
        host, port = (parts.hostname or "").encode("idna").decode(), parts.port
    except ValueError:
        raise FleetError(ErrorCode.USAGE, f"--origin is {url!r}", hint) from None
    has_more = parts.path.strip("/") or parts.query or parts.fragment or parts.username
    if parts.scheme not in _DEFAULT_PORTS or not host or "*" in host or has_more:
        raise FleetError(ErrorCode.USAGE, f"--origin is {url!r}", hint)
    if parts.scheme == "http" and host not in _LOOPBACK_NAMES:
        hint = "put a proxy with TLS in front of the server, and give its https:// address"
        raise FleetError(ErrorCode.USAGE, f"cannot serve {url} without TLS", hint)
    return _origin(parts.scheme, host, port)


def _check_certificate(cert: str | None, key: str | None) -> None:
    if key and not cert:
        raise FleetError(ErrorCode.USAGE, "--tls-key needs --tls-cert", "add the certificate's file")
    if cert:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, password="")
        except OSError as error:
            hint = "give --tls-cert and --tls-key as PEM files that belong together, with no password on the key"
            raise FleetError(ErrorCode.USAGE, f"cannot use the certificate {cert}: {error}", hint) from None
