"""Translates MCP servers between Codex's config and the form that every driver shares."""

from __future__ import annotations

from pathlib import Path

from fleet.drivers.mcp_servers import offer_servers
from fleet.drivers.worker_setup import WorkerSetup
from fleet.wire import Json

_SERVER_SETTINGS = {
    "default_tools_approval_mode": "approve",
    "enabled": True,
    # The first turn would not wait for a server that is not required.
    "required": True,
    "startup_timeout_sec": 60,
    "tool_timeout_sec": 86400,
}
# Codex passes a server few variables besides HOME and PATH, so these are added for the proxy and certificates.
_SANDBOX_VARIABLES = [
    *(spelling for name in ("ALL", "HTTP", "HTTPS", "NO") for spelling in (f"{name}_PROXY", f"{name.lower()}_proxy")),
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
]
_TOOL_LIMITS = ("disabled_tools", "enabled_tools")


def offer_codex_servers(setup: WorkerSetup, servers: Json, *, origin: Path, of_repository: bool) -> None:
    """Give the worker the MCP servers in one Codex file that `--mcp` names, with their lists of allowed tools."""
    common = {
        name: _in_common_form(server, setup)
        for name, server in servers.items()
        if isinstance(server, dict) and (server.get("enabled", True) or name in setup.wanted_servers)
    }
    for name in offer_servers(setup, common, origin=origin, of_repository=of_repository, expands_words=False):
        limits = {key: servers[name][key] for key in _TOOL_LIMITS if key in servers[name]}
        setup.options.setdefault("serverLimits", {})[name] = limits


def thread_servers(setup: WorkerSetup, project_configs: dict[Path, Json], tables: Json) -> Json:
    """Return an override for each MCP server in the workspace's own config, which Codex would otherwise start.

    A server that the worker is to have gets its table from `tables`, and every other server is disabled.
    """
    overrides = {}
    for file, config in project_configs.items():
        for name, server in config.get("mcp_servers", {}).items() if file.is_relative_to(setup.project.root) else []:
            # Codex requires a command or URL even for a disabled server, and may not have loaded the workspace's
            # config.
            transport = {key: server[key] for key in ("command", "url") if key in server}
            overrides[name] = tables.get(name, {**transport, "enabled": False})
    return overrides


def server_tables(setup: WorkerSetup) -> Json:
    """Return the `mcp_servers` of the worker's config."""
    limits = setup.options.pop("serverLimits", {})
    tables = {}
    for name, server in setup.servers.items():
        if "url" in server:
            transport = {"url": server["url"], "http_headers": server.get("headers", {})}
        else:
            transport = {**server, "env_vars": _SANDBOX_VARIABLES}
        tables[name] = transport | _SERVER_SETTINGS | limits.get(name, {})
    return tables


def _in_common_form(server: Json, setup: WorkerSetup) -> Json:
    """Return a server with each variable that Codex would pass to it written as `${NAME}`."""
    names = (each.get("name") if isinstance(each, dict) else each for each in server.get("env_vars", []))
    env = {name: f"${{{name}}}" for name in names if name in setup.caller_env or name in setup.granted_env}
    headers = {header: f"${{{name}}}" for header, name in server.get("env_http_headers", {}).items()}
    if name := server.get("bearer_token_env_var"):
        headers["Authorization"] = f"Bearer ${{{name}}}"
    headers = {**server.get("headers", {}), **server.get("http_headers", {}), **headers}
    return {**server, "env": {**env, **server.get("env", {})}, "headers": headers}
