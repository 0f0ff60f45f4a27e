"""Decides which destinations a worker may reach, and connects to them."""

from __future__ import annotations

import contextlib
import ipaddress
import socket
from collections.abc import Callable, Iterable

import h11

from fleet.wire_types import ProxyPolicy, Upstream

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_CONNECT_SECONDS = 20
_TUNNEL_SECONDS = 60
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


class Refusal(Exception):
    """Says why a connection was refused, and which flags would allow it."""

    def __init__(self, text: str, fix: str) -> None:
        super().__init__(f"{text}. To allow it: {fix}")
        self.text = text
        self.fix = fix


class HostFilter:
    """Opens the connections that a policy admits, and reports and refuses all others."""

    def __init__(self, policy: ProxyPolicy, report: Callable[[Refusal], None]) -> None:
        # A grant replaces this while connections are being served.
        self.policy = policy
        self._report = report

    def through(self, other: ProxyPolicy) -> HostFilter:
        """Return a filter that admits what this filter does now, but connects through another policy's proxy."""
        return HostFilter({**self.policy, "upstreams": other["upstreams"], "direct": other["direct"]}, self._report)

    def open_tunnel(self, host: str, port: int) -> socket.socket:
        """Return a stream to the destination, tunnelled through the user's own proxy if there is one."""
        connection, upstream = self.open_connection(host, port, "https")
        if upstream:
            try:
                _ask_for_tunnel(connection, format_address(host, port), upstream)
            except OSError:
                connection.close()
                raise
        return connection

    def open_connection(self, host: str, port: int, scheme: str) -> tuple[socket.socket, Upstream | None]:
        """Connect to the destination, or else to the user's own proxy, which is then returned too.

        Raise `Refusal` if the destination is not listed, or resolves to a private address that is not listed.
        """
        is_trusted = self.policy.get("isOpen", False) or _is_listed(host, port, self.policy["endpoints"])
        # This comes before any DNS query, since a query could itself carry data out.
        if not is_trusted and not _is_listed(host, port, self.policy["hosts"]):
            raise self._refuse(
                f"the connection to {format_address(host, port)} was refused: it is not listed", host, port
            )
        addresses = _resolve(host, port)
        admitted = [address for address in addresses if is_trusted or self._admits_address(address, port)]
        upstream = self.policy["upstreams"].get(scheme)
        if upstream and (self._bypasses_upstream(host, port, addresses) or any(each.is_loopback for each in addresses)):
            upstream = None
        # The user's proxy picks an address by itself, so there each one must be admitted.
        if admitted != addresses and (upstream or not admitted):
            private = next(str(each) for each in addresses if each not in admitted)
            destination = format_address(host, port)
            text = f"the connection to {destination} was refused: it resolves to {private}, which is not public"
            raise self._refuse(text, private, port)
        if upstream:
            return _connect_to_any([upstream["host"]], upstream["port"]), upstream
        # Connect to the addresses that were checked, since a second lookup could give others.
        return _connect_to_any(map(str, admitted), port), None

    def is_shared_loopback(self, host: str) -> bool:
        """Return whether a host is on the loopback that the worker shares with us, as it does in an open network."""
        with contextlib.suppress(ValueError):
            address = ipaddress.ip_address(host)
            return self.policy.get("isOpen", False) and (address.is_loopback or address.is_unspecified)
        return self.policy.get("isOpen", False) and f".{host}".endswith(".localhost")

    def _admits_address(self, address: Address, port: int) -> bool:
        return _is_public(address) or _is_listed(str(address), port, self.policy["hosts"])

    def _bypasses_upstream(self, host: str, port: int, addresses: list[Address]) -> bool:
        """Return whether the user's NO_PROXY matches this destination."""
        return any(no_proxy_matches(entry, host, port, addresses) for entry in self.policy["direct"])

    def _refuse(self, text: str, host: str, port: int) -> Refusal:
        """Report a refusal, and return it for the caller to raise."""
        refusal = Refusal(text, f"{self.policy['flags']}--allow-host {format_address(host, port)}")
        self._report(refusal)
        return refusal


def format_address(host: str, port: int) -> str:
    """Return HOST:PORT, with an IPv6 address in brackets."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def no_proxy_matches(entry: str, host: str, port: int, addresses: Iterable[Address]) -> bool:
    """Return whether one entry of NO_PROXY matches a destination, which has these addresses."""
    name = entry.removesuffix(f":{port}").lstrip("*.")
    with contextlib.suppress(ValueError):
        if any(address in ipaddress.ip_network(name, strict=False) for address in addresses):
            return True
    return entry == "*" or f".{host}".endswith(f".{name}")


def _ask_for_tunnel(connection: socket.socket, address: str, upstream: Upstream) -> None:
    """Send CONNECT to the user's own proxy, and raise `OSError` unless that proxy opens the tunnel."""
    proxy = h11.Connection(h11.CLIENT)
    login = [("Proxy-Authorization", f"Basic {upstream['login']}")] if upstream["login"] else []
    request = h11.Request(method="CONNECT", target=address, headers=[("Host", address), *login])
    connection.settimeout(_TUNNEL_SECONDS)
    connection.sendall(proxy.send(request) + proxy.send(h11.EndOfMessage()))
    try:
        while not isinstance(answer := proxy.next_event(), h11.Response):
            # The answer is read byte by byte, since what follows it comes from the destination.
            proxy.receive_data(connection.recv(1))
    except h11.RemoteProtocolError:
        raise ConnectionError("your own proxy sent no valid answer") from None
    if answer.status_code // 100 != 2:
        raise ConnectionError(f"your own proxy answered {answer.status_code}")


def _is_listed(host: str, port: int, listed: Iterable[tuple[str, int]]) -> bool:
    """Return whether a list admits this destination. In the list, port 0 is any port, and `*.` is any subdomain."""
    for listed_host, listed_port in listed:
        is_subdomain = listed_host.startswith("*.") and host.endswith(listed_host[1:])
        if listed_port in (0, port) and (host == listed_host or is_subdomain):
            return True
    return False


def _is_public(address: Address) -> bool:
    """Return whether an address is on the internet. An IPv6 address that wraps an IPv4 one is judged by that."""
    if isinstance(address, ipaddress.IPv6Address):
        inner = ipaddress.IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        address = inner or address.ipv4_mapped or address.sixtofour or address
    return address.is_global and not address.is_multicast


def _resolve(host: str, port: int) -> list[Address]:
    if host.endswith(".localhost"):  # Browsers and curl take any such name for the loopback, and the C library may not.
        host = "localhost"
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):  # Behind the user's proxy, often only that proxy can resolve names.
        return []
    return list(dict.fromkeys(ipaddress.ip_address(address[0]) for *_, address in found))


def _connect_to_any(hosts: Iterable[str], port: int) -> socket.socket:
    problem: OSError = ConnectionError("its name does not resolve")
    for host in hosts:
        try:
            connection = socket.create_connection((host, port), _CONNECT_SECONDS)
        except OSError as error:
            problem = error
        else:
            connection.settimeout(None)
            return connection
    raise problem
