"""Merges the user's own OpenCode config, and shows the plugins, instructions and folders that it names."""

from __future__ import annotations

import functools
import json
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from fleet.config.syntax import merge, parse_json
from fleet.drivers import editable_settings
from fleet.drivers.endpoints import CredentialSource
from fleet.drivers.guard_needs import carry_script_needs
from fleet.drivers.hook_commands import warn_if_names_checkout
from fleet.drivers.plugin_settings import carry_plugin_settings
from fleet.drivers.project_folders import read_regular_file
from fleet.drivers.settings_files import read_settings
from fleet.drivers.worker_setup import WorkerSetup
from fleet.wire import Json

FILE_NAMES = ("opencode.json", "opencode.jsonc")
# OpenCode finds these in each of its folders. Plugins are found by `PLUGIN_PATTERN`.
RESOURCE_PATTERNS = ("agent*/*", "command*/*", "mode*/*", "skill/*", "skills/*", "tool*/*")
PLUGIN_PATTERN = "plugin*/*.[jt]s"
_SERVER_KEYS = {"command", "disabled", "enabled", "type", "url"}
_OWN_FILES = ("config.json", *FILE_NAMES, "package.json", "package-lock.json")


class UserConfig(NamedTuple):
    """Holds the user's config, merged from all its sources."""

    settings: Json
    # The deny rules from the sources that override a project's config.
    final_guards: Json
    # Where each provider's key is set.
    keys: dict[str, CredentialSource]
    # The providers that are set up in a file which the worker can edit, each with that file.
    editable_providers: dict[str, Path]
    # Every string that such files have in their providers' settings.
    editable_texts: set[str]


def carry_user_config(setup: WorkerSetup) -> UserConfig:
    """Merge the user's config files as OpenCode does, and show the plugins, agents and skills that the user has."""
    other_folders = _other_folders(setup)
    files = config_files(setup)
    editable_settings.refuse_links_out(setup, files)

    config = UserConfig({}, {}, {}, {}, set())
    setup.keys.files += files
    for path in files:
        layer = read_settings(path, functools.partial(_parse, setup, path))
        with editable_settings.paths_named_by(setup, path):
            _add_layer(setup, config, layer, path, is_final=path.parent in other_folders and path.name in FILE_NAMES)
    if inline := setup.caller_env.get("OPENCODE_CONFIG_CONTENT"):
        _add_layer(setup, config, _parse(setup, None, inline), None, is_final=True)

    setup.share("AGENTS.md", "plugin*/*", *RESOURCE_PATTERNS)
    for folder in (setup.source, *other_folders):
        _carry_folder(setup, folder, config.settings)
    setup.show_in_home(".agents/skills", ".agents/skills/*", ".claude/CLAUDE.md", ".claude/skills", ".claude/skills/*")
    if config.settings.get("plugin") or any(setup.source.glob(PLUGIN_PATTERN)):
        carry_plugin_settings(setup, _OWN_FILES)
    return config


def config_files(setup: WorkerSetup) -> list[Path]:
    """Return the files that may hold the user's config. Later ones take precedence."""
    files = [setup.source / name for name in ("config.json", *FILE_NAMES)]
    if named := setup.caller_env.get("OPENCODE_CONFIG"):
        files.append(setup.home / named)
    return [*files, *(folder / name for folder in _other_folders(setup) for name in FILE_NAMES)]


def _other_folders(setup: WorkerSetup) -> list[Path]:
    """Return the user's folders whose config overrides a project's."""
    return [setup.home / name for name in (".opencode", setup.caller_env.get("OPENCODE_CONFIG_DIR")) if name]


def merge_layer(config: Json, layer: Json) -> None:
    """Merge one config file into others. Its instructions and plugins add to theirs."""
    joined = {key: [*config.get(key, []), *layer[key]] for key in layer.keys() & {"instructions", "plugin"}}
    merge(config, {**layer, **joined, **guards_of(layer)})


def guards_of(layer: Json) -> Json:
    """Return the part of a config that can deny a tool call, with each permission as a map, so that it merges."""

    def own_guards(settings: Json) -> Json:
        guards: Json = {key: settings[key] for key in ("disable", "permission", "tools") if key in settings}
        if isinstance(guards.get("permission"), str):
            guards["permission"] = {"*": guards["permission"]}
        return guards

    agents = {name: guards for name, agent in layer.get("agent", {}).items() if (guards := own_guards(agent))}
    return own_guards(layer) | ({"agent": agents} if agents else {})


