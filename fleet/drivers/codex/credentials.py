"""Works out which endpoint and which credential a Codex worker uses, and keeps the real keys from it."""

from __future__ import annotations

import json
import re
from pathlib import Path

from fleet.drivers import cloud_logins, editable_settings
from fleet.drivers.codex import login
from fleet.drivers.connection_settings import is_connection_variable, take_connection_variables
from fleet.drivers.endpoints import UNKNOWN_CREDENTIAL, CredentialSource, ModelEndpoint, provider_urls
from fleet.drivers.key_hiding import hide_headers, hide_key, hide_variables, is_secret_header
from fleet.drivers.key_store import Provider, ReadableKey
from fleet.drivers.served_providers import add_provider, usual_urls, with_gateway_urls
from fleet.drivers.settings_files import read_json
from fleet.drivers.worker_login import displaces_subscription, fetch_key, install_shared_tokens, use_subscription
from fleet.drivers.worker_setup import WorkerSetup
from fleet.wire import Json

_LOCAL_PROVIDERS = {"ollama": "http://localhost:11434", "lmstudio": "http://localhost:1234"}
_BEDROCK = "amazon-bedrock"
_URL_SETTINGS = ("chatgpt_base_url", "openai_base_url")
# This matches one assignment in a .env file. The value is in the second, third or fourth group.
_ASSIGNMENT = re.compile(r"""(?m)^[ \t\ufeff]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*(?:"([^"]*)"|'([^']*)'|(\S*))""")


def carry_credentials(setup: WorkerSetup, config: Json, config_file: Path) -> None:
    """Give the worker its provider's key or the user's ChatGPT login, and set the worker's endpoints.

    This changes `config`, which is the worker's copy of the user's config. `config_file` stands for its files.
    """
    name, table = provider_in_use(config)
    editable_settings.pass_variables(setup, key_variables(config), config_file)
    credential, api_key = _choose_credential(setup, config, config_file)
    is_subscription = credential.kind == "subscription"

    own_url = table.get("base_url") or config.get("openai_base_url")
    if is_subscription:
        own_url = own_url or config.get("chatgpt_base_url")
    own_url = own_url or _LOCAL_PROVIDERS.get(name)
    if name == _BEDROCK and not table.get("base_url"):
        own_url = "https://bedrock-mantle.us-east-1.api.aws"  # The hosts of the user's regions are added to this.
    urls = provider_urls("openai", setup.users_env, own_url=own_url, is_subscription=is_subscription)
    setup.endpoints = [ModelEndpoint(name, url, credential) for url in urls]
    provider = _add_provider(setup, config, config_file, own_url=own_url, is_subscription=is_subscription)

    if name == _BEDROCK:
        _serve_bedrock(setup, provider, table)
    elif is_subscription:
        _carry_subscription(setup, provider, config)
    elif api_key:
        setup.secrets.add(api_key)
        in_file = setup.source / "auth.json" if api_key not in setup.users_env.values() else None
        setup.options["apiKey"] = hide_key(setup, provider, api_key, "your OpenAI key", file=in_file)
    if table.get("auth") and editable_settings.may_run_outside(setup, config_file):
        _carry_key_command(setup, provider, table["auth"])
    _hide_keys_in_config(setup, config, config_file)
    _carry_env_file(setup)


def provider_in_use(config: Json) -> tuple[str, Json]:
    """Return the name of the provider in use, and its table in the config."""
    name = config.get("model_provider", "openai")
    return name, config.get("model_providers", {}).get(name, {})


def key_variables(config: Json) -> list[str]:
    """Return the names of the variables that hold the provider's key and headers."""
    _, table = provider_in_use(config)
    return list(filter(None, [*table.get("env_http_headers", {}).values(), table.get("env_key")]))


