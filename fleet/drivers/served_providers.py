"""Decides whether the gateway can serve each of a worker's model providers, and at which URLs."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from fleet.config.syntax import with_each_text
from fleet.drivers.endpoints import known_providers, provider_urls
from fleet.drivers.key_store import Provider, ReadableKey, gateway_data
from fleet.drivers.worker_setup import WorkerSetup
from fleet.sandbox.network import unsupported_proxy

_UNKNOWN_FORMAT = "its API has a format that the gateway does not know"
_HOST_NAME = re.compile(r"[a-z0-9_.:-]+")


def add_provider(
    setup: WorkerSetup,
    name: str,
    urls: Sequence[str],
    *,
    is_in_use: bool,
    is_subscription: bool = False,
    apis: Iterable[str] = (),
    editable_file: Path | None = None,
    editable_urls: Sequence[str] = (),
) -> Provider:
    """Record a provider that the worker may call, and return the record. Do this before hiding the provider's keys.

    `urls` must come from the user alone. `editable_urls` are those from `editable_file`, which a worker can write.
    `apis` are the harness's names for the formats that the user's settings give this provider.
    """
    usable = [url for url in dict.fromkeys(urls) if _is_servable(url)]
    others = [url for url in dict.fromkeys(editable_urls) if _is_servable(url) and url not in usable]
    provider = Provider(
        name,
        usable,
        is_in_use,
        problem=setup.keys.obstacle or _problem(setup, name, [*usable, *others], apis),
        shares_login=is_subscription and not setup.keys.serves_subscriptions,
        editable_file=editable_file,
        editable_urls=others,
    )
    setup.keys.providers[name] = provider
    for url in usable:
        if password := urlsplit(url).password:
            setup.keys.readable[password] = ReadableKey(f"the password in the URL of {name}", "it is part of that URL")
    return provider


def note_obstacles(setup: WorkerSetup, env: Mapping[str, str]) -> None:
    """Record whether the user's own variables ask for a kind of connection that the gateway cannot make."""
    if str(env.get("NODE_TLS_REJECT_UNAUTHORIZED")) == "0":
        setup.keys.obstacle = "NODE_TLS_REJECT_UNAUTHORIZED turns off the check of certificates"
    if name := unsupported_proxy(env):
        setup.keys.obstacle = f"{name} names no plain HTTP proxy"


def catalogue_provider(setup: WorkerSetup, name: str) -> Provider:
    """Return the record of a provider from providers.yaml. If the driver has added none, add one that is not in use."""
    return setup.keys.providers.get(name) or add_provider(setup, name, usual_urls(setup, name), is_in_use=False)


def usual_urls(
    setup: WorkerSetup, name: str, *, is_subscription: bool = False, variables: Mapping[str, str] | None = None
) -> list[str]:
    """Return the URLs at which a harness may call a provider for which its settings give no URL.

    These are the one in the provider's URL variable and its usual hosts, because not every harness reads that variable.
    `variables` are settings that stand in for the user's variables, such as a region.
    """
    env = {**setup.users_env, **(variables or {})}
    url_variable = known_providers().get(name, {}).get("urlVariable")
    without_variable = {each: value for each, value in env.items() if each != url_variable}
    urls = provider_urls(name, env, own_url=None, is_subscription=is_subscription)
    urls += provider_urls(name, without_variable, own_url=None, is_subscription=is_subscription)
    return urls + provider_urls(name, without_variable, own_url=None, is_subscription=False)


def with_gateway_urls(setup: WorkerSetup, provider: Provider, settings: Any) -> Any:
    """Return a copy of some settings in which each of a provider's base URLs leads through the gateway."""
    if not setup.keys.is_gateway_on or not provider.is_served:
        return settings
    urls = {*provider.urls, *provider.editable_urls}
    return with_each_text(settings, lambda text: setup.keys.url_for(text) if text in urls else text)


def _problem(setup: WorkerSetup, name: str, urls: list[str], apis: Iterable[str]) -> str:
    """Return why the gateway cannot serve a provider, or "" if it can."""
    of_driver = gateway_data()["drivers"].get(setup.driver, {})
    if name in gateway_data()["unserved"]:
        return str(gateway_data()["unserved"][name])
    named_apis = set(apis)
    if named_apis - set(of_driver.get("apis", [])) or (not named_apis and name in of_driver.get("otherApis", [])):
        return _UNKNOWN_FORMAT
    return "" if urls else "the address of its API is unknown"


def _is_servable(url: object) -> bool:
    """Return whether a setting is an HTTP URL with one definite host, and that host is no login host."""
    try:
        parts = urlsplit(url if isinstance(url, str) else "")
        host = (parts.hostname or "").rstrip(".")
        is_http = parts.scheme in ("http", "https") and parts.port != 0
    except ValueError:
        return False
    return is_http and bool(_HOST_NAME.fullmatch(host)) and host not in gateway_data()["loginHosts"]
