"""Configures a Claude Code worker from the user's own settings."""

from __future__ import annotations

import json
import os
import shlex
import subprocess
from collections.abc import Mapping
from pathlib import Path

import fleet.old_daemon  # noqa: F401
from fleet.drivers import editable_settings
from fleet.drivers.claude import guards, hooks, login, servers
from fleet.drivers.claude.instructions import carry_project_instructions
from fleet.drivers.endpoints import UNKNOWN_CREDENTIAL, CredentialSource, ModelEndpoint
from fleet.drivers.hook_commands import carry_command
from fleet.drivers.instruction_imports import share_imports
from fleet.drivers.role_limits import allowed_tools, check_options, check_role_keys, command_hooks
from fleet.drivers.settings_files import read_json
from fleet.drivers.worker_login import displaces_subscription, fetch_key, use_subscription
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
_TOOLS = {
    "fs_read": "Read",
    "fs_list": "Glob Grep",
    "fs_write": "Edit Write NotebookEdit",
    "execute_bash": "Bash",
    "web_fetch": "WebFetch WebSearch",
    "@builtin": "Agent Skill TodoWrite TaskCreate TaskGet TaskList TaskUpdate",
}
# Anthropic's servers run these or take part in them, so the sandbox's network does not limit what they reach.
_PROVIDER_TOOLS = ("WebSearch", "WebFetch", "RemoteTrigger", "Artifact", "PushNotification")
# These take precedence over a subscription, in the order in which Claude Code prefers them.
_KEY_VARIABLES = (*_CLOUD_VARIABLES, "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY")


def configure_worker(setup: WorkerSetup) -> None:
    """Give the worker the user's settings, login, instructions, skills and plugins, within the role's limits."""
    check_options(setup, "mcpServers", "tools")
    check_role_keys(setup)
    settings = read_json(setup.source / "settings.json")
    account_folder = setup.source if "CLAUDE_CONFIG_DIR" in setup.caller_env else setup.home
    account_file = account_folder / ".claude.json"
    account = read_json(account_file)
    credential = _carry_login(setup, settings, account, account_file)
    setup.endpoints = [_endpoint({**setup.caller_env, **settings.get("env", {})}, credential)]
    plugin_folders = _carry_plugins(setup, settings)
    servers.carry_servers(setup, settings, account, account_file, plugin_folders)
    overrides = guards.carry_guards(setup, settings)
    if not overrides.get("disableAllHooks", settings.get("disableAllHooks")):
        hooks.show_plugin_hooks(setup, plugin_folders.values())
    _carry_settings(setup, settings)
    _carry_role(setup, overrides)
    setup.share("*.md", "*.sh", "rules/*", "skills/*", "agents", "commands", "hooks", "scripts", "output-styles")
    for instructions in (setup.source / "CLAUDE.md", *setup.source.glob("rules/**/*.md")):
        share_imports(setup, instructions)
    carry_project_instructions(setup)
    if os.getuid() == 0:  # Claude Code refuses to run unattended as root without this.
        setup.env["IS_SANDBOX"] = "1"


def _carry_settings(setup: WorkerSetup, settings: Json) -> None:
    """Write the worker's settings.json, without the variables that would lead out of its sandbox."""
    variables = settings.get("env", {})
    for name in ("CLAUDE_CONFIG_DIR", login.FOLDER_VARIABLE):
        variables.pop(name, None)
    # The sandbox decides which proxy the worker uses. These still count, as the user's own proxy.
    proxies = [name for name in variables if name.lower().endswith("_proxy")]
    setup.proxy_variables = {name: str(variables.pop(name)) for name in proxies}
    certificates = (value for name, value in variables.items() if "_CERT" in name or "CLIENT_KEY" in name)
    with editable_settings.paths_named_by(setup, setup.source / "settings.json"):
        for path in (Path(value) for value in map(str, certificates) if value.startswith("/")):
            setup.show(path)
    if setup.is_for_a_person:
        for key in ("statusLine", "fileSuggestion"):
            if command := settings.get(key, {}).get("command"):
                origin = setup.source / "settings.json"
                is_editable = setup.is_editable(origin)
                settings[key]["command"] = carry_command(setup, command, origin=origin, of_repository=is_editable)
        settings["skipDangerousModePermissionPrompt"] = True
    if setup.has_closed_network or not setup.profile.get("mcpServers"):
        settings["disableClaudeAiConnectors"] = True
    if setup.has_closed_network:  # Otherwise its telemetry would be reported as a connection that the worker needed.
        setup.env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
    setup.write("settings.json", json.dumps(settings))