def _choose_credential(setup: WorkerSetup, config: Json, config_file: Path) -> tuple[CredentialSource, str | None]:
    """Return the source of the credential that Codex would choose, and the OpenAI key with which it must log in."""
    name, table = provider_in_use(config)
    if table.get("auth"):
        return CredentialSource("command", f"model_providers.{name}.auth", config_file), None
    key_variable = table.get("env_key")
    has_variable = any(each in setup.users_env for each in key_variables(config))
    credential, api_key = UNKNOWN_CREDENTIAL, None
    if name == "openai" or table.get("requires_openai_auth"):
        credential, api_key = _openai_credential(setup, may_use_subscription=not key_variable)
        setup.options["hasLogin"] = credential != UNKNOWN_CREDENTIAL or has_variable
    elif key_variables(config) and not (setup.source / ".env").exists():
        setup.options["hasLogin"] = has_variable
    if key_variable:  # A variable that the caller lacks may be set in Codex's own .env file.
        is_set = key_variable in setup.users_env
        credential = CredentialSource("variable", key_variable) if is_set else UNKNOWN_CREDENTIAL
    return credential, api_key


def _openai_credential(setup: WorkerSetup, *, may_use_subscription: bool) -> tuple[CredentialSource, str | None]:
    """Return the source of the ChatGPT login or of the OpenAI key that Codex would choose, and the key if any."""
    file = setup.source / "auth.json"
    env = setup.users_env
    stored = read_json(file)
    has_subscription = may_use_subscription and bool(login.tokens(stored))
    if has_subscription and not env.get("CODEX_API_KEY"):
        return CredentialSource("subscription", file=file), None
    if has_subscription:
        displaces_subscription(setup, "CODEX_API_KEY")
    candidates = [
        (CredentialSource("variable", "CODEX_API_KEY"), env.get("CODEX_API_KEY")),
        (CredentialSource("file", "OPENAI_API_KEY", file), stored.get("OPENAI_API_KEY")),
        (CredentialSource("variable", "OPENAI_API_KEY"), env.get("OPENAI_API_KEY")),
    ]
    return next(((source, key) for source, key in candidates if key), (UNKNOWN_CREDENTIAL, None))


def _add_provider(
    setup: WorkerSetup, config: Json, config_file: Path, *, own_url: str | None, is_subscription: bool
) -> Provider:
    """Record the provider in use for the gateway, with the variables whose values Codex sends to that provider."""
    name, table = provider_in_use(config)
    is_editable = editable_settings.is_restricted(setup, config_file)
    own_urls = [own_url] if own_url else []
    if is_subscription and config.get("chatgpt_base_url"):
        own_urls.append(config["chatgpt_base_url"])
    urls = [] if is_editable else own_urls
    if not urls or is_subscription:  # Codex checks a ChatGPT account at OpenAI's, wherever it calls its model.
        urls = [*urls, *usual_urls(setup, "openai", is_subscription=is_subscription)]
    provider = add_provider(
        setup,
        name,
        urls,
        is_in_use=True,
        is_subscription=is_subscription,
        editable_file=config_file if is_editable else None,
        editable_urls=own_urls,
    )
    if name == "openai":
        provider.variables["CODEX_API_KEY"] = ""
    if not is_editable:
        _note_variables(setup, provider, table)
    return provider


def _serve_bedrock(setup: WorkerSetup, provider: Provider, table: Json) -> None:
    """Have the gateway serve Bedrock, with the profile and the region in the provider's `aws` table."""
    aws = table.get("aws", {})
    variables = {f"AWS_{name.upper()}": str(aws[name]) for name in ("profile", "region") if aws.get(name)}
    if not provider.editable_file and cloud_logins.serve(setup, provider, {**setup.users_env, **variables}):
        aws.pop("profile", None)


def _note_variables(setup: WorkerSetup, provider: Provider, table: Json) -> None:
    """Record the variables from which a provider's table takes its key and its secret headers."""
    env = {**setup.users_env, **_env_file_variables(_read_env_file(setup))}
    for header, variable in table.get("env_http_headers", {}).items():
        if is_secret_header(header, env.get(variable)):
            provider.variables[variable] = header
    if table.get("env_key"):
        provider.variables[table["env_key"]] = ""


def _carry_subscription(setup: WorkerSetup, provider: Provider, config: Json) -> None:
    """Give the worker a placeholder for the user's ChatGPT login, or else the login without its refresh token."""
    file = setup.source / "auth.json"
    if placeholder := use_subscription(setup, file, {"": provider}).get(""):
        setup.write("auth.json", json.dumps(login.with_placeholder(read_json(file), placeholder)))
    else:
        install_shared_tokens(setup)
        setup.links["auth.json"] = setup.login_folder / "auth.json"
    setup.options["subscription"] = True
    config["cli_auth_credentials_store"] = "file"


