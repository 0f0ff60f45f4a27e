"""What a worker gets of the user's Codex set-up."""

from __future__ import annotations

import functools
import json
import tomllib
from collections.abc import Iterator

import tomlkit

import fleet.old_daemon  # noqa: F401
from fleet.config.syntax import merge
from fleet.drivers.codex import login
from fleet.drivers.worker_setup import WorkerSetup, read_json, read_settings
from fleet.errors import ErrorCode, FleetError
from fleet.wire import Json

# These would write outside the worker's own state, or reach the user's desktop and other services.
_LEFT_BEHIND = ("log_dir", "mcp_servers", "notify", "sqlite_home")
_WITHOUT: dict[str, Json] = {
    "execute_bash": {"features": {"shell_tool": False}},
    "fs_read": {"features": {"view_image": False}},
    "web_fetch": {"web_search": "disabled"},
    "@builtin": {"agents": {"enabled": False}, "features": {"goals": False}},
}
# OpenAI's servers run these tools, so the sandbox's network does not limit what they reach.
_WITHOUT_PROVIDER_TOOLS: Json = {"web_search": "disabled", "features": {"apps": False, "image_generation": False}}
_PATH_SETTINGS = ("experimental_compact_prompt_file", "model_catalog_json", "model_instructions_file")
# These take effect, but in a form that works in the sandbox.
_REWRITTEN = (*_PATH_SETTINGS, "model_providers", "shell_environment_policy")


def configure_worker(setup: WorkerSetup) -> None:
    setup.check_options("config")
    config = read_settings(setup.source / "config.toml", tomllib.loads)
    if name := setup.role.codex_profile:
        file = setup.source / f"{name}.config.toml"
        if not (layer := read_settings(file, tomllib.loads) or config.get("profiles", {}).get(name)):
            raise FleetError(ErrorCode.HARNESS_CONFIG, f"Codex has no profile {name}", f"make {file}")
        merge(config, layer)
    of_role: Json = {}
    for key, value in setup.role.codex_config.items():
        merge(of_role, functools.reduce(lambda inner, part: {part: inner}, reversed(key.split(".")), value))
    merge(config, of_role)
    for setting in _LEFT_BEHIND:
        config.pop(setting, None)
    for setting in _PATH_SETTINGS:
        if setting in config:
            path = setup.path(config[setting], setup.source)
            config[setting] = str(path.resolve())
            setup.shown.append(path)
    merge(config, setup.profile.get("config", {}))
    _carry_role(setup, config)
    _carry_login(setup, config)
    _enforce_limits(setup, config)
    if lost := list(_overridden({key: of_role[key] for key in of_role if key not in _REWRITTEN}, config)):
        setup.warnings.append(f"the role's codexConfig cannot set {', '.join(lost)} for this worker")
    if setup.is_for_a_person:  # Its own interface has no protocol to be told these by.
        merge(config, {"projects": {str(setup.workspace): {"trust_level": "trusted"}}})
        # Or it would install a second Codex in the worker's state, as a server that Landlock keeps from starting.
        merge(config, {"features": {"daemon_auto_start": False}})
        if api_key := setup.options.get("apiKey"):
            setup.write("auth.json", json.dumps({"OPENAI_API_KEY": api_key}))
            config["cli_auth_credentials_store"] = "file"
    setup.write("config.toml", tomlkit.dumps(config))
    setup.copy(".env")
    setup.share("AGENTS*.md", "skills/*", "prompts", "agents", "rules")
    setup.show_in_home(".agents/skills", ".agents/skills/*")
    setup.shown.append(setup.source / "packages")  # Where its standalone installer puts it.


def _overridden(wanted: Json, config: Json) -> Iterator[str]:
    """Yield the dotted name of each wanted setting that has another value in the config, or none."""
    for key, value in wanted.items():
        if isinstance(value, dict) and isinstance(config.get(key), dict):
            yield from (f"{key}.{name}" for name in _overridden(value, config[key]))
        elif config.get(key) != value:
            yield key


