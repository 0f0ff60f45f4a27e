"""Finds the MCP servers that Claude Code would start for the user, and gives a worker the chosen ones."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path

from fleet.config.syntax import parse_json, with_each_text
from fleet.drivers.mcp_servers import offer_servers
from fleet.drivers.project_folders import read_regular_file
from fleet.drivers.worker_setup import WorkerSetup
from fleet.paths import read_small_file
from fleet.wire import Json


def carry_servers(
    setup: WorkerSetup, settings: Json, account: Json, account_file: Path, plugin_folders: dict[str, Path]
) -> None:
    """Give the worker its role's servers and those of `--mcp`, or all of the user's if the launch profile says so."""
    project = setup.project
    folders = [setup.main_checkout, project.users_root, project.for_user(setup.workspace)]
    entries = [account.get("projects", {}).get(str(folder), {}) for folder in folders if folder]
    local = {name: server for entry in entries for name, server in entry.get("mcpServers", {}).items()}
    layers = [*entries, settings, *_project_settings(setup)]
    switches = (each.get(key) or [] for each in layers for key in ("disabledMcpServers", "disabledMcpjsonServers"))
    turned_off = {name for names in switches for name in names} - set(setup.wanted_servers)
    # These are in Claude Code's order of precedence.
    sources = [(account_file, local), *_project_servers(setup), (account_file, account.get("mcpServers", {}))]
    sources += [(folder, _plugin_servers(name, folder)) for name, folder in plugin_folders.items()]

    servers: Json = {}
    for origin, defined in sources:
        wanted = {name: each for name, each in defined.items() if name not in turned_off}
        if not setup.profile.get("mcpServers"):
            of_repository = origin.name == ".mcp.json" or setup.is_editable(origin)
            for name in offer_servers(setup, wanted, origin=origin, of_repository=of_repository):
                if wanted[name].get("headersHelper"):
                    setup.warnings.append(f"the headersHelper of the MCP server {name} does not run in a worker")
            continue
        setup.offered_servers += wanted
        is_found_by_itself = origin.is_relative_to(project.root) or origin in plugin_folders.values()
        if not is_found_by_itself:
            servers = wanted | servers
    for name, server in setup.servers.items():
        servers[name] = {"type": "http" if "url" in server else "stdio", **server, "alwaysLoad": True}
    if servers:
        setup.options["mcpConfig"] = str(setup.write("mcp.json", json.dumps({"mcpServers": servers})))


def _project_settings(setup: WorkerSetup) -> Iterator[Json]:
    """Yield the project's settings in the user's checkout. `guards` reports a file that cannot be read."""
    for folder in dict.fromkeys([setup.project.users_root, setup.project.for_user(setup.workspace)]):
        for name in ("settings.json", "settings.local.json"):
            with contextlib.suppress(TypeError, ValueError):
                yield dict(parse_json(setup.read_project_file(folder / ".claude" / name) or "{}"))


def _project_servers(setup: WorkerSetup) -> Iterator[tuple[Path, Json]]:
    """Yield each `.mcp.json` that applies to the worker's folder, with its servers. The nearest comes first."""
    project = setup.project
    own_folders = reversed(project.folders_down_to(setup.workspace))
    folders = [each for folder in own_folders for each in (folder, project.for_user(folder))]
    for file in (folder / ".mcp.json" for folder in dict.fromkeys([*folders, *project.users_root.parents])):
        text = setup.read_project_file(file) or read_regular_file(file, within=[file])
        if text is None:
            if file.is_file():
                flags = f"--read {file.resolve()} --mcp NAME"
                setup.leave_behind(f"the MCP servers in {project.for_user(file)}", flags)
            continue
        try:
            yield file, dict(parse_json(text.strip() or "{}").get("mcpServers", {}))
        except (AttributeError, TypeError, ValueError):
            setup.warnings.append(f"cannot read the MCP servers in {file}: correct that file's JSON")


def _plugin_servers(plugin: str, folder: Path) -> Json:
    """Return a plugin's MCP servers, named as Claude Code names them, so that the user's deny rules still match."""
    servers: Json = {}
    for file in (folder / ".mcp.json", folder / ".claude-plugin/plugin.json"):
        with contextlib.suppress(AttributeError, TypeError, ValueError):  # Claude Code skips a broken plugin too.
            settings = parse_json(read_small_file(file))
            defined = settings.get("mcpServers", settings if file.name == ".mcp.json" else {})
            if isinstance(defined, str):
                settings = parse_json(read_small_file(folder / defined))
                defined = settings.get("mcpServers", settings)
            servers |= {re.sub(r"[^\w-]", "_", f"plugin_{plugin}_{name}"): each for name, each in defined.items()}
    filled: Json = with_each_text(servers, lambda text: text.replace("${CLAUDE_PLUGIN_ROOT}", str(folder)))
    return filled
