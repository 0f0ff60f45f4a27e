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
    routes = [{**route, "host": route["host"].removesuffix(".")} for route in routes]
    route_policy = network.open_policy(user_env)
    if closed_policy:
        # As an endpoint, a registry would be open to every request, and not only to those that its route admits.
        of_models = [route for route in routes if not route.get("isForPackages") and not route.get("followsNetwork")]
        on_loopback = [(route["host"], route["port"]) for route in of_models if network.is_loopback(route["host"])]
        policy: ProxyPolicy = {**closed_policy, "endpoints": [*closed_policy["endpoints"], *on_loopback]}
        proxy_policy.save(paths, worker, policy)
    else:
        policy = network.open_policy(env)
        env |= _open_variables(address.proxy_url, policy["direct"], routes)
        # This policy has no revision and no ports, since an open network has nothing for a live grant to change.
        write_atomically(files.policy_file(paths, worker.run_id), json.dumps(policy), sync=False)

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
        allowedHeaders=inputs.config.gateway.allow_headers,
        routePolicy=route_policy,
        certificate=certificate,
        trusted=gateway_certificates.own_authorities(user_env, inputs.workspace)
        + "".join(dict.fromkeys(route.get("trusted", "") for route in routes)),
        metering=gateway_metering.settings_of(inputs),
    )
    write_atomically(files.run_file(paths, worker.run_id), json.dumps(settings), sync=False)
    own_ports = [(each["host"], each["port"]) for each in routes if closed_policy and not each.get("followsNetwork")]
    plan["confinement"]["exits"] = Exits(
        socket=str(gateway_units.socket_of(paths, inputs.runtime, settings["unit"])),
        runId=worker.run_id,
        ticket=settings["ticket"],
        proxyPort=address.port,
        forwarded=network.forwarded({**policy, "endpoints": [*policy["endpoints"], *own_ports]}),
    )


def _https_hosts(routes: list[Route], *, is_open: bool) -> list[str]:
    """Return the host names that the gateway's certificate for this run must cover."""
    reached = [route for route in routes if not is_open or _needs_proxy(route)]
    return list(dict.fromkeys(route["host"] for route in reached if route["scheme"] == "https"))


def _needs_proxy(route: Route) -> bool:
    """Return whether a route's requests arrive by the proxy variables in an open network.

    A harness is given another URL for a loopback server instead. A registry keeps its URL, which lock files record.
    """
    return route.get("isForPackages", False) or not network.is_loopback(route["host"])


def _open_variables(proxy_url: str, no_proxy: list[str], routes: list[Route]) -> dict[str, str]:
    """Return the proxy variables for an open network, which send no more through the gateway than the routes need."""
    remote = list(filter(_needs_proxy, routes))
    variables = {f"{route['scheme'].upper()}_PROXY": proxy_url for route in remote}
    # The gateway applies the entries that are left out here, so those hosts are still reached without the user's proxy.
    entries = dict.fromkeys([*no_proxy, *network.OWN_LOOPBACK])
    kept = [entry for entry in entries if not any(_is_bypassed(entry, route) for route in remote)]
    if "127.0.0.1" not in kept:  # The harness's own base URL may lead to the gateway's port.
        kept.append(proxy_url.rpartition("@")[2])
    variables["NO_PROXY"] = "*" if "*" in kept else ",".join(kept)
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
