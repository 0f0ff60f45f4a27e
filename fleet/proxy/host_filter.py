"""Which destinations a worker may reach, and the way there."""

from __future__ import annotations

import contextlib
import ipaddress
import socket
from collections.abc import Callable, Iterable

from fleet.wire_types import ProxyPolicy, Upstream

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_CONNECT_SECONDS = 20
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


class Refusal(Exception):
    def __init__(self, text: str, fix: str) -> None:
        super().__init__(f"{text}. To allow it: {fix}")
        self.text, self.fix = text, fix


class HostFilter:
    def __init__(self, policy: ProxyPolicy, report: Callable[[Refusal], None]) -> None:
        self._policy, self._report = policy, report

    def connect(self, host: str, port: int) -> socket.socket:
        """A stream to the destination, through the user's proxy if there is one."""
        connection, upstream = self.reach(host, port, "https")
        if upstream:
            name = written(host, port)
            connection.sendall(f"CONNECT {name} HTTP/1.1\r\nHost: {name}\r\n{login_header(upstream)}\r\n".encode())
            answer = b""
            # Byte by byte, since what follows the answer is the destination's.
            while not answer.endswith(b"\r\n\r\n") and len(answer) < 2**16 and (byte := connection.recv(1)):
                answer += byte
            if answer.split()[1:2] != [b"200"]:
                connection.close()
                raise ConnectionError(f"your own proxy answered {answer.splitlines()[:1]}")
        return connection

    def reach(self, host: str, port: int, scheme: str) -> tuple[socket.socket, Upstream | None]:
        """A connection to the destination, or else to the user's proxy, which is then returned too."""
        host = host.lower().removesuffix(".")
        is_model = _is_listed(host, port, self._policy["endpoints"])
        # Before any question to the DNS, which could carry data itself.
        if not is_model and not _is_listed(host, port, self._policy["hosts"]):
            raise self._refuse(f"the connection to {written(host, port)} was refused: it is not listed", host, port)
        addresses = _resolve(host, port)
        admitted = [
            a for a in addresses if is_model or _is_public(a) or _is_listed(str(a), port, self._policy["hosts"])
        ]
        upstream = self._policy["upstreams"].get(scheme)
        if upstream and (self._is_direct(host, port, addresses) or any(each.is_loopback for each in addresses)):
            upstream = None
        # The user's proxy picks an address by itself, so there each one must be admitted.
        if admitted != addresses and (upstream or not admitted):
            private = next(str(each) for each in addresses if each not in admitted)
            text = f"the connection to {written(host, port)} was refused: it resolves to {private}, which is not public"
            raise self._refuse(text, private, port)
        if upstream:
            return _dial([upstream["host"]], upstream["port"]), upstream
        # To the addresses that were checked: a second look-up could give others.
        return _dial(map(str, admitted), port), None

    def _is_direct(self, host: str, port: int, addresses: list[Address]) -> bool:
        for entry in self._policy["direct"]:
            name = entry.removesuffix(f":{port}").lstrip("*.")
            with contextlib.suppress(ValueError):
                if any(address in ipaddress.ip_network(name, strict=False) for address in addresses):
                    return True
            if entry == "*" or f".{host}".endswith(f".{name}"):
                return True
        return False

    def _refuse(self, text: str, host: str, port: int) -> Refusal:
        self._report(refusal := Refusal(text, f"{self._policy['flags']}--allow-host {written(host, port)}"))
        return refusal


def written(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def login_header(upstream: Upstream) -> str:
    return f"Proxy-Authorization: Basic {upstream['login']}\r\n" if upstream["login"] else ""


def _is_listed(host: str, port: int, listed: Iterable[tuple[str, int]]) -> bool:
    return any(
        each_port in (0, port) and (host == each or (each.startswith("*.") and host.endswith(each[1:])))
        for each, each_port in listed
    )


def _is_public(address: Address) -> bool:
    if isinstance(address, ipaddress.IPv6Address):
        inner = ipaddress.IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        address = inner or address.ipv4_mapped or address.sixtofour or address
    return address.is_global and not address.is_multicast


def _resolve(host: str, port: int) -> list[Address]:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):  # Behind a proxy, it is often the proxy alone that can.
        return []
    return list(dict.fromkeys(ipaddress.ip_address(address[0]) for *_, address in found))


def _dial(hosts: Iterable[str], port: int) -> socket.socket:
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
