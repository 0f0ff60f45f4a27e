"""Reads a project's OpenCode config, and gives a private workspace the part that only the user's checkout has."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import NamedTuple

from fleet.config.syntax import merge, parse_json
from fleet.drivers import uncommitted_files
from fleet.drivers.opencode import user_config
from fleet.drivers.project_credentials import note_project_key, note_project_url
from fleet.drivers.settings_versions import SettingsVersions, read_versions
from fleet.drivers.worker_setup import WorkerSetup
from fleet.wire import Json

_INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md", "CONTEXT.md")
_HANDLED_NAMES = re.compile(
    r"(agent|command|mode|plugin|skill|tool|plan)s?|opencode\.jsonc?|node_modules|package.*|bun.*"
)


class ProjectConfig(NamedTuple):
    """Holds the parts of a project's OpenCode config that a worker needs. A worker may have written any of them."""

    # The settings that OpenCode will not find in the workspace.
    missing: Json
    # The deny rules of the user's checkout, which must override those of the workspace.
    guards: Json
    servers: Json
    # The plugins from npm that OpenCode will find in the workspace's config.
    packages: list[str]


def carry_project_config(setup: WorkerSetup) -> ProjectConfig:
    """Read the project's OpenCode config in the user's checkout and the worker's, and return what the worker needs."""
    config = ProjectConfig({}, {}, {}, [])
    if setup.caller_env.get("OPENCODE_DISABLE_PROJECT_CONFIG", "").lower() in ("1", "true"):
        return config
    folders = setup.project.folders_down_to(setup.workspace)
    own_folders = [folder / ".opencode" for folder in reversed(folders) if folder != setup.home]
    paths = [folder / name for folder in (*folders, *own_folders) for name in user_config.FILE_NAMES]
    files = {path: read_versions(setup, path, parse_json) for path in paths}
    if setup.project.is_private:
        for settings in files.values():
            merge(config.guards, user_config.guards_of(settings.preferred))
        # The last rule that matches decides, and a rule keeps the place that it has in the first file that names it.
        merge(config.missing, config.guards)
    for path, settings in files.items():
        _carry_file(setup, path, settings, config)
    for folder in own_folders:
        _carry_folder(setup, folder, config)
    for path in uncommitted_files.missing_paths(setup, ".agents/skills/*", ".claude/skills/*"):
        setup.links[f"skills/{path.name}"] = uncommitted_files.locate(setup, path)
    _carry_instructions(setup, folders, config)
    return config


def _carry_file(setup: WorkerSetup, path: Path, settings: SettingsVersions, config: ProjectConfig) -> None:
    """Add one config file's MCP servers to `config`, with its plugins and settings that the workspace lacks."""
    workers, users = settings.workers or {}, settings.users or {}
    merge(config.servers, user_config.servers_of(workers) | user_config.servers_of(users))
    for name, provider in (users if settings.workers is None else workers).get("provider", {}).items():
        options = provider.get("options", {})
        note_project_key(setup, path, f"the apiKey of {name}", options.get("apiKey"))
        note_project_url(setup, path, setup.keys.providers.get(name), options.get("baseURL"))
    for named in (
        *user_config.named_paths(setup, workers | users),
        *user_config.named_programs(setup, workers | users),
    ):
        setup.expect_shown(named)
    for folder in user_config.extra_folders(workers | users):
        setup.carry_folder(folder, of_repository=True)

    missing: Json = {"plugin": [], "instructions": []}
    if settings.workers is None:
        # OpenCode refuses to start if it cannot read a `{file:PATH}`.
        usable = {key: value for key, value in users.items() if "{file:" not in json.dumps(value)}
        missing |= {key: value for key, value in usable.items() if key not in ("mcp", "instructions", "plugin")}
        for key in sorted(users.keys() - usable.keys() - {"mcp"}):
            setup.leave_behind(f"{key} in {setup.project.for_user(path)}", uncommitted_files.COPY_FIX)
    read_by_opencode = workers.get("plugin", [])
    for entry in (*read_by_opencode, *(each for each in users.get("plugin", []) if each not in read_by_opencode)):
        is_read = entry in read_by_opencode
        if plugin := user_config.plugin_path(entry, setup.project.for_user(path.parent)):
            if entry not in users.get("plugin", []):
                continue  # A worker may have added this entry, so it must not cause an ignored file to be copied.
            plugin = setup.path(str(plugin), setup.home)
            found = uncommitted_files.locate(setup, plugin, f"the plugin {plugin}")
            if not is_read or found != setup.path(str(user_config.plugin_path(entry, path.parent)), setup.home):
                missing["plugin"].append(user_config.with_plugin_path(entry, found))
        elif is_read:
            config.packages.append(user_config.plugin_spec(entry))
        else:
            missing["plugin"].append(entry)
    for pattern in users.get("instructions", []):
        if pattern not in workers.get("instructions", []):
            missing["instructions"].append(pattern)
        if pattern and not re.search(r"^[/~]|://|\.\.|\*\*", pattern):
            absent = uncommitted_files.missing_in(setup, setup.project.root, pattern)
            missing["instructions"] += [str(uncommitted_files.locate(setup, each)) for each in absent]
    user_config.merge_layer(config.missing, missing)


def _carry_folder(setup: WorkerSetup, folder: Path, config: ProjectConfig) -> None:
    """Give the worker the plugins, agents, commands, skills and tools that its own `.opencode` lacks."""
    project = setup.project
    for path in sorted(project.for_user(folder).glob(user_config.PLUGIN_PATTERN)):
        found = uncommitted_files.locate(setup, path, f"the plugin {path}")
        if found != project.for_worker(path):
            config.missing.setdefault("plugin", []).append(found.as_uri())
    for path in uncommitted_files.missing_in(setup, folder, *user_config.RESOURCE_PATTERNS):
        setup.links[str(path.relative_to(project.for_user(folder)))] = uncommitted_files.locate(setup, path)
    for path in project.for_user(folder).glob("agent*/*.md"):  # An agent's file may have deny rules.
        uncommitted_files.locate(setup, path, f"the agent {path}")
    others = uncommitted_files.missing_in(setup, folder, "[!.]*")
    uncommitted_files.leave_behind(setup, (path for path in others if not _HANDLED_NAMES.fullmatch(path.name)))


def _carry_instructions(setup: WorkerSetup, folders: list[Path], config: ProjectConfig) -> None:
    """Give a private workspace the instruction files that it lacks.

    OpenCode uses only the first of AGENTS.md, CLAUDE.md and CONTEXT.md that the project has.
    """
    for name in _INSTRUCTION_FILES:
        if any((setup.project.for_user(folder) / name).exists() for folder in folders):
            absent = uncommitted_files.missing_paths(setup, name)
            copies = [str(uncommitted_files.locate(setup, path)) for path in absent]
            config.missing.setdefault("instructions", []).extend(copies)
            return
