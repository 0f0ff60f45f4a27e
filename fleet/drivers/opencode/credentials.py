"""Works out which providers and credentials an OpenCode worker uses, and keeps the real keys from it."""

from __future__ import annotations

import json
import re
from pathlib import Path

from fleet.drivers import editable_settings
from fleet.drivers.endpoints import CredentialSource, known_providers, subscription_sources
from fleet.drivers.key_hiding import hide_headers, hide_key
from fleet.drivers.key_store import Provider, ReadableKey
from fleet.drivers.opencode import login, user_config
from fleet.drivers.provider_variables import ProviderSettings, use_providers
from fleet.drivers.served_providers import with_gateway_urls
from fleet.drivers.settings_files import read_json
from fleet.drivers.worker_login import install_shared_tokens, use_subscription
from fleet.drivers.worker_setup import WorkerSetup
from fleet.paths import write_atomically
from fleet.wire import Json

# The option that decides a provider's host, and the variable that does the same.
_HOST_OPTIONS = {
    "amazon-bedrock": ("region", "AWS_REGION"),
    "azure": ("resourceName", "AZURE_RESOURCE_NAME"),
    "google-vertex": ("location", "GOOGLE_VERTEX_LOCATION"),
    "google-vertex-anthropic": ("location", "VERTEX_LOCATION"),
}
# The options that set up a cloud's login, each with the variable that does the same.
_LOGIN_OPTIONS = {
    "amazon-bedrock": {
        "accessKeyId": "AWS_ACCESS_KEY_ID",
        "profile": "AWS_PROFILE",
        "secretAccessKey": "AWS_SECRET_ACCESS_KEY",
        "sessionToken": "AWS_SESSION_TOKEN",
    },
    "google-vertex": {"project": "GOOGLE_VERTEX_PROJECT"},
    "google-vertex-anthropic": {"project": "GOOGLE_CLOUD_PROJECT"},
}
_KEY_OPTION = re.compile(r"api_?key|.*(access_?key(_?id)?|password|private_?key|secret|token)", re.I)


def carry_credentials(setup: WorkerSetup, file: Path, config: user_config.UserConfig) -> None:
    """Give the worker the keys and subscriptions in the user's auth.json and config, and find its model's endpoints.

    This changes the providers in `config`, which is the worker's copy of the user's config.
    """
    stored = read_json(file)
    subscriptions = subscription_sources(file, login.tokens(stored))
    stored_keys = {name: CredentialSource("file", name, file) for name in stored}
    use_providers(setup, _provider_settings(setup, config, file, stored, stored_keys | config.keys | subscriptions))
    _hide_keys_in_config(setup, config)

    entries = {name: _hide_stored_key(setup, name, stored[name], file) for name in stored if name not in subscriptions}
    providers = {name: setup.keys.providers[name] for name in subscriptions}
    placeholders = use_subscription(setup, file, providers, model=setup.model or _default_model(setup, config.settings))
    entries |= {name: login.with_placeholder(stored[name], token) for name, token in placeholders.items()}
    if setup.shared_accounts:
        write_atomically(setup.login_folder / login.OTHER_ENTRIES_FILE, json.dumps(entries), sync=False)
        install_shared_tokens(setup)
        target = setup.login_folder / "auth.json"
    else:
        target = setup.write("stored-keys.json", json.dumps(entries))
    setup.links["../data/opencode/auth.json"] = target


def _default_model(setup: WorkerSetup, settings: Json) -> str | None:
    """Return the model that OpenCode uses when the spawn names none, as PROVIDER/MODEL, if the user's files say."""
    recent = [f"{each['providerID']}/{each.get('modelID')}" for each in setup.options["recentModels"]]
    return _main_agent(setup, settings).get("model") or settings.get("model") or next(iter(recent), None)


def _main_agent(setup: WorkerSetup, settings: Json) -> Json:
    agent: Json = settings.get("agent", {}).get(setup.role.native_agent or settings.get("default_agent", "build"), {})
    return agent


