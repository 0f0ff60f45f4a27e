"""What a worker gets of the user's Codex set-up."""

from __future__ import annotations

import tomli_w

from fleet.drivers.carry import Carried, read_json, read_toml
from fleet.errors import FleetError
from fleet.wire import Json

# These would write outside the worker's own state, or reach the user's desktop and other services.
_LEFT_BEHIND = ("log_dir", "mcp_servers", "notify", "sqlite_home")
_PATH_SETTINGS = ("experimental_compact_prompt_file", "model_catalog_json", "model_instructions_file")
_KEY_VARIABLES = ("CODEX_API_KEY", "OPENAI_API_KEY")


def carry_over(carried: Carried) -> None:
    config = read_toml(carried.source / "config.toml")
    for setting in _LEFT_BEHIND:
        config.pop(setting, None)
    for setting in _PATH_SETTINGS:
        if setting in config:
            path = carried.path(config[setting], carried.source)
            config[setting] = str(path.resolve())
            carried.shown.append(path)
    _carry_login(carried, config)
    _merge(config, carried.profile.get("config", {}))
    carried.write("config.toml", tomli_w.dumps(config))
    if (dotenv := carried.source / ".env").is_file():
        carried.write(".env", dotenv.read_text(errors="replace"))
    carried.share("AGENTS*.md", "skills/*", "prompts", "agents", "rules")
    carried.shown += [carried.home / ".agents/skills", *carried.home.glob(".agents/skills/*")]
    carried.shown.append(carried.source / "packages")  # Where its standalone installer puts it.


def _carry_login(carried: Carried, config: Json) -> None:
    name = config.get("model_provider", "openai")
    provider = config.get("model_providers", {}).get(name, {})
    secrets = [*provider.get("env_http_headers", {}).values(), *filter(None, [provider.get("env_key")])]
    carried.pass_env(secrets)
    # By default the agent's commands could read them.
    config.setdefault("shell_environment_policy", {}).setdefault("exclude", []).extend(secrets)

    if auth := provider.get("auth"):
        cwd = carried.path(auth.pop("cwd", "."), carried.source)
        command = [auth["command"], *auth.get("args", [])]
        auth |= {"command": "cat", "args": [str(carried.fetch_key(command, f"the provider {name!r}", cwd))]}
    elif name == "openai" or provider.get("requires_openai_auth"):
        stored = read_json(carried.source / "auth.json")
        keys = [stored.get("OPENAI_API_KEY"), *map(carried.caller_env.get, _KEY_VARIABLES)]
        if key := next(filter(None, keys), None):
            carried.options["apiKey"] = key
        elif stored.get("tokens") and not provider.get("env_key"):
            raise FleetError(
                "auth",
                "cannot give a worker your ChatGPT login: a copy of its refresh token would log you out",
                "set OPENAI_API_KEY",
            )


def _merge(settings: Json, overrides: Json) -> None:
    for key, value in overrides.items():
        if isinstance(value, dict) and isinstance(settings.get(key), dict):
            _merge(settings[key], value)
        else:
            settings[key] = value
