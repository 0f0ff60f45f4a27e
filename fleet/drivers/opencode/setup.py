"""Configures an OpenCode worker from the user's own settings."""

from __future__ import annotations

import functools
import json
import re
import secrets
from pathlib import Path
from typing import Any

import fleet.old_daemon  # noqa: F401
from fleet.config.syntax import merge, parse_json
from fleet.drivers.endpoints import CredentialSource, subscription_sources
from fleet.drivers.opencode import login
from fleet.drivers.provider_variables import ProviderSettings, use_providers
from fleet.drivers.worker_setup import WorkerSetup, read_json, read_settings
from fleet.wire import Json

_XDG_FOLDERS = {"XDG_CACHE_HOME": ".cache", "XDG_DATA_HOME": ".local/share", "XDG_STATE_HOME": ".local/state"}
_OWN_VARIABLES = (
    "OPENCODE_CONFIG_CONTENT",
    "OPENCODE_MODELS_PATH",
    "OPENCODE_SERVER_PASSWORD",
    "XDG_CONFIG_HOME",
    *_XDG_FOLDERS,
)

# The option that decides a provider's host, and the variable that does the same.
_HOST_OPTIONS = {
    "amazon-bedrock": ("region", "AWS_REGION"),
    "azure": ("resourceName", "AZURE_RESOURCE_NAME"),
    "google-vertex": ("location", "GOOGLE_VERTEX_LOCATION"),
    "google-vertex-anthropic": ("location", "VERTEX_LOCATION"),
}

_TOOLS = {
    "fs_read": "read",
    "fs_list": "glob grep list",
    "fs_write": "edit",
    "execute_bash": "bash",
    "web_fetch": "webfetch websearch codesearch",
    "@builtin": "task todowrite skill lsp",
}

# The agent's commands would inherit the server's password, and folders that redirect git and others too. A plugin
# could clear them, but any plugin makes each start wait for npm.
_SHELL_SCRIPT = f"""#!/bin/sh
unset {" ".join(_OWN_VARIABLES)}
exec "${{AGENT_FLEET_SHELL:-bash}}" "$@"
"""


def configure_worker(setup: WorkerSetup) -> None:
    """Give the worker the user's config, logins, instructions, skills and plugins, within the role's limits."""
    setup.check_options()
    setup.check_role_keys()
    folders = {
        name: Path(setup.caller_env.get(name) or setup.home / default, "opencode")
        for name, default in _XDG_FOLDERS.items()
    }
    setup.hidden += folders.values()
    config, configured_keys = _carry_config(setup)
    setup.write("opencode.json", json.dumps(config))

    shell = str(setup.write("shell/bash", _SHELL_SCRIPT))
    overrides: Json = {"shell": shell, "share": "disabled", "snapshot": False, "permission": {"question": "deny"}}
    _carry_role(setup, overrides)
    setup.env |= {name: str(setup.state_folder / name.split("_")[1].lower()) for name in _XDG_FOLDERS}
    setup.env |= {"OPENCODE_CONFIG_CONTENT": json.dumps(overrides), "OPENCODE_SERVER_PASSWORD": secrets.token_hex(24)}
    if config.get("shell"):
        setup.env["AGENT_FLEET_SHELL"] = config["shell"]
    if setup.has_closed_network:  # Otherwise its catalogue would be reported as a host that the worker needed.
        setup.env["OPENCODE_DISABLE_MODELS_FETCH"] = "1"
    setup.options["recentModels"] = read_json(folders["XDG_STATE_HOME"] / "model.json").get("recent", [])
    if (catalogue := folders["XDG_CACHE_HOME"] / "models.json").exists():
        setup.env["OPENCODE_MODELS_PATH"] = str(catalogue.resolve())
        setup.shown.append(catalogue)
    _carry_login(setup, folders["XDG_DATA_HOME"] / "auth.json", config, configured_keys)

    setup.share("AGENTS.md", "agent*", "command*", "mode*", "plugin*/*", "tool*", "skill/*", "skills/*")
    setup.show_in_home(".agents/skills", ".agents/skills/*", ".claude/CLAUDE.md", ".claude/skills", ".claude/skills/*")
    _carry_packages(setup)


def _carry_role(setup: WorkerSetup, overrides: Json) -> None:
    """Add the role's tool limits, agent and hooks to the settings that override the user's config."""
    allowed = setup.allowed_tools(_TOOLS)
    if allowed is not None:
        allowed += [f"{name}_*" for name in setup.servers]
        if setup.role.skills:
            allowed.append("skill")
        # The config's rules hold for subagents too. The session's rules override them, and cover plugins' tools.
        all_tools = " ".join(_TOOLS.values()).split()
        overrides["permission"] |= {name: "deny" for name in all_tools if name not in allowed}
    setup.options["tools"] = allowed
    # Its searches run on a provider's servers, where the sandbox's network does not limit what they reach.
    denied = _TOOLS["web_fetch"].split() if setup.has_closed_network else []
    overrides["permission"] |= dict.fromkeys(denied, "deny")
    setup.options["deniedTools"] = denied
    if setup.role.native_agent:
        overrides["default_agent"] = setup.role.native_agent
    if setup.role.has_tool_hooks:
        overrides["plugin"] = [setup.hook_script().as_uri()]


