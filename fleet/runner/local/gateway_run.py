"""Connects a run to the gateway: it writes the gateway's files, and points the shim and the harness at the gateway."""

from __future__ import annotations

import contextlib
import ipaddress
import json
import secrets
from collections.abc import Mapping

from fleet.gateway import files
from fleet.gateway_types import GatewayRun, Route
from fleet.paths import write_atomically
from fleet.proxy.host_filter import format_address, no_proxy_matches
from fleet.runner.local import gateway_certificates, gateway_metering, gateway_units, proxy_policy
from fleet.runner.local.run_inputs import RunInputs
from fleet.sandbox import network
from fleet.wire_types import Exits, Plan, ProxyPolicy


def connect(
    inputs: RunInputs,
    plan: Plan,
    routes: list[Route],
    *,
    closed_policy: ProxyPolicy | None,
    user_env: Mapping[str, str],
) -> None:
    """Prepare the gateway for a sandboxed run, and change the shim's plan to use the gateway.

    `closed_policy` is None in an open network. `user_env` names the user's own proxy and certificate authorities.
    """
    assert plan["confinement"]
    paths, worker, address = inputs.paths, inputs.worker, inputs.gateway_address
    env = plan["env"]
    route_policy = network.open_policy(user_env)
    if closed_policy:
        on_loopback = [(route["host"], route["port"]) for route in routes if network.is_loopback(route["host"])]
        policy: ProxyPolicy = {**closed_policy, "endpoints": [*closed_policy["endpoints"], *on_loopback]}
    else:
        policy = network.open_policy(env)
        env |= _open_variables(address.proxy_url, policy["direct"], routes)
    proxy_policy.save(paths, worker, policy)

    certificate = ""
    if hosts := _https_hosts(routes, is_open=closed_policy is None):
        authority, certificate = gateway_certificates.issue(hosts)
        env |= gateway_certificates.write_bundles(authority, env, inputs.folders.runtime_dir, inputs.workspace)
    settings = GatewayRun(
        runId=worker.run_id,
        worker=worker.id,
        ticket=secrets.token_hex(16),
        password=address.password,
        unit=gateway_units.unit_of(paths, inputs.staged_root),
        routes=routes,
        routePolicy=route_policy,
        certificate=certificate,
        trusted=gateway_certificates.own_authorities(user_env, inputs.workspace),
        metering=gateway_metering.settings_of(inputs),
    )
    write_atomically(files.run_file(paths, worker.run_id), json.dumps(settings), sync=False)
    plan["confinement"]["exits"] = Exits(
        socket=str(gateway_units.socket_of(paths, inputs.runtime, settings["unit"])),
        runId=worker.run_id,
        ticket=settings["ticket"],
        proxyPort=address.port,
        forwarded=network.forwarded(policy),
    )


def _https_hosts(routes: list[Route], *, is_open: bool) -> list[str]:
    """Return the hosts as which the gateway must answer over TLS."""
    hosts = [route["host"] for route in routes if route["scheme"] == "https"]
    if is_open:  # A harness reaches a loopback server through a plain URL there.
        hosts = [host for host in hosts if not network.is_loopback(host)]
    return list(dict.fromkeys(hosts))


def _open_variables(proxy_url: str, no_proxy: list[str], routes: list[Route]) -> dict[str, str]:
    """Return the proxy variables for an open network, which send no more through the gateway than the routes need."""
    remote = [route for route in routes if not network.is_loopback(route["host"])]
    variables = {f"{route['scheme'].upper()}_PROXY": proxy_url for route in remote}
    # The gateway applies the entries that are left out here, so those hosts are still reached without the user's proxy.
    kept = [entry for entry in no_proxy if not any(_is_bypassed(entry, route) for route in remote)]
    variables["NO_PROXY"] = "*" if "*" in kept else ",".join(dict.fromkeys([*kept, *network.OWN_LOOPBACK]))
    return variables | {name.lower(): value for name, value in variables.items()}


def _is_bypassed(entry: str, route: Route) -> bool:
    """Return whether an entry of NO_PROXY would lead some program around the gateway to a route's server."""
    host, port = route["host"], route["port"]
    addresses = []
    with contextlib.suppress(ValueError):
        addresses.append(ipaddress.ip_address(host))
    is_under_wildcard = host.startswith("*.") and entry.partition(":")[0].endswith(host[1:])
    # Some programs match any suffix of a name, and not only whole labels.
    is_suffix = format_address(host, port).endswith(entry.lstrip("*")) or host.endswith(entry.lstrip("*"))
    return is_under_wildcard or is_suffix or no_proxy_matches(entry, host, port, addresses)
