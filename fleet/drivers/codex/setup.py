"""Configures a Codex worker from the user's own settings."""

from __future__ import annotations

import json
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path

import tomlkit

import fleet.old_daemon  # noqa: F401
from fleet.config.syntax import merge
from fleet.drivers import editable_settings
from fleet.drivers.codex import credentials, hooks, native_program, plugins, project_settings, servers
from fleet.drivers.role_limits import allowed_tools, check_options, check_role_keys, command_hooks
from fleet.drivers.settings_files import read_json, read_settings
from fleet.drivers.worker_setup import WorkerSetup
from fleet.errors import ErrorCode, FleetError
from fleet.wire import Json

# These would write outside the worker's own state, or reach the user's desktop and other services.
_DROPPED_SETTINGS = ("log_dir", "mcp_servers", "notify", "sqlite_home")
# For each word of our tool vocabulary, these are the settings that turn its tools off.
_TOOL_OFF_SETTINGS: dict[str, Json] = {
    "execute_bash": {"features": {"shell_tool": False}},
    "fs_read": {"features": {"view_image": False}},
    "web_fetch": {"web_search": "disabled"},
    "@builtin": {"agents": {"enabled": False}, "features": {"goals": False}},
}
# OpenAI's servers run these tools, so the sandbox's network does not limit what they reach.
_PROVIDER_TOOLS_OFF: Json = {"web_search": "disabled", "features": {"apps": False, "image_generation": False}}
_PATH_SETTINGS = ("experimental_compact_prompt_file", "model_catalog_json", "model_instructions_file")
# These take effect, but in a form that works in the sandbox.
_REWRITTEN_SETTINGS = (*_PATH_SETTINGS, "model_providers", "shell_environment_policy")


def configure_worker(setup: WorkerSetup) -> None:
    """Give the worker the user's config, login, instructions and skills, within the role's limits."""
    check_options(setup, "config")
    check_role_keys(setup, "codexConfig", "codexProfile")
    config = _read_config(setup)
    project_configs = project_settings.project_configs(setup)
    for file, layer in (*reversed(project_configs.items()), (_config_file(setup), config)):
        is_editable = file in project_configs or setup.is_editable(file)
        servers.offer_codex_servers(setup, layer.get("mcp_servers", {}), origin=file, of_repository=is_editable)
    hook_sources = [*_user_hooks(setup), *project_settings.project_hooks(setup), *plugins.carry_plugins(setup, config)]
    _check_settings(setup, config)
    has_hooks_on = config.get("features", {}).get("hooks", config.get("features", {}).get("codex_hooks", True))
    of_role = _nested(setup.role.codex_config)
    merge(config, of_role)
    for setting in _DROPPED_SETTINGS:
        config.pop(setting, None)
    with editable_settings.paths_named_by(setup, _config_file(setup)):
        _carry_paths(setup, config)
    merge(config, setup.profile.get("config", {}))
    config["mcp_servers"] = servers.server_tables(setup)
    hooks.carry_hooks(setup, config, hook_sources if has_hooks_on else [], _role_hooks(setup))
    credentials.carry_credentials(setup, config, _config_file(setup))
    _enforce_limits(setup, config)
    setup.options["threadConfig"] |= {
        "mcp_servers": servers.thread_servers(setup, project_configs, config["mcp_servers"]),
        "shell_environment_policy": _hide_keys_from_commands(setup, config, project_configs.values()),
    }
    wanted = {key: value for key, value in of_role.items() if key not in _REWRITTEN_SETTINGS}
    if lost := list(_overridden(wanted, config)):
        setup.warnings.append(f"the role's codexConfig cannot set {', '.join(lost)} for this worker")
    if trust := config.get("projects", {}).get(str(setup.project.users_root)):
        config["projects"][str(setup.project.root)] = trust
    if setup.is_for_a_person:
        _prepare_own_interface(setup, config)
    else:
        setup.command = native_program.behind_launcher(setup.command) or setup.command
    setup.write("config.toml", tomlkit.dumps(config))
    setup.share("AGENTS*.md", "skills/*", "prompts", "agents")
    project_settings.carry_rules(setup)
    project_settings.carry_instructions(setup)
    setup.show_in_home(".agents/skills", ".agents/skills/*")
    setup.shown.append(setup.source / "packages")  # Codex's standalone installer puts the program there.


def _read_config(setup: WorkerSetup) -> Json:
    """Read the user's config.toml, and apply the Codex profile that the role names."""
    config = read_settings(setup.source / "config.toml", tomllib.loads)
    if name := setup.role.codex_profile:
        file = setup.source / f"{name}.config.toml"
        layer = read_settings(file, tomllib.loads) or config.get("profiles", {}).get(name)
        if not layer:
            raise FleetError(
                ErrorCode.HARNESS_CONFIG,
                f"Codex has no profile {name}",
                f"create {file}, or correct the role's codexProfile",
            )
        merge(config, layer)
    return config


def _user_config_files(setup: WorkerSetup) -> list[Path]:
    """Return the user's config.toml, and the file of the Codex profile that the role names."""
    profile = setup.role.codex_profile
    return [setup.source / "config.toml", *([setup.source / f"{profile}.config.toml"] if profile else [])]


