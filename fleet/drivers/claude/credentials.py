"""Works out which endpoint and which credential a Claude Code worker uses, and keeps the real keys from it."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import subprocess
from collections.abc import Mapping
from pathlib import Path

from fleet.config.syntax import parse_json
from fleet.drivers import editable_settings
from fleet.drivers.claude import clouds, login
from fleet.drivers.endpoints import UNKNOWN_CREDENTIAL, CredentialSource, ModelEndpoint, is_key
from fleet.drivers.google_login import vertex_host
from fleet.drivers.key_hiding import hide_variables, is_login_variable
from fleet.drivers.key_store import Provider
from fleet.drivers.project_credentials import note_project_key, note_project_url
from fleet.drivers.served_providers import add_provider, note_obstacles
from fleet.drivers.settings_files import read_json
from fleet.drivers.worker_login import displaces_subscription, fetch_key, install_shared_tokens, use_subscription
from fleet.drivers.worker_setup import WorkerSetup
from fleet.errors import ErrorCode, FleetError
from fleet.wire import Json

# Each variable selects a cloud, whose SDK reads the variables with these prefixes.
_CLOUD_VARIABLES = {
    "CLAUDE_CODE_USE_BEDROCK": ("AWS_",),
    "CLAUDE_CODE_USE_VERTEX": ("CLOUD_ML_", "VERTEX_", "GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT"),
    "CLAUDE_CODE_USE_FOUNDRY": (),
    "CLAUDE_CODE_USE_ANTHROPIC_AWS": ("AWS_",),
    "CLAUDE_CODE_USE_MANTLE": ("AWS_",),
}
# These take precedence over a subscription, in the order in which Claude Code prefers them.
_KEY_VARIABLES = (*_CLOUD_VARIABLES, "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY")
_TOKEN_VARIABLE = "CLAUDE_CODE_OAUTH_TOKEN"
# Claude Code sends these to whichever endpoint it uses.
_SENT_EVERYWHERE = ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_CUSTOM_HEADERS")


def carry_credentials(setup: WorkerSetup, settings: Json, account: Json, account_file: Path) -> None:
    """Give the worker the key or the subscription that Claude Code would choose, and set the worker's endpoint.

    This changes `settings`, which is the worker's copy of the user's settings.json.
    """
    settings_file = setup.source / "settings.json"
    env = {**setup.users_env, **settings.get("env", {})}
    login_file = Path(env.get(login.FOLDER_VARIABLE) or setup.source, login.FILE_NAME)
    has_subscription = bool(login.tokens(read_json(login_file)))
    key_name = next((name for name in _KEY_VARIABLES if _is_set(env, name)), None)
    key_name = key_name or ("apiKeyHelper" if settings.get("apiKeyHelper") else None)

    credential = UNKNOWN_CREDENTIAL
    if key_name:
        credential = _source_of(key_name, settings, settings_file)
        if has_subscription or env.get(_TOKEN_VARIABLE):
            displaces_subscription(setup, key_name)
    elif env.get(_TOKEN_VARIABLE):
        setup.billing = "subscription"
        credential = _source_of(_TOKEN_VARIABLE, settings, settings_file)
    elif has_subscription:
        credential = CredentialSource("subscription", file=login_file)
    elif key := account.get("primaryApiKey"):
        setup.env["ANTHROPIC_API_KEY"] = key
        credential = CredentialSource("file", "primaryApiKey", account_file)
    setup.endpoints = [_endpoint(env, credential)]
    setup.keys.files.append(account_file)

    _pass_cloud_variables(setup, env)
    provider = _add_provider(setup, env, setup.endpoints[0])
    clouds.serve(setup, provider, settings, env)
    if credential.kind == "subscription":
        _carry_subscription(setup, provider, login_file)
    if settings.get("apiKeyHelper") and editable_settings.may_run_outside(setup, settings_file):
        _carry_key_helper(setup, provider, settings, env)
    if "env" in settings:
        settings["env"] |= hide_variables(setup, settings["env"], settings_file)
        # Claude Code's own interface asks before it uses a new key, and the driver approves the one in this variable.
        if api_key := settings["env"].get("ANTHROPIC_API_KEY"):
            setup.env["ANTHROPIC_API_KEY"] = str(api_key)
    _check_project_settings(setup, provider)


def _check_project_settings(setup: WorkerSetup, provider: Provider) -> None:
    """Report the keys and the base URL in the project's settings that Claude Code will read."""
    for name in ("settings.json", "settings.local.json"):
        file = setup.workspace / ".claude" / name
        # A file that Claude Code cannot understand either sets nothing.
        with contextlib.suppress(AttributeError, ValueError):
            variables = parse_json(setup.read_project_file(file) or "{}").get("env", {})
            for variable in (*_KEY_VARIABLES, _TOKEN_VARIABLE):
                note_project_key(setup, file, variable, variables.get(variable))
            note_project_url(setup, file, provider, variables.get("ANTHROPIC_BASE_URL"))