def _enforce_limits(setup: WorkerSetup, config: Json) -> None:
    """Turn off what the launch profile, the role and a closed network rule out.

    The repository's own config overrides config.toml, so the driver also gives these settings to the thread.
    """
    profile = setup.profile.get("config", {})
    limits = merge({}, {key: profile[key] for key in ("agents", "features", "web_search") if key in profile})
    allowed = setup.allowed_tools({word: word for word in _WITHOUT})
    for word in [] if allowed is None else _WITHOUT.keys() - set(allowed):
        merge(limits, _WITHOUT[word])
    if setup.has_closed_network:
        merge(limits, _WITHOUT_PROVIDER_TOOLS)
    if "hookRunner" in setup.options:
        merge(limits, {"features": {"hooks": True}})
    merge(config, limits)
    setup.options["threadConfig"] = limits


def _carry_role(setup: WorkerSetup, config: Json) -> None:
    # Required, or the first turn would not wait for it.
    patient = {
        "default_tools_approval_mode": "approve",
        "required": True,
        "startup_timeout_sec": 60,
        "tool_timeout_sec": 86400,
    }
    config["mcp_servers"] = {
        name: {"http_headers" if key == "headers" else key: value for key, value in server.items()} | patient
        for name, server in setup.servers.items()
    }
    allowed = setup.allowed_tools({"fs_write": "fs_write"})
    # No setting takes its patch tool away, so a hook refuses that.
    if setup.role.has_tool_hooks or (allowed is not None and "fs_write" not in allowed):
        setup.write("hooks.json", json.dumps({"hooks": setup.command_hooks()}))
        setup.options["hookRunner"] = setup.hook_runner[-1]


def _carry_login(setup: WorkerSetup, config: Json) -> None:
    name = config.get("model_provider", "openai")
    provider = config.get("model_providers", {}).get(name, {})
    secrets = [*provider.get("env_http_headers", {}).values(), *filter(None, [provider.get("env_key")])]
    setup.pass_env(secrets)
    # By default the agent's commands could read them.
    config.setdefault("shell_environment_policy", {}).setdefault("exclude", []).extend(secrets)

    if auth := provider.get("auth"):
        cwd = setup.path(auth.pop("cwd", "."), setup.source)
        command = [auth["command"], *auth.get("args", [])]
        auth |= {"command": "cat", "args": [str(setup.fetch_key(command, f"the provider {name!r}", cwd))]}
    elif name == "openai" or provider.get("requires_openai_auth"):
        _carry_openai_login(setup, config, needed=not provider.get("env_key"))
        setup.options["hasLogin"] = bool(setup.options.keys() & {"apiKey", "subscription"} or setup.env)
    elif secrets and not (setup.source / ".env").exists():
        setup.options["hasLogin"] = bool(setup.env)

    subscribed = ["openai"] if setup.login_file else []
    own_url = (
        provider.get("base_url") or config.get("openai_base_url") or (subscribed and config.get("chatgpt_base_url"))
    )
    on_this_machine = {"ollama": "http://localhost:11434", "lmstudio": "http://localhost:1234"}
    setup.reach_provider("openai", {"openai": own_url or on_this_machine.get(name)}, subscribed)


def _carry_openai_login(setup: WorkerSetup, config: Json, *, needed: bool) -> None:
    file, env = setup.source / "auth.json", setup.caller_env
    stored = read_json(file)
    has_subscription = needed and login.tokens(stored)
    if has_subscription and not env.get("CODEX_API_KEY"):
        setup.use_subscription(file)
        setup.links["auth.json"] = setup.login_folder / "auth.json"
        setup.options["subscription"] = True
        config["cli_auth_credentials_store"] = "file"
    elif key := env.get("CODEX_API_KEY") or stored.get("OPENAI_API_KEY") or env.get("OPENAI_API_KEY"):
        setup.options["apiKey"] = key
        setup.secrets.add(key)
        if has_subscription:
            setup.displaces_subscription("CODEX_API_KEY")