def servers_of(config: Json) -> dict[str, Json]:
    """Return a config's MCP servers, which the newer form of the config has under `mcp.servers`."""
    entries = dict(config.get("mcp", {}))
    if not _SERVER_KEYS & entries.get("servers", {}).keys():
        entries = {**entries.pop("servers", {}), **entries}
    return {name: entry for name, entry in entries.items() if isinstance(entry, dict) and _SERVER_KEYS & entry.keys()}


def plugin_path(entry: str | list[Any], folder: Path) -> Path | None:
    """Return the path of an entry of `plugin`, or None if it is a package from npm."""
    spec = plugin_spec(entry)
    if spec.startswith("file://"):
        return Path(unquote(spec.removeprefix("file://")))
    return folder / spec if spec.startswith((".", "/")) else None


def plugin_spec(entry: str | list[Any]) -> str:
    """Return what an entry of `plugin` names. An entry with options is a pair."""
    return entry if isinstance(entry, str) else str(entry[0])


def with_plugin_path(entry: str | list[Any], path: Path) -> str | list[Any]:
    """Return an entry of `plugin` that names another path, and has the same options."""
    return path.as_uri() if isinstance(entry, str) else [path.as_uri(), *entry[1:]]


def named_paths(setup: WorkerSetup, config: Json) -> list[Path]:
    """Return the instructions and skills outside the repository that a config names."""
    skills = config.get("skills", [])
    written = [*config.get("instructions", []), *(skills if isinstance(skills, list) else skills.get("paths", []))]
    patterns = [setup.path(each, setup.home) for each in written if each.startswith(("/", "~/"))]
    # OpenCode matches only the last part of an absolute pattern.
    return [path for each in patterns if each.name for path in each.parent.glob(each.name)]


def extra_folders(config: Json) -> list[str]:
    """Return the folders outside the repository that a config lets the agent use, or gives it as references."""
    rules = guards_of(config).get("permission", {}).get("external_directory")
    allowed = [pattern for pattern, action in rules.items() if action == "allow"] if isinstance(rules, dict) else []
    written = [re.sub(r"/\*+$", "", pattern).replace("$HOME/", "~/") for pattern in allowed]
    references = config.get("references") or config.get("reference") or {}
    written += [each if isinstance(each, str) else each.get("path", "") for each in references.values()]
    return [folder for folder in written if folder.startswith(("/", "~/"))]


def add_moved_rules(setup: WorkerSetup, config: Json) -> None:
    """Follow each permission rule that names the user's checkout with the same rule for the private workspace."""
    for settings in (config, *config.get("agent", {}).values()):
        permission = settings.get("permission", {})
        for tool in (tool for tool, rules in permission.items() if isinstance(rules, dict)):
            permission[tool] = {
                spelling: action
                for pattern, action in permission[tool].items()
                for spelling in (pattern, setup.project.text_for_worker(pattern, setup.home))
            }


def named_programs(setup: WorkerSetup, config: Json) -> list[Path]:
    """Return the shell, and the files in the commands of the formatters and language servers."""
    tools = [each for key in ("formatter", "lsp") if isinstance(config.get(key), dict) for each in config[key].values()]
    words = [config.get("shell") or "", *(word for tool in tools for word in tool.get("command", []))]
    return [setup.path(word, setup.home) for word in words if word.startswith(("/", "~/"))]


def _add_layer(setup: WorkerSetup, config: UserConfig, layer: Json, file: Path | None, *, is_final: bool) -> None:
    """Merge one of the user's files, or without a `file` the inline config. Plugins' paths are made absolute."""
    for index, entry in enumerate(layer.get("plugin", [])):
        if path := plugin_path(entry, file.parent if file else setup.workspace):
            origin = file if file and editable_settings.is_restricted(setup, file) else None
            layer["plugin"][index] = with_plugin_path(entry, _show_plugin(setup, path, origin=origin))
    for named in named_paths(setup, layer):
        setup.show(named)
    for program in named_programs(setup, layer):
        setup.show_program(program)
    for folder in extra_folders(layer):
        setup.carry_folder(folder, of_repository=False)
    merge_layer(config.settings, layer)
    if is_final:
        merge(config.final_guards, guards_of(layer))
    for name, provider in layer.get("provider", {}).items():
        if file and editable_settings.is_restricted(setup, file):
            config.editable_providers[name] = file
            config.editable_texts.update(_texts_in(provider))
        if provider.get("options", {}).get("apiKey"):
            in_file = CredentialSource("file", f"provider.{name}.options.apiKey", file)
            config.keys[name] = in_file if file else CredentialSource("variable", "OPENCODE_CONFIG_CONTENT")