def _is_set(env: Mapping[str, object], name: str) -> bool:
    """Return whether a variable counts for Claude Code, which takes a cloud's switch as on only for a few words."""
    if name in _CLOUD_VARIABLES:
        return str(env.get(name)).strip().lower() in ("1", "on", "true", "yes")
    return bool(env.get(name))


def _source_of(name: str, settings: Json, settings_file: Path) -> CredentialSource:
    """Return the source of the key that this variable or setting gives. settings.json overrides the caller."""
    if name in _CLOUD_VARIABLES:
        return UNKNOWN_CREDENTIAL  # The cloud's SDK finds its own.
    if name == "apiKeyHelper":
        return CredentialSource("command", name, settings_file)
    if name in settings.get("env", {}):
        return CredentialSource("file", f"env.{name}", settings_file)
    return CredentialSource("variable", name)


def _endpoint(env: Mapping[str, str], credential: CredentialSource) -> ModelEndpoint:
    """Return the endpoint of the cloud that the variables select, or else Anthropic's own."""
    aws_region = env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION") or "us-east-1"
    # For each switch: the provider, its part in the name of the variable for a URL, and its usual host.
    clouds = {
        "BEDROCK": ("amazon-bedrock", "BEDROCK", f"bedrock-runtime.{aws_region}.amazonaws.com"),
        "VERTEX": ("google-vertex", "VERTEX", vertex_host(env.get("CLOUD_ML_REGION", "global"))),
        "FOUNDRY": ("azure", "FOUNDRY", f"{env.get('ANTHROPIC_FOUNDRY_RESOURCE')}.services.ai.azure.com"),
        "ANTHROPIC_AWS": ("anthropic", "AWS", f"aws-external-anthropic.{aws_region}.api.aws"),
        "MANTLE": ("amazon-bedrock", "BEDROCK_MANTLE", f"bedrock-mantle.{aws_region}.api.aws"),
    }
    for cloud, (provider, name, host) in clouds.items():
        if _is_set(env, f"CLAUDE_CODE_USE_{cloud}"):
            return ModelEndpoint(provider, env.get(f"ANTHROPIC_{name}_BASE_URL") or f"https://{host}", credential)
    return ModelEndpoint("anthropic", env.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com", credential)


def _pass_cloud_variables(setup: WorkerSetup, env: Mapping[str, str]) -> None:
    """Give the worker the caller's variables for the cloud that Claude Code is set to use."""
    for switch, prefixes in _CLOUD_VARIABLES.items():
        if _is_set(env, switch):
            names = [name for name in env if name.startswith(prefixes)]
            if _is_set(setup.users_env, switch):
                setup.pass_env(names)
            else:
                editable_settings.pass_variables(setup, names, setup.source / "settings.json")


def _add_provider(setup: WorkerSetup, env: Mapping[str, str], endpoint: ModelEndpoint) -> Provider:
    """Record the endpoint's provider for the gateway, with the variables whose values Claude Code sends there."""
    settings_file = setup.source / "settings.json"
    users_env = setup.users_env if editable_settings.is_restricted(setup, settings_file) else env
    users_endpoint = _endpoint(users_env, endpoint.credential)
    # Each of these variables can decide whether the gateway serves the provider, and so whether a key is handed over.
    deciding = (*_KEY_VARIABLES, _TOKEN_VARIABLE, "ANTHROPIC_AWS_API_KEY")
    is_users_choice = users_endpoint == endpoint and all(env.get(name) == users_env.get(name) for name in deciding)
    note_obstacles(setup, users_env)
    if users_env.get("CLAUDE_CODE_CLIENT_CERT"):
        setup.keys.obstacle = "it needs the client certificate in CLAUDE_CODE_CLIENT_CERT"
    provider = add_provider(
        setup,
        endpoint.provider,
        [users_endpoint.url] if users_endpoint.provider == endpoint.provider else [],
        is_in_use=True,
        is_subscription=endpoint.credential.kind == "subscription" or is_login_variable(endpoint.credential.name),
        editable_file=None if is_users_choice else settings_file,
        editable_urls=[endpoint.url],
    )
    if _is_set(env, "CLAUDE_CODE_USE_ANTHROPIC_AWS") and not env.get("ANTHROPIC_AWS_API_KEY"):
        provider.problem = "its requests are signed"
    prefixes = {"amazon-bedrock": ("AWS_",), "azure": ("ANTHROPIC_FOUNDRY_",), "anthropic": ("ANTHROPIC_", "AWS_")}
    of_provider = [name for name in env if name.startswith(prefixes.get(provider.name, ())) and is_key(name)]
    if provider.name == "anthropic" and not provider.problem:
        of_provider = [name for name in of_provider if not name.startswith("AWS_")]
    provider.variables = dict.fromkeys([*_SENT_EVERYWHERE, _TOKEN_VARIABLE, *of_provider], "")
    return provider


def _carry_key_helper(setup: WorkerSetup, provider: Provider, settings: Json, env: Mapping[str, str]) -> None:
    """Run the user's apiKeyHelper, and replace it with a command that prints what the worker may have of its key."""
    milliseconds = str(env.get("CLAUDE_CODE_API_KEY_HELPER_TTL_MS", ""))
    key_file = fetch_key(
        setup,
        provider,
        ["/bin/sh", "-c", settings["apiKeyHelper"]],
        f"apiKeyHelper in {setup.source}/settings.json",
        lifetime_seconds=int(milliseconds) / 1000 if milliseconds.isdecimal() else None,
    )
    if key_file:
        settings["apiKeyHelper"] = shlex.join(["cat", str(key_file)])


def _carry_subscription(setup: WorkerSetup, provider: Provider, file: Path) -> None:
    """Give the worker a placeholder for the user's subscription, or else share the login itself.

    Refuse to share the login if this worker could spend its refresh token.
    """
    if placeholder := use_subscription(setup, file, {"": provider}).get(""):
        stand_in = login.with_placeholder(read_json(file), placeholder, setup.wanted_servers)
        setup.write(login.FILE_NAME, json.dumps(stand_in))
    if not setup.shared_accounts:
        return
    try:
        install_shared_tokens(setup)
        if os.getuid() == 0:
            problem: str | None = "nothing can keep root from refreshing it"
        else:
            problem = login.why_it_is_unsafe(setup.command, setup.caller_env.get("PATH", os.defpath))
    except (OSError, subprocess.TimeoutExpired) as error:
        problem = str(error)
    if problem:
        hint = "run `claude setup-token` once and put the result in CLAUDE_CODE_OAUTH_TOKEN, or set ANTHROPIC_API_KEY"
        raise FleetError(ErrorCode.AUTH, f"cannot share your Claude subscription with a worker safely: {problem}", hint)
    setup.env[login.FOLDER_VARIABLE] = str(setup.login_folder)