def _config_file(setup: WorkerSetup) -> Path:
    """Return the file to treat as the source of the user's merged config, preferring one that a worker can edit."""
    files = _user_config_files(setup)
    return next((file for file in files if editable_settings.is_restricted(setup, file)), files[0])


def _carry_paths(setup: WorkerSetup, config: Json) -> None:
    """Show the files that the config names, and replace each name with the file's real path."""
    agents = (agent for agent in config.get("agents", {}).values() if isinstance(agent, dict))
    for table, key in (*((config, key) for key in _PATH_SETTINGS), *((agent, "config_file") for agent in agents)):
        if key in table:
            path = setup.path(table[key], setup.source)
            table[key] = str(path.resolve())
            setup.show(path)


def _user_hooks(setup: WorkerSetup) -> Iterator[hooks.HookSource]:
    """Yield the hooks of each file in the user's own folder."""
    for file in (setup.source / "hooks.json", *_user_config_files(setup)):
        settings = read_json(file) if file.suffix == ".json" else read_settings(file, tomllib.loads)
        key_starts = [str(file), str(file.parent.resolve() / file.name), str(file.resolve())]
        yield hooks.HookSource(file, settings.get("hooks", {}), key_starts, of_repository=setup.is_editable(file))


def _check_settings(setup: WorkerSetup, config: Json) -> None:
    """Show the `writable_roots` of Codex's own sandbox, which is off in a worker, and warn of ignored settings."""
    file = _config_file(setup)
    for folder in config.get("sandbox_workspace_write", {}).get("writable_roots", []):
        setup.carry_folder(folder, of_repository=setup.is_editable(file))
    if config.get("notify"):
        setup.leave_behind("your notify command", "agent-fleet's own notifyCommand")
    name = config.get("default_permissions")
    profile = config.get("permissions", {}).get(name, {})
    if denied := list(_denied(profile)):
        why = "Codex's own sandbox is off; use inaccessiblePaths or a closed network in a permission profile"
        setup.lose_guard(f"the denial of {', '.join(denied)} by permissions.{name} in {file}", why)


def _denied(table: Json) -> Iterator[str]:
    """Yield each path and domain that one of Codex's permission profiles denies."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _denied(value)
        elif value in ("deny", "none"):
            yield key


def _nested(dotted: Json) -> Json:
    """Turn settings with dotted keys, such as `features.goals`, into nested tables."""
    tables: Json = {}
    for key, value in dotted.items():
        for part in reversed(key.split(".")):
            value = {part: value}
        merge(tables, value)
    return tables


def _prepare_own_interface(setup: WorkerSetup, config: Json) -> None:
    """Put the project's trust and the API key in files, for a person who uses Codex's own interface.

    No driver runs then, so neither can be given over the protocol.
    """
    merge(config, {"projects": {str(setup.workspace): {"trust_level": "trusted"}}})
    # Otherwise it would install a second Codex in the worker's state, as a server that Landlock keeps from starting.
    merge(config, {"features": {"daemon_auto_start": False}})
    if api_key := setup.options.get("apiKey"):
        setup.write("auth.json", json.dumps({"OPENAI_API_KEY": api_key}))
        config["cli_auth_credentials_store"] = "file"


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
    allowed = allowed_tools(setup, {word: word for word in _TOOL_OFF_SETTINGS})
    if allowed is not None:
        for word in _TOOL_OFF_SETTINGS.keys() - set(allowed):
            merge(limits, _TOOL_OFF_SETTINGS[word])
    if setup.has_closed_network:
        merge(limits, _PROVIDER_TOOLS_OFF)
    if setup.options.keys() & {"hookRunner", "userHooks"}:
        merge(limits, {"features": {"hooks": True}})
    merge(config, limits)
    setup.options["threadConfig"] = limits


def _role_hooks(setup: WorkerSetup) -> Json:
    """Return the hooks that the role needs, by event."""
    allowed = allowed_tools(setup, {"fs_write": "fs_write"})
    # No setting turns off Codex's patch tool, so a hook refuses its calls for a role that may not write.
    if setup.role.has_tool_hooks or (allowed is not None and "fs_write" not in allowed):
        setup.options["hookRunner"] = setup.hook_runner[-1]
        return command_hooks(setup)
    return {}


def _hide_keys_from_commands(setup: WorkerSetup, config: Json, project_configs: Iterable[Json]) -> Json:
    """Keep the provider's keys from the agent's commands, unless `--env` has handed them over.

    A project's filters can displace those in `config`, so also return the filters that are to hold for the thread.
    """
    variables = [name for name in credentials.key_variables(config) if name not in setup.granted_env]
    policy = config.setdefault("shell_environment_policy", {})
    effective: Json = {}
    for layer in (policy, *(each.get("shell_environment_policy", {}) for each in project_configs)):
        filters = {key: layer[key] for key in ("exclude", "filters", "include_only") if key in layer}
        is_other_form = bool(filters) and ("filters" in filters) != ("filters" in effective)
        effective = merge({} if is_other_form else effective, filters)
    # Codex refuses a policy that has both forms of filter, or two patterns that differ only in case.
    for each in (policy, effective):
        if "filters" in each:
            hidden = {name.lower() for name in variables}
            kept = {pattern: action for pattern, action in each["filters"].items() if pattern.lower() not in hidden}
            each["filters"] = kept | dict.fromkeys(variables, "exclude")
        else:
            each.setdefault("exclude", []).extend(variables)
    return effective
