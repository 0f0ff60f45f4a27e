"""Gives a worker the variables of the providers that its model needs, and of no others."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from fleet.drivers import cloud_logins, editable_settings
from fleet.drivers.endpoints import (
    CredentialSource,
    ModelEndpoint,
    is_key,
    key_variable,
    known_providers,
    provider_urls,
    providers_set_up_in,
    variables_of,
)
from fleet.drivers.key_hiding import is_login_variable
from fleet.drivers.served_providers import add_provider, usual_urls
from fleet.drivers.worker_setup import WorkerSetup


class ModelProvider(NamedTuple):
    """Holds the URLs at which a harness calls one provider, and the source of the credential that it uses there."""

    name: str
    urls: list[str]
    credential: CredentialSource


class ProviderSettings(NamedTuple):
    """Holds what the user's own settings for a harness say about providers."""

    # The files that these settings come from.
    files: Sequence[Path] = ()
    # The provider of the model that the harness uses when the spawn names none.
    default: str | None = None
    # The providers in the settings, each with its own URL or None.
    configured: Mapping[str, str | None] = {}
    # The providers whose key or login the harness has stored.
    credentials: Mapping[str, CredentialSource] = {}
    # The providers that are used beside the main one, as by subagents.
    also_used: Sequence[str] = ()
    # The providers that the harness tries first if there is no default.
    likely: Sequence[str] = ()
    # Settings that stand in for a variable in a provider's hosts, such as a region.
    variables: Mapping[str, str] = {}
    # By provider, the further variables from which the settings take its key.
    key_variables: Mapping[str, Sequence[str]] = {}
    # The file that `variables` come from.
    variables_file: Path | None = None
    # By provider, the URLs of those of its models that have their own.
    model_urls: Mapping[str, Sequence[str]] = {}
    # By provider, the harness's names for the API formats that the settings give it.
    apis: Mapping[str, Sequence[str]] = {}
    # The providers that are set up in a file which the worker can edit, each with that file.
    editable: Mapping[str, Path] = {}


def use_providers(setup: WorkerSetup, settings: ProviderSettings) -> None:
    """Set the worker's endpoints, and pass it the variables of the providers that are in use."""
    known = {*known_providers(), *settings.configured}
    requested = setup.model.partition("/")[0] if setup.model else settings.default
    if requested in known:
        in_use, reachable = [requested], [requested]
    else:  # The harness will choose among the providers for which it has a key.
        in_use = [name for name in (settings.default, *settings.likely, *settings.configured) if name in known]
        with_keys = [*settings.credentials, *providers_set_up_in(setup.users_env)]
        in_use = in_use if in_use or with_keys else _guess_providers(setup)
        reachable = [*in_use, *with_keys]
    also_used = [name for name in settings.also_used if name in known]

    env = {**setup.users_env, **settings.variables}
    setup.endpoints = []
    needed = dict.fromkeys([*reachable, *also_used])
    for name in dict.fromkeys([*needed, *settings.configured, *settings.credentials]):
        credential = settings.credentials.get(name) or key_variable(name, env)
        own_url = settings.configured.get(name)
        urls = provider_urls(name, env, own_url=own_url, is_subscription=credential.kind == "subscription")
        urls = list(dict.fromkeys([*urls, *settings.model_urls.get(name, [])]))
        if name in needed:
            setup.endpoints += [ModelEndpoint(name, url, credential) for url in urls]
        _add_for_gateway(setup, ModelProvider(name, urls, credential), settings, is_in_use=name in needed)
    chosen = dict.fromkeys([*in_use, *also_used])
    for name in needed:
        if not _serve_cloud(setup, name, settings, is_chosen=name in chosen) and name in chosen:
            _pass_variables(setup, name, settings)


def _serve_cloud(setup: WorkerSetup, name: str, settings: ProviderSettings, *, is_chosen: bool) -> bool:
    """Have the gateway serve a provider that is a cloud, and return whether it does."""
    provider = setup.keys.providers[name]
    env = setup.users_env if provider.editable_file else {**setup.users_env, **settings.variables}
    may_log_in = is_chosen and _is_users_choice(setup, name, settings)
    return cloud_logins.serve(setup, provider, env, has_key=name in settings.credentials, may_log_in=may_log_in)


