"""Swaps a model provider's keys for placeholders, and records each key that has to stay readable.

Each function returns what the worker is to be given. That is the real key if the gateway cannot stand in for it.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from fleet.drivers.editable_settings import is_restricted
from fleet.drivers.endpoints import is_key, known_providers, variables_of
from fleet.drivers.key_store import Provider, ReadableKey, ServedKey, gateway_data
from fleet.drivers.placeholders import looks_random
from fleet.drivers.served_providers import catalogue_provider, with_gateway_urls
from fleet.drivers.worker_setup import WorkerSetup
from fleet.gateway_types import CredentialSource
from fleet.wire import Json

_SECRET_HEADER = re.compile(r"auth|cookie|credential|key|passw|secret|token", re.I)
# A harness reads these or adds to them, and their values may look random without being secret.
_PLAIN_HEADER = re.compile(r"accept.*|content-.*|.*-(beta|title|version)|.*referer|user-agent", re.I)
_SCHEME = re.compile(r"((Basic|Bearer|Token) +)?", re.I)
_PATH_VARIABLE_ENDINGS = ("_FILE", "_CREDENTIALS")


def hide_key(
    setup: WorkerSetup,
    provider: Provider,
    value: str,
    name: str,
    *,
    file: Path | None = None,
    header: str = "",
    source: CredentialSource | None = None,
) -> str:
    """Return the placeholder for one of a provider's keys, and have the gateway put the key back.

    `name` is the variable or the setting that gives the key, and `file` is the settings file that holds the key.
    `header` is the custom header whose whole value this is. Without one, the key travels in the usual headers.
    `source` tells the gateway how to get a newer key.
    """
    keys = setup.keys
    prefix = found[0] if header and (found := _SCHEME.match(value)) else ""
    secret = value.removeprefix(prefix).strip()
    if not secret or secret in keys.placeholders.values():
        return value
    is_login = source["kind"] == "login" if source else is_login_variable(name)
    if readable := _why_readable(setup, provider, secret, name, file=file, is_login=is_login, header=header):
        keys.readable.setdefault(secret, readable)
        provider.has_readable_key = True
        return value
    if file:
        keys.files.append(file)
    placeholder = keys.placeholder(secret)
    if keys.serves_subscriptions or not is_login:
        headers = {header.lower(): prefix} if header else gateway_data()["keyHeaders"]
        # A command prints the header's whole value, with its scheme.
        headers = {header.lower(): ""} if header and source else headers
        key = ServedKey(placeholder, headers, source or {"kind": "value", "value": secret}, name)
        if not any(each.placeholder == placeholder and each.headers == headers for each in provider.keys):
            provider.keys.append(key)
    return prefix + placeholder


def hide_headers(setup: WorkerSetup, provider: Provider, headers: Json, file: Path | None) -> Json:
    """Return a provider's custom headers, with a placeholder for each value that may be a secret."""
    return {
        name: hide_key(setup, provider, value, f"the header {name}", file=file, header=name)
        if is_secret_header(name, value)
        else value
        for name, value in headers.items()
    }


