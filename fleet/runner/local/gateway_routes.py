"""Turns the credentials that a driver has hidden into the routes on which the gateway puts them back.

To serve another kind of credential, add a function to `_ROUTE_SOURCES`. It gets a placeholder from
`setup.keys.placeholder(secret)`, puts the placeholder in `setup.env` or in a file of the worker's, and returns the
routes. The secret is then redacted, and the shim proves that the worker cannot read it.
"""

from __future__ import annotations

import ipaddress
from collections.abc import Callable, Iterator
from urllib.parse import urlsplit

from fleet.drivers.key_store import Provider, gateway_data
from fleet.drivers.worker_setup import WorkerSetup
from fleet.gateway_types import Route, Rule
from fleet.runner.local import admitted_calls
from fleet.runner.local.run_inputs import RunInputs

_LOCAL_NAME_ENDINGS = (".home.arpa", ".lan", ".local", ".localhost")


def routes_of(inputs: RunInputs, setup: WorkerSetup) -> list[Route]:
    """Return all the routes of a sandboxed run. The list is empty if the config turns the gateway off."""
    if not inputs.config.gateway.enabled:
        return []
    return [route for source in _ROUTE_SOURCES for route in source(inputs, setup)]


def model_routes(setup: WorkerSetup, allowed_calls: list[str]) -> list[Route]:
    """Return a route for each key of each provider that the worker can reach, and one without a key for each server.

    The route without a key has the gateway meter a call that needs no key, or that carries a granted key.
    """
    routes: list[Route] = []
    for provider in sorted(setup.keys.providers.values(), key=lambda each: not each.is_in_use):
        if setup.keys.is_gateway_on and provider.is_served:
            routes += _provider_routes(setup, provider, allowed_calls)
    return sorted(routes, key=lambda route: route["credential"] is None)


def _provider_routes(setup: WorkerSetup, provider: Provider, allowed_calls: list[str]) -> Iterator[Route]:
    """Yield the routes to each of a provider's servers."""
    of_driver = gateway_data()["drivers"][setup.driver]
    rules_by_url = {
        url: admitted_calls.rules_for(url, setup.driver, allowed_calls)
        for url in (*provider.urls, *provider.editable_urls)
    }
    for url, own_rules in provider.own_rules.items():
        rules_by_url[url] = [*own_rules, *admitted_calls.exact_rules(allowed_calls)]
    yield from provider.own_routes
    for url in provider.urls if provider.keys else []:
        for other_url, calls in of_driver.get("elsewhere", {}).get(url, {}).items():
            rules_by_url.setdefault(other_url, admitted_calls.exact_rules(calls))

    endpoints = {endpoint.url for endpoint in setup.endpoints or []}
    for url, rules in rules_by_url.items():
        is_allowed = not setup.flags_to_reach(url)
        if not is_allowed and url not in endpoints:
            continue  # A route must not widen a closed network.
        keyless = _route(provider, url, rules, budget_status=of_driver["budgetStatus"])
        # The worker can still use the server for anything else, with its own credentials.
        keyless["passesOthers"] = is_allowed or provider.has_readable_key
        for key in [] if url in provider.editable_urls else provider.keys:
            yield {**keyless, "placeholder": key.placeholder, "headers": key.headers, "credential": key.source}
        yield keyless


def _route(provider: Provider, url: str, rules: list[Rule], *, budget_status: int) -> Route:
    """Return a route to a base URL's server that adds no credential."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    return Route(
        scheme="https" if parts.scheme == "https" else "http",
        host=host,
        port=parts.port or (443 if parts.scheme == "https" else 80),
        provider=provider.name,
        rules=rules,
        placeholder="",
        headers={},
        credential=None,
        isLocal=_is_private_host(host),
        budgetStatus=budget_status,
    )


def _is_private_host(host: str) -> bool:
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith(_LOCAL_NAME_ENDINGS)


_ROUTE_SOURCES: list[Callable[[RunInputs, WorkerSetup], list[Route]]] = [
    lambda inputs, setup: model_routes(setup, inputs.config.gateway.allow_calls),
]