def _carry_key_command(setup: WorkerSetup, provider: Provider, auth: Json) -> None:
    """Run a provider's key command, and replace it with one that prints what the worker may have of its key."""
    key_file = fetch_key(
        setup,
        provider,
        [auth["command"], *auth.get("args", [])],
        f"the provider {provider.name!r}",
        cwd=setup.path(auth.get("cwd", "."), setup.source),
        lifetime_seconds=auth.get("refresh_interval_ms", 0) / 1000,
    )
    if key_file:
        auth.pop("cwd", None)
        auth |= {"command": "cat", "args": [str(key_file)]}


def _hide_keys_in_config(setup: WorkerSetup, config: Json, config_file: Path) -> None:
    """Put placeholders and the gateway's URLs in the tables of all providers, whether they are in use or not."""
    name_in_use, _ = provider_in_use(config)
    for name, table in config.get("model_providers", {}).items():
        if name == name_in_use:
            provider = setup.keys.providers[name]
        elif editable_settings.is_restricted(setup, config_file):
            continue
        else:
            provider = add_provider(setup, name, [table.get("base_url", "")], is_in_use=False)
            _note_variables(setup, provider, table)
            if setup.keys.is_gateway_on:
                table.pop("auth", None)  # It cannot work in the sandbox, and its arguments may hold a key.
        _hide_keys_in_table(setup, provider, table, config_file)

    in_use = setup.keys.providers[name_in_use]
    config |= with_gateway_urls(setup, in_use, {key: config[key] for key in _URL_SETTINGS if key in config})
    local_url = _LOCAL_PROVIDERS.get(name_in_use)
    if local_url and (through_gateway := with_gateway_urls(setup, in_use, local_url)) != local_url:
        setup.env["CODEX_OSS_BASE_URL"] = f"{through_gateway}/v1"
    for_commands = config.get("shell_environment_policy", {}).get("set", {})
    for_commands |= hide_variables(setup, for_commands, config_file)


def _hide_keys_in_table(setup: WorkerSetup, provider: Provider, table: Json, file: Path) -> None:
    """Put placeholders and the gateway's URL in one provider's table."""
    if token := table.get("experimental_bearer_token"):
        name = f"the bearer token of {provider.name}"
        table["experimental_bearer_token"] = hide_key(setup, provider, token, name, file=file)
    if "http_headers" in table:
        table["http_headers"] = hide_headers(setup, provider, table["http_headers"], file)
    if "base_url" in table:
        table["base_url"] = with_gateway_urls(setup, provider, table["base_url"])
    for parameter, value in table.get("query_params", {}).items():
        if is_secret_header(parameter, value):
            if provider.is_in_use or not setup.keys.is_gateway_on:
                why = "the gateway adds a key only to a header"
                setup.keys.readable[value] = ReadableKey(f"the query parameter {parameter}", why)
            else:
                table["query_params"][parameter] = setup.keys.placeholder(value)


def _carry_env_file(setup: WorkerSetup) -> None:
    """Give the worker Codex's .env file, with placeholders for the providers' keys and without a proxy or a CA."""
    file = setup.source / ".env"
    text = _read_env_file(setup)
    variables = _env_file_variables(text)
    if setup.keys.is_gateway_on:  # Codex lets this file override the variables that lead it to the gateway.
        take_connection_variables(setup, variables, file)
    changed = hide_variables(setup, variables, file)

    def assignment(found: re.Match[str]) -> str:
        name = found[1]
        if is_connection_variable(name) and name not in variables:
            return ""
        return f'{name}="{changed[name]}"' if name in changed else found[0]

    if text:
        setup.write(".env", _ASSIGNMENT.sub(assignment, text))


def _read_env_file(setup: WorkerSetup) -> str:
    file = setup.source / ".env"
    return file.read_text(errors="surrogateescape") if file.is_file() else ""


def _env_file_variables(text: str) -> dict[str, str]:
    """Return the variables that a .env file sets, apart from those that it makes of other variables."""
    found = _ASSIGNMENT.findall(text)
    return {name: double or single or bare for name, double, single, bare in found if "$" not in double + bare}