def hide_variables(setup: WorkerSetup, env: Mapping[str, str], file: Path | None = None) -> dict[str, str]:
    """Return those of these variables that must change for the gateway, with their new values.

    These are the keys and custom headers of every known provider, and the base URLs that must lead to the gateway.
    `file` is the settings file that holds the variables.
    """
    changed = {name: value for name, value in setup.keys.cloud_variables.items() if name in env}
    texts = {name: value for name, value in env.items() if isinstance(value, str) and name not in changed}
    for name in known_providers():
        if key_names := list(filter(is_key, variables_of(name, texts, "variables"))):
            provider = catalogue_provider(setup, name)
            provider.variables = dict.fromkeys(key_names, "") | provider.variables
    for name, entry in known_providers().items():
        if entry.get("headersVariable") in texts:
            catalogue_provider(setup, name).variables[entry["headersVariable"]] = ""
    for provider in setup.keys.providers.values():
        for name in filter(texts.__contains__, provider.variables):
            if name.endswith("_HEADERS"):
                value = _hide_header_lines(setup, provider, texts[name], file)
            elif not name.endswith(_PATH_VARIABLE_ENDINGS):
                value = hide_key(setup, provider, texts[name], name, file=file, header=provider.variables[name])
            else:
                value = texts[name]
                if provider.is_in_use and not provider.is_served:
                    setup.keys.readable[name] = _unserved(setup, provider, f"the file in {name}")
            # Several providers may share a variable. If the one in use needs the real key, the variable must keep it.
            if value != texts[name] and texts[name] not in setup.keys.readable:
                changed[name] = value
            elif texts[name] in setup.keys.readable:
                changed.pop(name, None)
        urls = {name: value for name, value in texts.items() if name.endswith("_URL")}
        changed |= {name: url for name, url in with_gateway_urls(setup, provider, urls).items() if url != urls[name]}
    return changed


def is_secret_header(name: str, value: object) -> bool:
    """Return whether a custom header may hold a secret, judging by its name and by its value."""
    if not isinstance(value, str) or _PLAIN_HEADER.fullmatch(name):
        return False
    return bool(_SECRET_HEADER.search(name)) or looks_random(value.rpartition(" ")[2])


def is_login_variable(name: str) -> bool:
    """Return whether a variable holds a subscription's long-lived token instead of an API key."""
    return name.endswith("_OAUTH_TOKEN")


def _hide_header_lines(setup: WorkerSetup, provider: Provider, lines: str, file: Path | None) -> str:
    """Hide the secrets in a variable that has one `Name: value` on each line."""

    def hidden(line: re.Match[str]) -> str:
        return f"{line[1]}: {hide_headers(setup, provider, {line[1]: line[2]}, file)[line[1]]}"

    return re.sub(r"(?m)^[ \t]*([\w-]+)[ \t]*:[ \t]*(.*\S)", hidden, lines)


def _why_readable(
    setup: WorkerSetup, provider: Provider, secret: str, name: str, *, file: Path | None, is_login: bool, header: str
) -> ReadableKey | None:
    """Return why the worker must be given a real key, or None if it gets a placeholder."""
    if not setup.keys.is_gateway_on:
        return _unserved(setup, provider, name)
    for variable, value in setup.granted_env.items():
        if secret == value.strip() or (looks_random(secret) and secret in value):
            return ReadableKey(variable, "--env hands it over", is_chosen=True)
    if file and is_restricted(setup, file):
        return ReadableKey(name, f"it is in {file}, which workers here can edit", is_chosen=not looks_random(secret))
    is_spare = provider.shares_login and not is_login and not header  # The harness uses the subscription instead.
    if not provider.is_in_use or provider.is_served or is_spare:
        return None
    # Otherwise a worker could have a key handed over, by choosing a provider or a set-up that cannot be served.
    if (provider.editable_file or provider.is_delegated_choice) and not (provider.shares_login and is_login):
        why = f"workers here can edit {provider.editable_file}"
        why = why if provider.editable_file else "your own settings do not name its provider"
        setup.warn_once(
            f"the worker does not get {name}, because the gateway cannot serve {provider.name} and {why}: "
            "hand the key over with --env"
        )
        return None
    return _unserved(setup, provider, name)


def _unserved(setup: WorkerSetup, provider: Provider, name: str) -> ReadableKey:
    """Describe a key that is readable because the provider's calls do not pass through the gateway."""
    if not setup.keys.is_gateway_on:
        return ReadableKey(name, "gateway.enabled is false", is_chosen=True)
    if provider.problem:
        return ReadableKey(name, f"the gateway cannot serve {provider.name}: {provider.problem}")
    return ReadableKey(name, "gateway.subscriptions is false", is_chosen=True)