def _provider_settings(
    setup: WorkerSetup,
    config: user_config.UserConfig,
    file: Path,
    stored: Json,
    credentials: dict[str, CredentialSource],
) -> ProviderSettings:
    """Describe the providers that the user's config and stored keys name."""
    settings = config.settings
    providers = settings.get("provider", {})
    editable = dict(config.editable_providers)
    if editable_settings.is_restricted(setup, file):
        editable |= dict.fromkeys(stored, file)
    urls = dict.fromkeys(stored)
    variables = {}
    variables_file = None
    for name in (*stored, *providers):
        options = {**stored.get(name, {}).get("metadata", {}), **providers.get(name, {}).get("options", {})}
        urls[name] = options.get("endpoint") or options.get("baseURL") or providers.get(name, {}).get("api")
        if name in _HOST_OPTIONS and (value := options.get(_HOST_OPTIONS[name][0])):
            variables[_HOST_OPTIONS[name][1]] = value
            variables_file = editable.get(name, variables_file)
        of_login = _LOGIN_OPTIONS.get(name, {}) if name not in editable else {}
        variables |= {variable: options[option] for option, variable in of_login.items() if options.get(option)}
    main_agent = _main_agent(setup, settings)
    default = (main_agent.get("model") or settings.get("model", "")).partition("/")[0]
    agents = settings.get("agent", {}).values()
    subagents = (agent for agent in agents if agent is not main_agent and agent.get("mode") != "primary")
    other_models = [agent["model"] for agent in subagents if agent.get("model")]
    recent = [model["providerID"] for model in setup.options["recentModels"]]

    def of_models(provider: Json, key: str) -> list[str]:
        return list(filter(None, (each.get("provider", {}).get(key) for each in provider.get("models", {}).values())))

    return ProviderSettings(
        files=user_config.config_files(setup),
        default=default or None,
        configured=urls,
        credentials=credentials,
        also_used=[model.partition("/")[0] for model in other_models],
        likely=recent[:1],
        variables=variables,
        variables_file=variables_file,
        key_variables={name: provider.get("env", []) for name, provider in providers.items()},
        model_urls={name: of_models(provider, "api") for name, provider in providers.items()},
        apis={name: list(filter(None, [each.get("npm"), *of_models(each, "npm")])) for name, each in providers.items()},
        editable=editable,
    )


def _hide_keys_in_config(setup: WorkerSetup, config: user_config.UserConfig) -> None:
    """Put placeholders and the gateway's URLs in the config of each provider, whether it is in use or not."""
    providers = config.settings.get("provider", {})
    for name, table in providers.items():
        provider = setup.keys.providers[name]
        for option, variable in _LOGIN_OPTIONS.get(name, {}).items():
            if variable.startswith("AWS_") and variable in setup.keys.cloud_variables:
                table.get("options", {}).pop(option, None)
        # Only a key that the editable file itself holds may go to that file's URL.
        own_values = config.editable_texts if name in config.editable_providers else set()
        providers[name] = with_gateway_urls(setup, provider, _hide_keys(setup, provider, table, own_values))
    # The catalogue has the URL of a server on this host, such as LM Studio, so the config must override it.
    for name, provider in setup.keys.providers.items():
        for url in known_providers().get(name, {}).get("hosts", [])[:1]:
            if (through_gateway := with_gateway_urls(setup, provider, url)) != url:
                table = config.settings.setdefault("provider", {}).setdefault(name, {})
                table.setdefault("options", {})["baseURL"] = through_gateway


def _hide_keys(setup: WorkerSetup, provider: Provider, table: Json, editable_texts: set[str]) -> Json:
    """Return part of a provider's config, with a placeholder for each key and secret header at any depth."""

    def file_of(value: object) -> Path | None:
        return provider.editable_file if isinstance(value, str) and value in editable_texts else None

    hidden = dict(table)
    for name, value in table.items():
        if name == "headers" and isinstance(value, dict):
            hidden[name] = dict(value)
            for header, text in value.items():
                if "{env:" not in str(text):
                    hidden[name] |= hide_headers(setup, provider, {header: text}, file_of(text))
        elif isinstance(value, dict):
            hidden[name] = _hide_keys(setup, provider, value, editable_texts)
        # A reference is still here only if OpenCode is to fill it in from the worker's own variables.
        elif isinstance(value, str) and _KEY_OPTION.fullmatch(name) and "{env:" not in value:
            hidden[name] = hide_key(setup, provider, value, f"the {name} of {provider.name}", file=file_of(value))
    return hidden


def _hide_stored_key(setup: WorkerSetup, name: str, entry: Json, file: Path) -> Json:
    """Return an entry of auth.json that is no subscription, with a placeholder for its key."""
    if entry.get("type") == "wellknown":
        why = "OpenCode fetches your organisation's config with it"
        setup.keys.readable[entry.get("token", name)] = ReadableKey(f"your token for {name}", why)
        return entry
    provider = setup.keys.providers[name]
    entry = with_gateway_urls(setup, provider, entry)
    if entry.get("key"):
        entry = {**entry, "key": hide_key(setup, provider, entry["key"], f"the stored key of {name}", file=file)}
    return entry
