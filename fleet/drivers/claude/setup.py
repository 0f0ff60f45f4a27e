"""Configures a Claude Code worker from the user's own settings."""

from __future__ import annotations

import json
import os
from pathlib import Path

import fleet.old_daemon  # noqa: F401
from fleet.drivers import editable_settings
from fleet.drivers.claude import credentials, guards, hooks, login, servers
from fleet.drivers.claude.instructions import carry_project_instructions
from fleet.drivers.connection_settings import take_connection_variables
from fleet.drivers.hook_commands import carry_command
from fleet.drivers.instruction_imports import share_imports
from fleet.drivers.role_limits import allowed_tools, check_options, check_role_keys, command_hooks
from fleet.drivers.settings_files import read_json
from fleet.drivers.worker_setup import WorkerSetup
from fleet.wire import Json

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


def configure_worker(setup: WorkerSetup) -> None:
    """Give the worker the user's settings, login, instructions, skills and plugins, within the role's limits."""
    check_options(setup, "mcpServers", "tools")
    check_role_keys(setup)
    settings = read_json(setup.source / "settings.json")
    account_folder = setup.source if "CLAUDE_CONFIG_DIR" in setup.caller_env else setup.home
    account_file = account_folder / ".claude.json"
    account = read_json(account_file)
    credentials.carry_credentials(setup, settings, account, account_file)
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
    certificates = (value for name, value in variables.items() if "_CERT" in name or "CLIENT_KEY" in name)
    with editable_settings.paths_named_by(setup, setup.source / "settings.json"):
        for path in (Path(value) for value in map(str, certificates) if value.startswith("/")):
            setup.show(path)
    take_connection_variables(setup, variables, setup.source / "settings.json")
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


def _carry_plugins(setup: WorkerSetup, settings: Json) -> dict[str, Path]:
    """Show the user's plugins, and return the folder of each enabled plugin by its name.

    Claude Code rewrites the index files of its plugins, so the worker gets copies of those.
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
