"""Works out which server a request is for."""

from __future__ import annotations

import re
from typing import NamedTuple

import h11

from fleet.proxy.host_filter import format_address
from fleet.proxy.peers import HttpError

_DEFAULT_PORTS = {"http": 80, "https": 443}
_AUTHORITY = re.compile(r"(?:\[(?P<ipv6>[\da-fA-F:.]+)\]|(?P<name>[\w.-]{1,253}))(?::(?P<port>\d{1,5}))?", re.ASCII)
_URL = re.compile(r"(?P<scheme>https?)://(?:[^/?#@]*@)?(?P<authority>[^/?#]*)(?P<path>[/?].*)?", re.I)
_NOT_FOR_A_PROXY = "this is a proxy: send CONNECT, or a full http:// address"


class Origin(NamedTuple):
    """Names a server. The host is in lower case."""

    scheme: str
    host: str
    port: int

    @property
    def authority(self) -> str:
        """Return the server as a Host header names it."""
        return format_address(self.host, self.port).removesuffix(f":{_DEFAULT_PORTS[self.scheme]}")

    def url(self, path: str = "") -> str:
        """Return the URL of a path on this server."""
        return f"{self.scheme}://{self.authority}{path}"


def parse_authority(scheme: str, authority: str) -> Origin:
    """Return the server that HOST[:PORT] names, or raise `HttpError`."""
    parts = _AUTHORITY.fullmatch(authority)
    port = int(parts["port"] or _DEFAULT_PORTS[scheme]) if parts else 0
    # This is the only place that normalises a host, so the routes and the host filter always see the same name.
    host = (parts["ipv6"] or parts["name"]).lower().removesuffix(".") if parts else ""
    if "" in host.split(".") or not 0 < port < 2**16:
        raise HttpError(400, _NOT_FOR_A_PROXY)
    return Origin(scheme, host, port)


def parse_url(url: str) -> tuple[Origin, str]:
    """Return the server of a full URL, and the path with its query, or raise `HttpError`."""
    parts = _URL.fullmatch(url)
    if parts is None:
        raise HttpError(400, _NOT_FOR_A_PROXY)
    return parse_authority(parts["scheme"].lower(), parts["authority"]), "/" + (parts["path"] or "").removeprefix("/")


def target_of(request: h11.Request) -> tuple[Origin, str]:
    """Return the server and the path that a request to a proxy names. A CONNECT has the path ""."""
    target = request.target.decode("latin-1")
    return (parse_authority("https", target), "") if request.method == b"CONNECT" else parse_url(target)
