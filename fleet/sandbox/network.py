"""A closed network: what the proxy admits, and how the worker finds it. Pure."""

from __future__ import annotations

import base64
import ipaddress
from collections.abc import Iterable, Mapping
from urllib.parse import unquote, urlsplit

from fleet.config.values import host_and_port
from fleet.errors import ErrorCode, FleetError
from fleet.wire_types import ProxyPolicy, Upstream

# On the worker's own loopback, where nothing else has had the chance to take it.
PROXY_PORT = 31280
# Names resolve through these. A closed network leaves them out, since a question to the DNS can carry data.
RESOLVER_PATHS = ("/etc/resolv.conf", "/run/nscd", "/run/systemd/resolve")
REACH = {
    "open": "all that you reach: the internet, your local network, cloud metadata and every service on loopback",
    "allowlist": "its model, and the hosts that are listed",
    "none": "its model alone",
}
_OWN_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def policy(mode: str, endpoints: Iterable[str], hosts: Iterable[str], caller_env: Mapping[str, str]) -> ProxyPolicy:
    """`endpoints` are URLs, and `hosts` are URLs or HOST[:PORT]."""
    direct = caller_env.get("no_proxy") or caller_env.get("NO_PROXY") or ""
    return ProxyPolicy(
        flags="--network allowlist " if mode == "none" else "",
        endpoints=_addresses(endpoints),
        hosts=_addresses(hosts) if mode == "allowlist" else [],
        upstreams={scheme: found for scheme in ("http", "https") if (found := _upstream(scheme, caller_env))},
        direct=direct.lower().replace(",", " ").split(),
    )


def forwarded(admitted: ProxyPolicy) -> list[tuple[str, int]]:
    """Ports of the host's loopback that also appear on the worker's, since few programs take a proxy to those."""
    found = [(host, port) for host, port in (*admitted["endpoints"], *admitted["hosts"]) if port and _is_loopback(host)]
    return list(dict.fromkeys(found))


def environment(admitted: ProxyPolicy) -> dict[str, str]:
    whole = {host for host, port in admitted["hosts"] if not port}
    url, direct = f"http://127.0.0.1:{PROXY_PORT}", ",".join(name for name in _OWN_LOOPBACK if name not in whole)
    names = {"HTTP_PROXY": url, "HTTPS_PROXY": url, "ALL_PROXY": url, "NO_PROXY": direct}
    return {**names, **{name.lower(): value for name, value in names.items()}}


def _addresses(written: Iterable[str]) -> list[tuple[str, int]]:
    found = []
    for each in written:
        try:
            url = urlsplit(each)
            if "://" not in each:
                found.append(host_and_port(each))
            elif url.hostname:
                found.append((url.hostname, url.port or (80 if url.scheme in ("http", "ws") else 443)))
        except ValueError:
            continue  # In another program's settings, and of no more use to that program.
    return list(dict.fromkeys(found))


def _upstream(scheme: str, env: Mapping[str, str]) -> Upstream | None:
    names = (f"{scheme}_proxy", f"{scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
    if (name := next(filter(env.get, names), None)) is None:
        return None
    try:
        url = urlsplit(env[name] if "://" in env[name] else f"http://{env[name]}")
        if url.scheme != "http" or not url.hostname:
            raise ValueError
        login = f"{unquote(url.username or '')}:{unquote(url.password or '')}" if url.username else ""
        return Upstream(host=url.hostname, port=url.port or 80, login=base64.b64encode(login.encode()).decode())
    except ValueError:
        message = f"cannot send a closed network through {name}: it is not of the form http://HOST:PORT"
        raise FleetError(ErrorCode.UNSUPPORTED, message, "name an HTTP proxy there, or use an open network") from None


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
