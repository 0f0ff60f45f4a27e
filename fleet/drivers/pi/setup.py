"""Configures a Pi worker from the user's own settings."""

from __future__ import annotations

import json
import os
import re
import shlex
from pathlib import Path

import fleet.old_daemon  # noqa: F401
from fleet.drivers import editable_settings
from fleet.drivers.endpoints import CredentialSource, subscription_sources
from fleet.drivers.pi import login, resources, servers
from fleet.drivers.pi.protocol import UPGRADE
from fleet.drivers.plugin_settings import carry_plugin_settings
from fleet.drivers.provider_variables import ProviderSettings, use_providers
from fleet.drivers.role_limits import allowed_tools, check_options, check_role_keys, hook_script
from fleet.drivers.settings_files import read_json
from fleet.drivers.worker_login import fetch_key, use_subscription
from fleet.drivers.worker_setup import WorkerSetup
from fleet.errors import ErrorCode, FleetError
from fleet.wire import Json

_OLDEST_VERSION = [1, 1]
_COMPILE_CACHE = Path("/tmp/node-compile-cache")
_TOOLS = {"fs_read": "read", "fs_list": "grep find ls", "fs_write": "edit write", "execute_bash": "bash"}
_OWN_FILES = ("models.json", "models-store.json", "settings.json", "trust.json")


def configure_worker(setup: WorkerSetup) -> None:
    """Give the worker the user's settings, logins, instructions, skills and extensions, within the role's limits."""
    check_options(setup)
    check_role_keys(setup, "pi_extra_config_dirs")
    _check_version(setup)
    settings = read_json(setup.source / "settings.json")
    settings.pop("sessionDir", None)
    settings["cacheWarming"] = "off"  # Warming spends tokens while the worker is idle.
    if proxy := settings.pop("httpProxy", None):  # The sandbox decides which proxy Pi itself uses.
        unset = (name for name in ("HTTP_PROXY", "HTTPS_PROXY") if name not in setup.caller_env)
        setup.proxy_variables = dict.fromkeys(unset, str(proxy))
    _carry_providers(setup, settings.get("defaultProvider"))
    resources.carry_users_resources(setup, settings)
    if settings.get("extensions") or settings.get("packages") or any(setup.source.glob("extensions/*")):
        carry_plugin_settings(setup, _OWN_FILES)
    disabled_tools = resources.carry_project_resources(setup, settings)
    setup.options["defaultModel"] = settings.get("defaultModel")
    setup.write("settings.json", json.dumps(settings))
    servers.carry_servers(setup)
    _carry_role(setup, disabled_tools)
    instructions = resources.instruction_files(setup)
    if setup.instructions:
        instructions.append(setup.write("fleet-instructions.txt", setup.instructions))
    setup.options["instructionFiles"] = list(map(str, instructions))
    setup.copy("models-store.json")
    # What the user's own Pi has compiled saves each start a fifth of a second. No worker can write there.
    if _COMPILE_CACHE.is_dir() and _COMPILE_CACHE.lstat().st_uid == os.getuid():
        setup.shown.append(_COMPILE_CACHE)


def _carry_role(setup: WorkerSetup, disabled_tools: set[str]) -> None:
    """Give the worker the role's tool limits and hooks. The tools that the user has turned off stay off."""
    allowed = _allowed_tools(setup)
    if allowed is not None:  # This flag overrides the settings.
        setup.options["tools"] = ",".join([*(name for name in allowed if name not in disabled_tools), "mcp__*"])
    elif disabled_tools and setup.project.is_private:  # The workspace's own settings may be older than the user's.
        setup.options["tools"] = ",".join(f"-{name}" for name in sorted(disabled_tools))
    if setup.role.has_tool_hooks:
        setup.options["hooks"] = str(hook_script(setup))


def _allowed_tools(setup: WorkerSetup) -> list[str] | None:
    """Return the tools that both the role and the permission profile allow, or None if neither limits them."""
    of_role = allowed_tools(setup, _TOOLS)
    if of_role is None:
        return setup.native_tools or None
    return [name for name in of_role if not setup.native_tools or name in setup.native_tools]


