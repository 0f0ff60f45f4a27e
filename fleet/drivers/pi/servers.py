"""Writes the MCP servers of a Pi worker, and offers it those of the user and of the repository."""

from __future__ import annotations

import json
import re

from fleet.config.syntax import parse_json, with_each_text
from fleet.drivers.mcp_servers import SERVER_VARIABLE, offer_servers
from fleet.drivers.settings_files import read_json
from fleet.drivers.settings_versions import read_versions
from fleet.drivers.worker_login import run_key_command
from fleet.drivers.worker_setup import WorkerSetup
from fleet.wire import Json

_DAY_SECONDS = 86400


def carry_servers(setup: WorkerSetup) -> None:
    """Write the worker's mcp.json. A server keeps the tools hidden that the user has hidden."""
    project_file = setup.workspace / ".pi/mcp.json"
    project = read_versions(setup, project_file, parse_json)
    of_project = project.preferred.get("mcpServers", {})
    users_file = setup.source / "mcp.json"
    of_user = read_json(users_file).get("mcpServers", {})
    is_editable = setup.is_editable(users_file)
    # Pi starts those that the workspace defines, and has no setting that would keep one of them back.
    started_by_pi = _definitions(setup, (project.workers or {}).get("mcpServers", {}))
    setup.offered_servers += started_by_pi
    added = offer_servers(setup, _definitions(setup, of_project), origin=project_file, of_repository=True)
    definitions = {
        name: _with_commands_run(setup, server) if name in setup.wanted_servers and not is_editable else server
        for name, server in _definitions(setup, of_user).items()
    }
    added += offer_servers(setup, definitions, origin=users_file, of_repository=is_editable)
    for name in (name for name, server in setup.servers.items() if server.get("type") == "sse"):
        setup.warnings.append(f"the MCP server {name} is left out, because Pi cannot use SSE: give its HTTP address")

    servers = {
        name: {**server, "exposure": "direct", "timeout": _DAY_SECONDS} for name, server in setup.servers.items()
    }
    for server in servers.values():
        if "command" in server:
            server["env"] = {**server.get("env", {}), SERVER_VARIABLE: "1"}
    for name in added:
        original = {**of_user.get(name, {}), **of_project.get(name, {})}
        if "toolExposure" in original:
            servers[name]["toolExposure"] = original["toolExposure"]
        if original.get("exposure") == "hidden":
            servers[name]["exposure"] = "hidden"
    setup.write("mcp.json", json.dumps({"mcpServers": servers}))


def _definitions(setup: WorkerSetup, servers: Json) -> dict[str, Json]:
    """Return the entries that define a server which is on or asked for, with `~/` and `$NAME` in the usual form."""

    def usual_form(text: str) -> str:
        text = text if text.startswith("!") else re.sub(r"\$([A-Za-z_]\w*)", r"${\1}", text)
        return f"{setup.home}{text[1:]}" if text.startswith("~/") else text

    return {
        name: with_each_text(server, usual_form)
        for name, server in servers.items()
        if isinstance(server, dict) and server.keys() & {"command", "url"}
        if server.get("enabled", True) or name in setup.wanted_servers
    }


def _with_commands_run(setup: WorkerSetup, server: Json) -> Json:
    """Replace each `!COMMAND` in the variables and headers of one of the user's own servers with its output."""

    def output(text: str) -> str:
        if not text.startswith("!"):
            return text
        return run_key_command(setup, ["/bin/sh", "-c", text[1:]], f"a command in {setup.source}/mcp.json", setup.home)

    return server | {key: with_each_text(server[key], output) for key in server.keys() & {"env", "headers"}}