def _add_for_gateway(setup: WorkerSetup, found: ModelProvider, settings: ProviderSettings, *, is_in_use: bool) -> None:
    """Record a provider for the gateway, with the URLs that may be sent its keys and the variables that hold them."""
    name, urls, credential = found
    is_subscription = credential.kind == "subscription" or is_login_variable(credential.name)
    editable_file = settings.editable.get(name)
    has_editable_variables = settings.variables_file and editable_settings.is_restricted(setup, settings.variables_file)
    variables = {} if has_editable_variables else settings.variables
    trusted = usual_urls(setup, name, is_subscription=is_subscription, variables=variables)
    if not editable_file:
        own_urls = [settings.configured.get(name), *settings.model_urls.get(name, [])]
        trusted = [*filter(None, own_urls), *([] if own_urls[0] and not is_subscription else trusted)]
    if name != (setup.model or "").partition("/")[0]:  # Such a file may have chosen the provider.
        editable_file = editable_file or _restricted_file(setup, settings)
    provider = add_provider(
        setup,
        name,
        trusted,
        is_in_use=is_in_use,
        is_subscription=is_subscription,
        apis=settings.apis.get(name, []),
        editable_file=editable_file or (settings.variables_file if has_editable_variables else None),
        editable_urls=urls,
    )
    named = (settings.default, *settings.configured, *settings.credentials, *settings.also_used, *settings.likely)
    provider.is_delegated_choice = setup.is_delegated and name not in named
    names = list(filter(is_key, variables_of(name, {**setup.users_env, **settings.variables}, "variablesInUse")))
    if not _restricted_file(setup, settings):
        names += settings.key_variables.get(name, [])
    provider.variables = dict.fromkeys(names, "")


def _guess_providers(setup: WorkerSetup) -> list[str]:
    """Return the providers that a harness with no other key would find in the caller's variables, and say so."""
    keys = {
        name: list(filter(is_key, variables_of(name, setup.caller_env, "variablesInUse")))
        for name, provider in known_providers().items()
        if not provider.get("mustBeNamed")
    }
    if names := sorted({name for of_provider in keys.values() for name in of_provider}):
        setup.warnings.append(
            f"no provider is chosen, so the worker gets {', '.join(names)}: choose one with --model PROVIDER/MODEL"
        )
    return [provider for provider in keys if keys[provider]]


def _pass_variables(setup: WorkerSetup, provider: str, settings: ProviderSettings) -> None:
    """Pass one provider's variables. Its keys are left out if it has another, since they may open a whole account."""
    entry = known_providers().get(provider, {})
    names = variables_of(provider, setup.caller_env, "variablesInUse")
    keys = list(filter(is_key, names))
    usual_variables = variables_of(provider, setup.caller_env, "variables")
    granted = variables_of(provider, setup.granted_env, "variablesInUse")
    if provider in settings.credentials or any(map(is_key, [*usual_variables, *granted])):
        names = [name for name in names if name not in keys]
    elif keys and setup.has_sandbox and not _is_users_choice(setup, provider, settings):
        flags = " ".join(f"--env {name}" for name in keys)
        file = _restricted_file(setup, settings)
        why = f"workers here can edit {file}" if file else f"your own settings do not name the provider {provider}"
        setup.warnings.append(f"{why}, so {f'the key of {provider}' if file else 'its key'} needs {flags}")
        names = [name for name in names if name not in keys]
    elif not keys and "loginFolder" in entry:
        problem = f"the provider {provider} has no key in your variables, and cannot use your login"
        setup.expect_shown(setup.home / entry["loginFolder"], problem)
    if restricted_file := _restricted_file(setup, settings):
        editable_settings.pass_variables(setup, settings.key_variables.get(provider, []), restricted_file)
    else:
        names += settings.key_variables.get(provider, [])
    names = [name for name in names if name not in setup.granted_env and name not in setup.role.env]
    setup.pass_env(names)
    for name in names:
        if name.endswith(("_FILE", "_CREDENTIALS")) and setup.env.get(name, "").startswith("/"):
            setup.show(Path(setup.env[name]))
            setup.expect_shown(Path(setup.env[name]), f"the provider {provider} cannot read {name}")


def _restricted_file(setup: WorkerSetup, settings: ProviderSettings) -> Path | None:
    """Return one of the settings' files that the worker can edit, if there is any."""
    return next((file for file in settings.files if editable_settings.is_restricted(setup, file)), None)


def _is_users_choice(setup: WorkerSetup, provider: str, settings: ProviderSettings) -> bool:
    """Return whether the user has chosen a provider. A worker could choose one only to have its keys handed over."""
    if _restricted_file(setup, settings):
        if (setup.model or "").partition("/")[0] != provider:
            return False
    elif provider in (settings.default, *settings.configured, *settings.also_used, *settings.likely):
        return True
    return not (setup.is_delegated or known_providers().get(provider, {}).get("mustBeNamed"))
