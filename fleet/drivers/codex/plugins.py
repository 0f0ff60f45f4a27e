"""Gives a Codex worker the skills, hooks and MCP servers of the user's installed plugins.

Codex's own support for plugins is off in a worker, since it would download their catalogue at each start.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from fleet.config.syntax import with_each_text
from fleet.drivers.codex.hooks import HookSource
from fleet.drivers.codex.servers import offer_codex_servers
from fleet.drivers.settings_files import read_json
from fleet.drivers.worker_setup import WorkerSetup
from fleet.wire import Json


def carry_plugins(setup: WorkerSetup, config: Json) -> list[HookSource]:
    """Show each enabled plugin, link its skills and offer its servers. Return the plugins' hooks."""
    sources: list[HookSource] = []
    for key, settings in config.get("plugins", {}).items():
        name, _, marketplace = key.partition("@")
        versions = [path for path in (setup.source / "plugins/cache" / marketplace / name).glob("*") if path.is_dir()]
        if not versions or not settings.get("enabled", True):
            continue
        folder = max(versions, key=os.path.getmtime).resolve()
        setup.show(folder, is_deep=False)
        manifest = read_json(folder / ".codex-plugin/plugin.json") or read_json(folder / ".claude-plugin/plugin.json")
        for skills in _named_paths(folder, manifest.get("skills"), "skills"):
            setup.links |= {f"skills/{name}-{skill.name}": skill for skill in skills.glob("*")}
        for file in _named_paths(folder, manifest.get("mcpServers"), ".mcp.json"):
            _offer_servers(setup, file, folder, settings.get("mcp_servers", {}))
        if manifest.get("apps") or (folder / ".app.json").exists():
            setup.leave_behind(f"the connectors of the plugin {name}")
        sources += _hooks(setup, key, folder, manifest.get("hooks"))
    return sources


def _named_paths(folder: Path, named: object, default: str) -> list[Path]:
    """Return the existing paths that a key of a plugin's manifest names, or else the usual one."""
    names = [name for name in (named if isinstance(named, list) else [named]) if isinstance(name, str)]
    return [folder / name for name in names or [default] if (folder / name).exists()]


def _offer_servers(setup: WorkerSetup, file: Path, folder: Path, overrides: Json) -> None:
    def with_root(text: str) -> str:
        return text.replace("${PLUGIN_ROOT}", str(folder)).replace("${CLAUDE_PLUGIN_ROOT}", str(folder))

    defined = with_each_text(read_json(file), with_root)
    servers = {name: each | overrides.get(name, {}) for name, each in defined.get("mcpServers", defined).items()}
    for server in (server for server in servers.values() if "cwd" in server):
        server["cwd"] = str(folder / server["cwd"])
    offer_codex_servers(setup, servers, origin=file, of_repository=False)


def _hooks(setup: WorkerSetup, plugin: str, folder: Path, named: object) -> Iterator[HookSource]:
    data = str(setup.state_folder / "plugins/data" / plugin)
    variables = {"PLUGIN_ROOT": str(folder), "PLUGIN_DATA": data}
    variables |= {f"CLAUDE_{name}": value for name, value in variables.items()}
    inline = [each for each in (named if isinstance(named, list) else [named]) if isinstance(each, dict)]
    for number, hooks in enumerate(inline):
        yield HookSource(folder, hooks.get("hooks", {}), [f"{plugin}:plugin.json#hooks[{number}]"], variables=variables)
    for file in [] if inline else _named_paths(folder, named, "hooks/hooks.json"):
        key_start = f"{plugin}:{os.path.relpath(file, folder)}"
        yield HookSource(file, read_json(file).get("hooks", {}), [key_start], variables=variables)
