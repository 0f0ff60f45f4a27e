"""Turns the calls that harnesses/shared/gateway.yaml lists into the gateway's rules for one base URL."""

from __future__ import annotations

import re
from collections.abc import Iterable
from urllib.parse import urlsplit

from fleet.drivers.endpoints import known_providers
from fleet.drivers.key_store import gateway_data
from fleet.gateway_types import Rule


def rules_for(url: str, driver: str, allowed_calls: Iterable[str]) -> list[Rule]:
    """Return the rules that admit a harness's calls to a base URL, and the calls in `gateway.allowCalls`."""
    data = gateway_data()
    parts = urlsplit(url)
    # A harness may fill in a segment such as `${ACCOUNT}` by itself.
    base = re.sub(r"[^/]*[${][^/]*", "*", parts.path).rstrip("/")
    may_be_anywhere = not base and parts.hostname not in data["exactHosts"] and _is_in_catalogue(url)

    def paths_of(path: str) -> list[str]:
        if may_be_anywhere:
            return [path, f"/**{path}"]
        endings = [path, path.removeprefix("/v1")]
        if not path.startswith(("/v1/", "/anthropic/")):
            endings += [infix + path for infix in data["infixes"]]
        return [base + ending for ending in dict.fromkeys(endings)]

    rules = []
    for api, calls in (*data["modelCalls"].items(), (None, data["freeCalls"])):
        for method, path in map(str.split, calls):
            rules += [_rule(method, each, api) for each in paths_of(path)]
    own_calls = [*data["drivers"][driver].get("calls", []), *allowed_calls]
    below_base = (call.replace(" ", f" {base}", 1) for call in own_calls)
    return rules + exact_rules(dict.fromkeys([*own_calls, *below_base, *_with_version(own_calls, base)]))


def exact_rules(calls: Iterable[str]) -> list[Rule]:
    """Return the rules that admit these calls, each of which is a method and a whole path, without metering them."""
    return [_rule(method, path, None) for method, path in map(str.split, calls)]


def _with_version(calls: list[str], base: str) -> list[str]:
    """Return the calls as a harness makes them after it has added `/v1` to a base URL that has no path."""
    return [] if base else [call.replace(" ", " /v1", 1) for call in calls]


def _rule(method: str, path: str, api: str | None) -> Rule:
    rule = Rule(methods=[method], path=path)
    if method == "WEBSOCKET":
        rule = Rule(methods=["GET"], path=path, websocket=True)
    if api:
        rule["api"] = api
    return rule


def _is_in_catalogue(url: str) -> bool:
    """Return whether a URL is only a host from providers.yaml, which does not say where on that host the API is."""
    host = url.removeprefix("https://")
    hosts = (each for provider in known_providers().values() for each in provider.get("hosts", []))
    return any(host == each or ("$" in each and _fits_template(host, each)) for each in hosts)


def _fits_template(host: str, template: str) -> bool:
    """Return whether a host is one that a template such as `${NAME}.example.com` can give."""
    before, _, after = re.split(r"\$\{(\w+)\}", template, maxsplit=1)
    return bool(before or after) and host.startswith(before) and host.endswith(after)