def _server_settings(server: Json) -> Json:
    if "url" in server:
        return {"type": "remote", "url": server["url"], "headers": server.get("headers", {})}
    return {
        "type": "local",
        "command": [server["command"], *server.get("args", [])],
        "environment": server.get("env", {}),
    }


def _carry_config(setup: WorkerSetup) -> tuple[Json, dict[str, CredentialSource]]:
    """Merge the user's config files as OpenCode does. Also return where each provider's key is set in them."""
    paths = [setup.source / name for name in ("config.json", "opencode.json", "opencode.jsonc")]
    if extra_file := setup.caller_env.get("OPENCODE_CONFIG"):
        paths.append(Path(extra_file))
    config: Json = {}
    keys = {}
    for path in paths:
        layer = read_settings(path, functools.partial(_parse_config, setup, path.parent))
        merge(config, layer)
        for provider in _providers_with_key(layer):
            keys[provider] = CredentialSource("file", f"provider.{provider}.options.apiKey", path)
    if inline := setup.caller_env.get("OPENCODE_CONFIG_CONTENT"):
        layer = _parse_config(setup, setup.home, inline)
        merge(config, layer)
        keys |= dict.fromkeys(_providers_with_key(layer), CredentialSource("variable", "OPENCODE_CONFIG_CONTENT"))
    config["mcp"] = {
        name: {**_server_settings(server), "timeout": 86_400_000} for name, server in setup.servers.items()
    }
    for written in [*config.get("instructions", []), *config.get("skills", {}).get("paths", [])]:
        if written.startswith(("/", "~/")):  # Any other is a URL, or is relative to the repository.
            pattern = str(setup.path(written, setup.home)).lstrip("/")
            setup.shown += Path("/").glob(pattern)
    return config, keys


def _providers_with_key(config: Json) -> list[str]:
    return [name for name, provider in config.get("provider", {}).items() if provider.get("options", {}).get("apiKey")]


def _parse_config(setup: WorkerSetup, folder: Path, text: str) -> Any:
    """Parse a config, and fill in its `{env:NAME}` and `{file:PATH}`, which could not be read in the sandbox."""

    def fill_in(match: re.Match[str]) -> str:
        line_so_far = text[: match.start()].rpartition("\n")[2]
        if line_so_far.lstrip().startswith("//"):
            return match[0]
        kind, name = match.groups()
        value = setup.caller_env.get(name, "") if kind == "env" else setup.path(name, folder).read_text().strip()
        return json.dumps(value)[1:-1]

    return parse_json(re.sub(r"\{(env|file):([^}]+)\}", fill_in, text))


def _carry_login(setup: WorkerSetup, file: Path, config: Json, configured_keys: dict[str, CredentialSource]) -> None:
    """Give the worker the keys and subscriptions in the user's auth.json, and find its model's endpoints."""
    stored = read_json(file)
    subscriptions = subscription_sources(file, login.tokens(stored))
    stored_keys = {name: CredentialSource("file", name, file) for name in stored}
    credentials = stored_keys | configured_keys | subscriptions
    use_providers(setup, _provider_settings(setup, config, stored, credentials))
    if subscriptions:
        setup.use_subscription(file)
        target = setup.login_folder / "auth.json"
    else:
        target = setup.write("stored-keys.json", json.dumps(stored))
    setup.links["../data/opencode/auth.json"] = target


def _provider_settings(
    setup: WorkerSetup, config: Json, stored: Json, credentials: dict[str, CredentialSource]
) -> ProviderSettings:
    """Describe the providers that the user's config and stored keys name."""
    providers = config.get("provider", {})
    urls = dict.fromkeys(stored)
    variables = {}
    for name in (*stored, *providers):
        options = {**stored.get(name, {}).get("metadata", {}), **providers.get(name, {}).get("options", {})}
        urls[name] = options.get("endpoint") or options.get("baseURL") or providers.get(name, {}).get("api")
        if name in _HOST_OPTIONS and (value := options.get(_HOST_OPTIONS[name][0])):
            variables[_HOST_OPTIONS[name][1]] = value
    agents = config.get("agent", {})
    main_agent = agents.get(setup.role.native_agent or config.get("default_agent", "build"), {})
    default = (main_agent.get("model") or config.get("model", "")).partition("/")[0]
    subagents = (agent for agent in agents.values() if agent is not main_agent and agent.get("mode") != "primary")
    other_models = [agent["model"] for agent in subagents if agent.get("model")]
    recent = [model["providerID"] for model in setup.options["recentModels"]]
    return ProviderSettings(
        default=default or None,
        configured=urls,
        credentials=credentials,
        also_used=[model.partition("/")[0] for model in other_models],
        likely=recent[:1],
        variables=variables,
        key_variables={name: provider.get("env", []) for name, provider in providers.items()},
    )


def _carry_packages(setup: WorkerSetup) -> None:
    """Make OpenCode's plugin library seem installed, so that each new worker does not fetch it from npm."""
    if (setup.source / "node_modules").is_dir():
        setup.share("node_modules")
        setup.copy("package.json", "package-lock.json")
    else:
        package = {"dependencies": {"@opencode-ai/plugin": "*"}}
        setup.write("package.json", json.dumps(package))
        setup.write("package-lock.json", json.dumps({"packages": {"": package}}))
        setup.write("node_modules/.keep", "")