def _check_version(setup: WorkerSetup) -> None:
    """Refuse a Pi that is too old. This reads its package.json, because `pi --version` takes as long as a start."""
    for folder in setup.command.resolve().parents[:3]:
        package = read_json(folder / "package.json")
        if package.get("name", "").endswith("/pi-coding-agent"):
            version = [int(number) for number in re.findall(r"\d+", package["version"])[:2]]
            if version < _OLDEST_VERSION:
                message = (
                    f"cannot drive Pi {package['version']}: it is older than {'.'.join(map(str, _OLDEST_VERSION))}"
                )
                raise FleetError(ErrorCode.HARNESS_TOO_OLD, message, f"upgrade it: {UPGRADE}")
            return


def _carry_providers(setup: WorkerSetup, default: str | None) -> None:
    """Give the worker the user's keys, subscriptions and own providers, and find its model's endpoints."""
    models_file = setup.source / "models.json"
    auth_file = setup.source / "auth.json"
    models = read_json(models_file)
    stored = read_json(auth_file)
    keys = {provider: entry for provider, entry in stored.items() if entry.get("type") != "oauth"}
    subscriptions = subscription_sources(auth_file, login.tokens(stored))

    providers = models.get("providers", {})
    urls = {name: provider.get("baseUrl") for name, provider in providers.items()}
    credentials = {
        name: _key_source(provider["apiKey"], f"providers.{name}.apiKey", models_file)
        for name, provider in providers.items()
        if provider.get("apiKey")
    }
    credentials |= {
        name: _key_source(entry["key"], f"{name}.key", auth_file) for name, entry in keys.items() if entry.get("key")
    }
    stored_variables = {name: value for entry in keys.values() for name, value in entry.get("env", {}).items()}
    use_providers(
        setup,
        ProviderSettings(
            files=[setup.source / "settings.json", models_file, auth_file],
            default=default,
            configured=dict.fromkeys(keys) | urls,
            credentials=credentials | subscriptions,
            variables=stored_variables,
        ),
    )

    models = _carry_keys(setup, models, models_file)
    keys = _carry_keys(setup, keys, auth_file)
    if subscriptions:
        use_subscription(setup, auth_file)
    for provider in subscriptions:
        command = shlex.join(["cat", str(login.token_file(setup.login_folder, provider))])
        models.setdefault("providers", {}).setdefault(provider, {})["apiKey"] = f"!{command}"
    setup.write("auth.json", json.dumps(keys))
    if models:
        setup.write("models.json", json.dumps(models))


def _key_source(value: object, setting: str, file: Path) -> CredentialSource:
    """Return the source of a key that a setting gives as `!COMMAND`, as `$VARIABLE` or literally."""
    if str(value).startswith("!"):
        return CredentialSource("command", setting, file)
    if variable := re.fullmatch(r"\$\{?(\w+)\}?", str(value)):
        return CredentialSource("variable", variable[1])
    return CredentialSource("file", setting, file)


def _carry_keys(setup: WorkerSetup, settings: Json, origin: Path, *, all_are_keys: bool = False) -> Json:
    """Return the settings in a form in which keys and headers that name a variable or a command work in the sandbox."""
    resolved = dict(settings)
    for name, value in settings.items():
        if isinstance(value, dict):
            resolved[name] = _carry_keys(setup, value, origin, all_are_keys=name == "headers")
        elif isinstance(value, list):
            resolved[name] = [_carry_keys(setup, item, origin) if isinstance(item, dict) else item for item in value]
        elif isinstance(value, str) and (all_are_keys or name in ("apiKey", "key")):
            if not value.startswith("!"):
                editable_settings.pass_variables(setup, re.findall(r"\$\{?(\w+)", value), origin)
            elif editable_settings.may_run_outside(setup, origin):
                path = fetch_key(setup, ["/bin/sh", "-c", value[1:]], f"a key command in {setup.source}")
                resolved[name] = "!" + shlex.join(["cat", str(path)])
    return resolved