def _carry_role(setup: WorkerSetup, overrides: Json) -> None:
    """Turn the role's agent, tool limits and hooks into command-line flags, and pass `overrides` there too."""
    flags = {"agent": setup.role.native_agent} if setup.role.native_agent else {}
    allowed = _allowed_tools(setup)
    if allowed is not None:
        flags["tools"] = ",".join(allowed)
    if setup.has_closed_network:
        flags["disallowedTools"] = ",".join(_PROVIDER_TOOLS)
    if setup.role.has_tool_hooks:
        # These go on the command line, where the repository's own settings can't turn them off.
        overrides["disableAllHooks"] = False
        for event, groups in command_hooks(setup).items():
            overrides.setdefault("hooks", {}).setdefault(event, []).extend(groups)
    if overrides:
        if any(argument.partition("=")[0] == "--settings" for argument in setup.role.args):
            setup.warnings.append("the role's --settings has no effect: that flag carries your deny rules and hooks")
        flags["settings"] = str(setup.write("fleet-settings.json", json.dumps(overrides)))
    setup.options["flags"] = flags


def _allowed_tools(setup: WorkerSetup) -> list[str] | None:
    """Return the tools that both the role and the launch profile allow, or None if neither limits them."""
    of_role = allowed_tools(setup, _TOOLS)
    of_profile = setup.profile.get("tools")
    for_skills = ["Skill"] if setup.role.skills else []
    if of_role is None:
        return None if of_profile is None else [*of_profile, *for_skills]
    return [name for name in (*of_role, *for_skills) if of_profile is None or name in of_profile]


def _is_set(env: Mapping[str, object], name: str) -> bool:
    """Return whether a variable counts for Claude Code, which takes a cloud's switch as on only for a few words."""
    if name in _CLOUD_VARIABLES:
        return str(env.get(name)).strip().lower() in ("1", "on", "true", "yes")
    return bool(env.get(name))


