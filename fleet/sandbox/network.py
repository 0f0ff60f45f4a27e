"""Plans a closed network: what the proxy admits, and how the worker finds the proxy. It does no I/O."""

from __future__ import annotations

import base64
import ipaddress
from collections.abc import Iterable, Mapping
from urllib.parse import unquote, urlsplit

from fleet.config.values import host_and_port
from fleet.errors import ErrorCode, FleetError
from fleet.wire_types import ProxyPolicy, Upstream

# The port is on the worker's own loopback, where nothing else has had the chance to take it.
PROXY_PORT = 31280
# Names resolve through these. A closed network leaves them out, since a question to the DNS can carry data.
RESOLVER_PATHS = ("/etc/resolv.conf", "/run/nscd", "/run/systemd/resolve")
REACH = {
    "open": "all that you reach: the internet, your local network, cloud metadata and every service on loopback",
    "allowlist": "its model, and the hosts that are listed",
    "none": "its model alone",
}
OWN_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def policy(mode: str, endpoints: Iterable[str], hosts: Iterable[str], caller_env: Mapping[str, str]) -> ProxyPolicy:
    """Return the proxy's rules. `endpoints` are the model's URLs, and `hosts` are URLs or HOST[:PORT]."""
    direct = caller_env.get("no_proxy") or caller_env.get("NO_PROXY") or ""
    upstreams = {scheme: _upstream(scheme, caller_env) for scheme in ("http", "https")}
    return ProxyPolicy(
        flags="--network allowlist " if mode == "none" else "",
        endpoints=_addresses(endpoints),
        hosts=_addresses(hosts) if mode == "allowlist" else [],
        upstreams={scheme: upstream for scheme, upstream in upstreams.items() if upstream},
        direct=direct.lower().replace(",", " ").split(),
    )


def open_policy(env: Mapping[str, str]) -> ProxyPolicy:
    """Return rules that admit every destination, and that follow the user's own proxy variables in `env`."""
    return {**policy("open", [], [], env), "isOpen": True}


def unsupported_proxy(env: Mapping[str, str]) -> str | None:
    """Return the name of a variable that names a proxy through which the gateway cannot connect, or None."""
    names = filter(None, (_proxy_variable(scheme, env) for scheme in ("https", "http")))
    return next((name for name in names if _parse_proxy(env[name]) is None), None)


def widened(admitted: ProxyPolicy, mode: str, hosts: Iterable[str]) -> ProxyPolicy:
    """Return a policy with more hosts, for a worker whose network now has this mode."""
    if mode == "none":
        return admitted
    known = [(host, port) for host, port in admitted["hosts"]]
    return {**admitted, "flags": "", "hosts": list(dict.fromkeys([*known, *_addresses(hosts)]))}


def changes_environment(written: str) -> bool:
    """Return whether allowing a host changes the worker's NO_PROXY. That is so for a loopback host without a port."""
    host, port = host_and_port(written)
    return host in OWN_LOOPBACK and not port


def loopback_ports(hosts: Iterable[str]) -> list[int]:
    """Return the ports of the host's loopback that are among these hosts."""
    return [port for host, port in _addresses(hosts) if port and is_loopback(host)]


def forwarded(admitted: ProxyPolicy) -> list[tuple[str, int]]:
    """Return the host's loopback ports that also appear on the worker's, since few programs use a proxy for those."""
    found = [(host, port) for host, port in (*admitted["endpoints"], *admitted["hosts"]) if port and is_loopback(host)]
    return list(dict.fromkeys(found))


def environment(admitted: ProxyPolicy) -> dict[str, str]:
    """Return the variables that send a worker's programs to the proxy."""
    whole = {host for host, port in admitted["hosts"] if not port}
    url = f"http://127.0.0.1:{PROXY_PORT}"
    direct = ",".join(name for name in (*OWN_LOOPBACK, "0.0.0.0") if name not in whole)
    names = {"HTTP_PROXY": url, "HTTPS_PROXY": url, "ALL_PROXY": url, "NO_PROXY": direct}
    return {**names, **{name.lower(): value for name, value in names.items()}}


def _addresses(written: Iterable[str]) -> list[tuple[str, int]]:
    """Return the host and port of each URL or HOST[:PORT]. A port of 0 means any."""
    found = []
    for each in written:
        try:
            url = urlsplit(each)
            if "://" not in each:
                found.append(host_and_port(each))
            elif url.hostname:
                found.append((url.hostname, url.port or (80 if url.scheme in ("http", "ws") else 443)))
        except ValueError:
            continue  # It comes from another program's settings, and that program cannot use it either.
    return list(dict.fromkeys(found))


def _upstream(scheme: str, env: Mapping[str, str]) -> Upstream | None:
    """Return the user's own proxy for a scheme, if the variables name one."""
    name = _proxy_variable(scheme, env)
    upstream = _parse_proxy(env[name]) if name else None
    if name and upstream is None:
        message = f"the gateway cannot connect through {name}: it is not of the form http://HOST:PORT"
        hint = "name an HTTP proxy there, or use an open network and set gateway.enabled to false"
        raise FleetError(ErrorCode.UNSUPPORTED, message, hint)
    return upstream


def _proxy_variable(scheme: str, env: Mapping[str, str]) -> str | None:
    names = (f"{scheme}_proxy", f"{scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
    return next(filter(env.get, names), None)


def _parse_proxy(value: str) -> Upstream | None:
    """Return the proxy that a variable's value names, or None unless it is a plain HTTP proxy."""
    try:
        url = urlsplit(value if "://" in value else f"http://{value}")
        port = url.port or 80
    except ValueError:
        return None
    if url.scheme != "http" or not url.hostname:
        return None
    login = f"{unquote(url.username or '')}:{unquote(url.password or '')}" if url.username else ""
    return Upstream(host=url.hostname, port=port, login=base64.b64encode(login.encode()).decode())


def is_loopback(host: str) -> bool:
    """Return whether a host name or an address stands for this machine's loopback."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