def _texts_in(settings: Json) -> Iterator[str]:
    """Yield each string in nested settings."""
    for value in settings.values():
        if isinstance(value, dict):
            yield from _texts_in(value)
        elif isinstance(value, str):
            yield value


def _carry_folder(setup: WorkerSetup, folder: Path, config: Json) -> None:
    """Show the tools and plugins in one of the user's OpenCode folders.

    A worker has only one such folder, so the contents of any folder but the main one are linked into the worker's.
    """
    for path in folder.glob("tool*/*.[jt]s"):
        setup.show_program(path)
    for path in sorted(folder.glob(PLUGIN_PATTERN)):
        if not path.name.startswith("agent-fleet"):  # Our own plugin is for managers.
            shown = _show_plugin(setup, path)
            if folder != setup.source:
                config.setdefault("plugin", []).append(shown.as_uri())
    if folder != setup.source:
        for path in (path for pattern in RESOURCE_PATTERNS for path in folder.glob(pattern)):
            setup.show(path)
            setup.links[str(path.relative_to(folder))] = path.resolve()


def carry_plugin_needs(setup: WorkerSetup, path: Path, name: str, *, origin: Path | None) -> None:
    """Give a plugin the files and variables that it uses. `origin` is an editable file that names the plugin."""
    for file in carry_script_needs(setup, path, f"the plugin {name}", origin=origin):
        # In a worker, XDG_CONFIG_HOME names the folder above OpenCode's own.
        if setup.source.parent in file.parents and setup.source not in file.parents:
            setup.links[f"../{file.relative_to(setup.source.parent)}"] = file.resolve()


def _show_plugin(setup: WorkerSetup, path: Path, *, origin: Path | None = None) -> Path:
    """Show a plugin with what it imports, and return its real path."""
    setup.show(path)
    setup.show_program(path)
    carry_plugin_needs(setup, path, str(path), origin=origin)
    warn_if_names_checkout(setup, path, f"the plugin {path}")
    setup.expect_shown(path, f"the plugin {path} cannot load")
    return path.resolve()


def _parse(setup: WorkerSetup, file: Path | None, text: str) -> Any:
    """Parse a config, and fill in its `{env:NAME}` and `{file:PATH}`, which could not be read in the sandbox.

    For a file that the worker can edit, only what the worker could read by itself is filled in.
    """
    is_restricted = file is not None and editable_settings.is_restricted(setup, file)

    def variable(name: str) -> str:
        if file and is_restricted:
            editable_settings.pass_variables(setup, [name], file)
            # OpenCode fills in the rest from the worker's own variables.
            return setup.granted_env.get(name, f"{{env:{name}}}")
        return setup.users_env.get(name, "")

    def contents(name: str) -> str:
        path = setup.path(name, file.parent if file else setup.home)
        if not is_restricted:
            setup.keys.files.append(path)
            return path.read_text().strip()
        text = read_regular_file(path, within=[setup.project.root, *setup.granted_reads], never=setup.credentials)
        if text is None:
            why = f"workers here can edit {file}; add --read {shlex.quote(os.path.realpath(path))}"
            setup.warnings.append(f"{{file:{name}}} is left empty, because {why}")
        return (text or "").strip()

    def fill_in(match: re.Match[str]) -> str:
        line_so_far = text[: match.start()].rpartition("\n")[2]
        if line_so_far.lstrip().startswith("//"):
            return match[0]
        kind, name = match.groups()
        return json.dumps(variable(name) if kind == "env" else contents(name))[1:-1]

    return parse_json(re.sub(r"\{(env|file):([^}]+)\}", fill_in, text))
