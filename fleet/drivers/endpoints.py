"""Describes where a worker calls its model, and where the credential for those calls comes from."""

from __future__ import annotations

import fnmatch
import re
import string
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from fleet.config.syntax import shipped
from fleet.wire import Json

_KEY_NAME = re.compile(r"(KEY|_TOKEN|_PAT|_CREDENTIALS)(_|$)")


class CredentialSource(NamedTuple):
    """Says where a key or a login comes from. It never holds the secret, so it is safe to store and to show.

    - `variable`: the key is in the caller's variable `name`.
    - `file`: the setting `name` in `file` gives the key.
    - `command`: the key is what the command in the setting `name` of `file` prints.
    - `subscription`: the login is in `file`, under the account `name` if the file can hold several.
    - `unknown`: the harness finds a credential by itself, as a cloud's SDK does, or it needs none.
    """

    kind: Literal["variable", "file", "command", "subscription", "unknown"]
    name: str = ""
    file: Path | None = None


UNKNOWN_CREDENTIAL = CredentialSource("unknown")


class ModelEndpoint(NamedTuple):
    """Names one URL at which a worker may call a model, and the credential that it uses there."""

    # This is an id from harnesses/shared/providers.yaml, the user's own name for a provider, or "" if it is unknown.
    provider: str
    # The host may start with `*.`, for a provider that has one host for each kind of account.
    url: str
    credential: CredentialSource


def find_endpoints(
    env: Mapping[str, str],
    *,
    chosen: str | None,
    configured: Mapping[str, str | None],
    credentials: Mapping[str, CredentialSource],
) -> list[ModelEndpoint]:
    """Return the endpoints of a harness that can use several providers.

    `configured` has the providers in the user's settings, each with its own URL or None. `credentials` has those
    whose key or login the harness has stored; for any other, the caller's variables are searched. If `chosen` names
    no provider, the harness may use any that is configured or has a credential, so all of those are returned.
    """
    if chosen and (chosen in known_providers() or chosen in configured):
        names = [chosen]
    else:
        names = list(dict.fromkeys([*configured, *credentials, *providers_set_up_in(env)]))
    endpoints = []
    for name in names:
        credential = credentials.get(name) or key_variable(name, env)
        urls = provider_urls(name, env, own_url=configured.get(name), is_subscription=credential.kind == "subscription")
        endpoints += [ModelEndpoint(name, url, credential) for url in urls]
    return endpoints


def provider_urls(name: str, env: Mapping[str, str], *, own_url: str | None, is_subscription: bool) -> list[str]:
    """Return a provider's URLs: the one in the user's settings, the one in its URL variable, or else its usual ones."""
    provider = known_providers().get(name, {})
    if url := own_url or env.get(provider.get("urlVariable", "")):
        return [url]
    hosts = provider.get("hosts", [])
    if is_subscription:
        hosts = provider.get("subscriptionHosts", hosts)
    templates = (string.Template(host) for host in hosts)
    filled = (each.substitute(env) for each in templates if all(map(env.get, each.get_identifiers())))
    return list(dict.fromkeys(host if "://" in host else f"https://{host}" for host in filled))


def subscription_sources(file: Path, providers: Iterable[str]) -> dict[str, CredentialSource]:
    """Return the source of each provider's subscription, for a login file that keeps them by provider."""
    return {provider: CredentialSource("subscription", provider, file) for provider in providers}


def known_providers() -> dict[str, Json]:
    """Return the entries of harnesses/shared/providers.yaml."""
    providers: dict[str, Json] = shipped("harnesses", "shared/providers")
    return providers


def providers_set_up_in(env: Mapping[str, str]) -> list[str]:
    """Return the providers whose key or URL is in one of the variables that every worker gets."""
    return [
        name
        for name, provider in known_providers().items()
        if any(is_key(each) or each == provider.get("urlVariable") for each in variables_of(name, env, "variables"))
    ]


def variables_of(provider: str, env: Mapping[str, str], group: Literal["variables", "variablesInUse"]) -> list[str]:
    """Return the names of the variables that are set, out of one of a provider's two groups."""
    patterns = known_providers().get(provider, {}).get(group, [])
    names = (name for pattern in patterns for name in (fnmatch.filter(env, pattern) if "*" in pattern else [pattern]))
    return [name for name in names if env.get(name)]


def is_key(variable: str) -> bool:
    """Return whether a provider's variable gives access. The others hold settings, such as a URL or a region."""
    return bool(_KEY_NAME.search(variable))


def key_variable(provider: str, env: Mapping[str, str]) -> CredentialSource:
    """Return the variable in which a harness finds a provider's key, or an unknown source if none is set."""
    names = [*sorted(variables_of(provider, env, "variables")), *variables_of(provider, env, "variablesInUse")]
    return next((CredentialSource("variable", name) for name in names if is_key(name)), UNKNOWN_CREDENTIAL)
