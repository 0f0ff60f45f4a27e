"""Works out which providers and credentials a Pi worker uses, and keeps the real keys from it."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from fleet.drivers import editable_settings
from fleet.drivers.endpoints import CredentialSource, subscription_sources
from fleet.drivers.key_hiding import hide_key, hide_variables, is_secret_header
from fleet.drivers.key_store import Provider
from fleet.drivers.pi import login
from fleet.drivers.provider_variables import ProviderSettings, use_providers
from fleet.drivers.served_providers import with_gateway_urls
from fleet.drivers.settings_files import read_json
from fleet.drivers.worker_login import fetch_key, install_shared_tokens, use_subscription
from fleet.drivers.worker_setup import WorkerSetup
from fleet.wire import Json

# This matches `$$` or `$!`, which stand for the second character, or else a variable.
_REFERENCE = re.compile(r"\$(?:([$!])|\{([A-Za-z_]\w*)\}|([A-Za-z_]\w*))")
_CLAUDE_TOKEN_VARIABLE = "ANTHROPIC_OAUTH_TOKEN"


def carry_credentials(setup: WorkerSetup, default: str | None) -> None:
    """Give the worker the user's keys, subscriptions and own providers, and find its model's endpoints."""
    models_file = setup.source / "models.json"
    auth_file = setup.source / "auth.json"
    models = read_json(models_file)
    stored = read_json(auth_file)
    keys = {name: entry for name, entry in stored.items() if entry.get("type") != "oauth"}
    use_providers(setup, _provider_settings(setup, default, models.get("providers", {}), stored))

    for tables, file in ((models.get("providers", {}), models_file), (keys, auth_file)):
        for name, table in tables.items():
            provider = setup.keys.providers[name]
            own_env = keys.get(name, {}).get("env", {})
            tables[name] = with_gateway_urls(setup, provider, _KeyCarrier(setup, provider, file, own_env).carry(table))
    for entry in keys.values():
        if "env" in entry:
            entry["env"] |= hide_variables(setup, entry["env"], auth_file)

    given = use_subscription(setup, auth_file, {name: setup.keys.providers[name] for name in login.tokens(stored)})
    install_shared_tokens(setup)
    for name in setup.shared_accounts:
        given[name] = "!" + shlex.join(["cat", str(login.token_file(setup.login_folder, name))])
    for name, key in given.items():
        models.setdefault("providers", {}).setdefault(name, {})["apiKey"] = key
    setup.write("auth.json", json.dumps(keys))
    if models:
        setup.write("models.json", json.dumps(models))


def _provider_settings(setup: WorkerSetup, default: str | None, providers: Json, stored: Json) -> ProviderSettings:
    """Describe the providers that the user's models.json and auth.json name."""
    models_file = setup.source / "models.json"
    auth_file = setup.source / "auth.json"
    keys = {name: entry for name, entry in stored.items() if entry.get("type") != "oauth"}
    credentials = {}
    if setup.users_env.get(_CLAUDE_TOKEN_VARIABLE):  # Pi prefers this to the other variables.
        credentials["anthropic"] = CredentialSource("variable", _CLAUDE_TOKEN_VARIABLE)
    for name, provider in providers.items():
        if provider.get("apiKey"):
            credentials[name] = _key_source(provider["apiKey"], f"providers.{name}.apiKey", models_file)
    for name, entry in keys.items():
        if entry.get("key"):
            credentials[name] = _key_source(entry["key"], f"{name}.key", auth_file)
    editable: dict[str, Path] = {}
    for names, file in ((providers, models_file), (stored, auth_file)):
        if editable_settings.is_restricted(setup, file):
            editable |= dict.fromkeys(names, file)

    def of_models(provider: Json, key: str) -> list[str]:
        return [model[key] for model in provider.get("models", []) if model.get(key)]

    return ProviderSettings(
        files=[setup.source / "settings.json", models_file, auth_file],
        default=default,
        configured=dict.fromkeys(keys) | {name: provider.get("baseUrl") for name, provider in providers.items()},
        credentials=credentials | subscription_sources(auth_file, login.tokens(stored)),
        variables={name: value for entry in keys.values() for name, value in entry.get("env", {}).items()},
        variables_file=auth_file,
        model_urls={name: of_models(provider, "baseUrl") for name, provider in providers.items()},
        apis={name: list(filter(None, [each.get("api"), *of_models(each, "api")])) for name, each in providers.items()},
        editable=editable,
    )


def _key_source(value: object, setting: str, file: Path) -> CredentialSource:
    """Return the source of a key that a setting gives as `!COMMAND`, as `$VARIABLE` or literally."""
    if str(value).startswith("!"):
        return CredentialSource("command", setting, file)
    if variable := re.fullmatch(r"\$\{?(\w+)\}?", str(value)):
        return CredentialSource("variable", variable[1])
    return CredentialSource("file", setting, file)


class _KeyCarrier:
    """Rewrites the keys and headers in one provider's settings, which may name variables or a command."""

    def __init__(self, setup: WorkerSetup, provider: Provider, file: Path, own_env: Mapping[str, str]) -> None:
        self._setup = setup
        self._provider = provider
        self._file = file
        # The variables that auth.json stores for the provider take precedence over the caller's.
        self._own_env = own_env

    def carry(self, settings: Json, *, are_headers: bool = False) -> Json:
        """Return the settings in a form that works in the sandbox, with a placeholder for each key."""
        carried = dict(settings)
        for name, value in settings.items():
            if isinstance(value, dict) and name != "env":
                carried[name] = self.carry(value, are_headers=name == "headers")
            elif isinstance(value, list):
                carried[name] = [self.carry(item) if isinstance(item, dict) else item for item in value]
            elif isinstance(value, str) and (are_headers or name in ("apiKey", "key")):
                carry_value = self._carry_command if value.startswith("!") else self._carry_text
                carried[name] = carry_value(value, name if are_headers else "")
        return carried

    def _carry_command(self, value: str, header: str) -> str:
        setup = self._setup
        if not editable_settings.may_run_outside(setup, self._file):
            return value
        command = ["/bin/sh", "-c", value[1:]]
        key_file = fetch_key(
            setup, self._provider, command, f"the command for {self._provider.name} in {self._file}", header=header
        )
        return "!" + shlex.join(["cat", str(key_file)]) if key_file else value

    def _carry_text(self, value: str, header: str) -> str:
        setup = self._setup
        names = [braced or bare for _, braced, bare in _REFERENCE.findall(value) if braced or bare]
        env = {**setup.users_env, **self._own_env}
        editable_settings.pass_variables(setup, names, self._file)
        # Pi then fills the variables in by itself, from those that the worker has.
        if names and (editable_settings.is_restricted(setup, self._file) or not all(map(env.get, names))):
            return value
        filled = _REFERENCE.sub(lambda found: found[1] or env[found[2] or found[3]], value)
        if header and not is_secret_header(header, filled):
            return value
        source = " and ".join(names) or (f"the header {header}" if header else f"the key of {self._provider.name}")
        given = hide_key(setup, self._provider, filled, source, file=None if names else self._file, header=header)
        if given == filled:
            return value
        for name in names:
            setup.keys.replaced_variables.add(name)
        return given