def _endpoint(env: Mapping[str, str], credential: CredentialSource) -> ModelEndpoint:
    """Return the endpoint of the cloud that the variables select, or else Anthropic's own."""
    vertex_region = env.get("CLOUD_ML_REGION", "global")
    vertex_host = f"{vertex_region}-aiplatform.googleapis.com".removeprefix("global-")
    if vertex_region in ("eu", "us"):
        vertex_host = f"aiplatform.{vertex_region}.rep.googleapis.com"
    aws_region = env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION") or "us-east-1"
    # For each switch: the provider, its part in the name of the variable for a URL, and its usual host.
    clouds = {
        "BEDROCK": ("amazon-bedrock", "BEDROCK", f"bedrock-runtime.{aws_region}.amazonaws.com"),
        "VERTEX": ("google-vertex", "VERTEX", vertex_host),
        "FOUNDRY": ("azure", "FOUNDRY", f"{env.get('ANTHROPIC_FOUNDRY_RESOURCE')}.services.ai.azure.com"),
        "ANTHROPIC_AWS": ("anthropic", "AWS", f"aws-external-anthropic.{aws_region}.api.aws"),
        "MANTLE": ("amazon-bedrock", "BEDROCK_MANTLE", f"bedrock-mantle.{aws_region}.api.aws"),
    }
    for cloud, (provider, name, host) in clouds.items():
        if _is_set(env, f"CLAUDE_CODE_USE_{cloud}"):
            return ModelEndpoint(provider, env.get(f"ANTHROPIC_{name}_BASE_URL") or f"https://{host}", credential)
    return ModelEndpoint("anthropic", env.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com", credential)


def _carry_login(setup: WorkerSetup, settings: Json, account: Json, account_file: Path) -> CredentialSource:
    """Give the worker the key or the subscription that Claude Code would choose, and return its source."""
    env = {**setup.caller_env, **settings.get("env", {})}
    for switch, prefixes in _CLOUD_VARIABLES.items():
        if _is_set(env, switch):
            names = [name for name in env if name.startswith(prefixes)]
            if _is_set(setup.caller_env, switch):
                setup.pass_env(names)
            else:
                editable_settings.pass_variables(setup, names, setup.source / "settings.json")
    login_file = Path(env.get(login.FOLDER_VARIABLE) or setup.source, login.FILE_NAME)
    has_subscription = bool(login.tokens(read_json(login_file)))
    key_name = next((name for name in _KEY_VARIABLES if _is_set(env, name)), None)
    if helper := settings.get("apiKeyHelper"):
        if editable_settings.may_run_outside(setup, setup.source / "settings.json"):
            key_file = fetch_key(setup, ["/bin/sh", "-c", helper], f"apiKeyHelper in {setup.source}/settings.json")
            settings["apiKeyHelper"] = shlex.join(["cat", str(key_file)])
        key_name = key_name or "apiKeyHelper"
    if key_name:
        if has_subscription or env.get("CLAUDE_CODE_OAUTH_TOKEN"):
            displaces_subscription(setup, key_name)
        return _source_of(key_name, setup, settings)
    if env.get("CLAUDE_CODE_OAUTH_TOKEN"):
        setup.billing = "subscription"
        return _source_of("CLAUDE_CODE_OAUTH_TOKEN", setup, settings)
    if has_subscription:
        _carry_subscription(setup, login_file)
        return CredentialSource("subscription", file=login_file)
    if key := account.get("primaryApiKey"):
        setup.env["ANTHROPIC_API_KEY"] = key
        return CredentialSource("file", "primaryApiKey", account_file)
    return UNKNOWN_CREDENTIAL


def _source_of(name: str, setup: WorkerSetup, settings: Json) -> CredentialSource:
    """Return the source of the key that this variable or setting gives. settings.json overrides the caller."""
    settings_file = setup.source / "settings.json"
    if name in _CLOUD_VARIABLES:
        return UNKNOWN_CREDENTIAL  # The cloud's SDK finds its own.
    if name == "apiKeyHelper":
        return CredentialSource("command", name, settings_file)
    if name in settings.get("env", {}):
        return CredentialSource("file", f"env.{name}", settings_file)
    return CredentialSource("variable", name)


def _carry_subscription(setup: WorkerSetup, file: Path) -> None:
    """Share the user's subscription, or refuse if this worker could spend the refresh token."""
    try:
        use_subscription(setup, file)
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


def _carry_plugins(setup: WorkerSetup, settings: Json) -> dict[str, Path]:
    """Show the user's plugins, and return the folder of each enabled one by its name.

    Claude Code rewrites their indexes, so those are copied.
    """
    if not (installed := read_json(setup.source / "plugins/installed_plugins.json")):
        return {}
    marketplaces = read_json(setup.source / "plugins/known_marketplaces.json")
    with editable_settings.paths_named_by(setup, setup.source / "plugins/known_marketplaces.json"):
        for marketplace in marketplaces.values():
            marketplace["autoUpdate"] = False
            folder = setup.path(marketplace["installLocation"], setup.source)
            setup.show(folder, is_deep=not folder.is_relative_to(setup.source / "plugins"))
    setup.show(setup.source / "plugins/cache", is_deep=False)
    # The worker's Claude Code writes below `plugins`, so nothing there may be a link to the user's read-only folders.
    setup.links = {name: target for name, target in setup.links.items() if not name.startswith("plugins/")}
    folders = {}
    for key, entries in installed.get("plugins", {}).items():
        for entry in entries if isinstance(entries, list) else [entries]:
            is_enabled = settings.get("enabledPlugins", {}).get(key)
            if project_path := entry.get("projectPath"):
                entry["projectPath"] = str(setup.project.for_worker(Path(project_path)))
                is_enabled = setup.workspace.is_relative_to(entry["projectPath"])
            if is_enabled and entry.get("installPath"):
                folders[key.partition("@")[0]] = setup.path(entry["installPath"], setup.source)
    setup.write("plugins/installed_plugins.json", json.dumps(installed))
    setup.write("plugins/known_marketplaces.json", json.dumps(marketplaces))
    return folders
