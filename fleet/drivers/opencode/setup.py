"""Configures an OpenCode worker from the user's own settings."""

from __future__ import annotations

import json
import os
import re
import secrets
from pathlib import Path

import fleet.old_daemon  # noqa: F401
from fleet.config.syntax import merge, with_each_text
from fleet.drivers.editable_settings import is_restricted
from fleet.drivers.mcp_servers import offer_servers
from fleet.drivers.opencode import credentials, project_config, user_config
from fleet.drivers.role_limits import allowed_tools, check_options, check_role_keys, hook_script
from fleet.drivers.settings_files import read_json
from fleet.drivers.worker_setup import WorkerSetup
from fleet.wire import Json

_XDG_FOLDERS = {"XDG_CACHE_HOME": ".cache", "XDG_DATA_HOME": ".local/share", "XDG_STATE_HOME": ".local/state"}
_OWN_VARIABLES = (
    "OPENCODE_CONFIG_CONTENT",
    "OPENCODE_MODELS_PATH",
    "OPENCODE_SERVER_PASSWORD",
    "XDG_CONFIG_HOME",
    "npm_config_fetch_retries",
    *_XDG_FOLDERS,
)

_DAY_MILLISECONDS = 86_400_000
_PACKAGE_SPEC = re.compile(r"(@[\w.-]+/)?\w[\w.-]*([@:].+)?")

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
    check_options(setup)
    check_role_keys(setup)
    folders = {
        name: Path(setup.caller_env.get(name) or setup.home / default, "opencode")
        for name, default in _XDG_FOLDERS.items()
    }
    setup.hidden += folders.values()
    of_user = user_config.carry_user_config(setup)
    config = of_user.settings
    setup.options["recentModels"] = read_json(folders["XDG_STATE_HOME"] / "model.json").get("recent", [])
    # This comes before the project's config is merged, which must not choose hosts or keys.
    credentials.carry_credentials(setup, folders["XDG_DATA_HOME"] / "auth.json", of_user)
    project = project_config.carry_project_config(setup)

    overrides = merge(project.guards, of_user.final_guards)
    shell = str(setup.write("shell/bash", _SHELL_SCRIPT))
    merge(overrides, {"shell": shell, "share": "disabled", "snapshot": False, "permission": {"question": "deny"}})
    _carry_servers(setup, config, project.servers, overrides)
    _carry_role(setup, overrides)
    _name_general_asking(setup, config)
    user_config.merge_layer(config, project.missing)
    user_config.add_moved_rules(setup, config)
    user_config.add_moved_rules(setup, overrides)
    setup.write("opencode.json", json.dumps(config))
    setup.env |= {name: str(setup.state_folder / name.split("_")[1].lower()) for name in _XDG_FOLDERS}
    setup.env |= {"OPENCODE_CONFIG_CONTENT": json.dumps(overrides), "OPENCODE_SERVER_PASSWORD": secrets.token_hex(24)}
    if config.get("shell"):
        setup.env["AGENT_FLEET_SHELL"] = config["shell"]
    if setup.has_closed_network:  # Otherwise its catalogue would be reported as a host that the worker needed.
        setup.env["OPENCODE_DISABLE_MODELS_FETCH"] = "1"
        setup.env["npm_config_fetch_retries"] = "0"  # Otherwise a plugin makes the start wait a minute for npm.
    if (catalogue := folders["XDG_CACHE_HOME"] / "models.json").exists():
        setup.env["OPENCODE_MODELS_PATH"] = str(catalogue.resolve())
        setup.shown.append(catalogue)
    _carry_plugin_library(setup)
    _carry_installed_packages(setup, folders["XDG_CACHE_HOME"], config, project.packages)


def _name_general_asking(setup: WorkerSetup, config: Json) -> None:
    """Tell the user that a worker approves its own calls where a rule asks before every use of a tool.

    asking.py gives the reason.
    """
    permission = user_config.guards_of(config).get("permission", {})
    actions = {tool: rules.get("*") if isinstance(rules, dict) else rules for tool, rules in permission.items()}
    if tools := [tool for tool, action in actions.items() if action == "ask"]:
        what = f"your approval before each use of {', '.join(tools)}, since the sandbox decides"
        setup.leave_behind(what, "deny it, or limit the role's tools")


def _carry_role(setup: WorkerSetup, overrides: Json) -> None:
    """Add the role's tool limits, agent and hooks to the settings that override the user's config."""
    allowed = allowed_tools(setup, _TOOLS)
    if allowed is not None:
        allowed += [f"{name}_*" for name in setup.servers]
        if setup.role.skills:
            allowed.append("skill")
        # The config's rules hold for subagents too. The session's rules override them, and cover plugins' tools.
        all_tools = " ".join(_TOOLS.values()).split()
        overrides["permission"] |= {name: "deny" for name in all_tools if name not in allowed}
    setup.options["tools"] = allowed
    # OpenCode's searches run on a provider's servers, where the sandbox's network does not limit what they reach.
    denied = _TOOLS["web_fetch"].split() if setup.has_closed_network else []
    overrides["permission"] |= dict.fromkeys(denied, "deny")
    setup.options["deniedTools"] = denied
    if setup.role.native_agent:
        overrides["default_agent"] = setup.role.native_agent
    if setup.role.has_tool_hooks:
        overrides["plugin"] = [hook_script(setup).as_uri()]


def _carry_servers(setup: WorkerSetup, config: Json, of_project: Json, overrides: Json) -> None:
    """Replace the config's MCP servers with the worker's own, and turn off the project's other servers."""
    offer_servers(setup, _definitions(setup, of_project), origin="the project's config", of_repository=True)
    is_editable = any(setup.is_editable(file) for file in user_config.config_files(setup) if file.exists())
    offer_servers(
        setup, _definitions(setup, user_config.servers_of(config)), origin=setup.source, of_repository=is_editable
    )
    config["mcp"] = {
        name: {**_server_settings(server), "enabled": True, "timeout": _DAY_MILLISECONDS}
        for name, server in setup.servers.items()
    }
    overrides["mcp"] = {name: config["mcp"].get(name, {"enabled": False}) for name in of_project}


def _definitions(setup: WorkerSetup, servers: Json) -> dict[str, Json]:
    """Return the entries of `mcp` that define a server which is on or asked for, in the form that all drivers use."""
    definitions = {}
    for name, entry in servers.items():
        is_on = entry.get("enabled", True) and not entry.get("disabled")
        if entry.keys() & {"command", "url"} and (is_on or name in setup.wanted_servers):
            program, *arguments = entry.get("command") or [None]
            server = {**entry, "command": program, "args": arguments, "env": entry.get("environment")}
            definitions[name] = with_each_text(server, lambda text: re.sub(r"\{env:(\w+)\}", r"${\1}", text))
    return definitions


def _server_settings(server: Json) -> Json:
    if "url" in server:
        return {"type": "remote", "url": server["url"], "headers": server.get("headers", {})}
    return {
        "type": "local",
        "command": [server["command"], *server.get("args", [])],
        "environment": server.get("env", {}),
    }


def _carry_installed_packages(setup: WorkerSetup, cache: Path, config: Json, of_project: list[str]) -> None:
    """Let the worker use the plugins and providers from npm that the user's OpenCode has already installed."""
    plugins = [*map(user_config.plugin_spec, config.get("plugin", [])), *of_project]
    providers = [provider["npm"] for provider in config.get("provider", {}).values() if provider.get("npm")]
    editable = next((file for file in user_config.config_files(setup) if is_restricted(setup, file)), None)
    for spec in (*plugins, *providers):
        # The project's config may name any package, so the name must not lead out of the folder of packages.
        if _PACKAGE_SPEC.fullmatch(spec) and ".." not in spec:
            for name in (spec, f"{spec}@latest"):
                if os.path.isdir(cache / "packages" / name / "node_modules"):
                    setup.show(cache / "packages" / name)
                    setup.links[f"../cache/opencode/packages/{name}"] = (cache / "packages" / name).resolve()
                    if spec in plugins:
                        package = cache / "packages" / name / "node_modules" / re.sub(r"(?<=.)@.*", "", spec)
                        origin = setup.project.users_root if spec in of_project else editable
                        user_config.carry_plugin_needs(setup, package, spec, origin=origin)


def _carry_plugin_library(setup: WorkerSetup) -> None:
    """Make OpenCode's plugin library seem installed, so that each new worker does not fetch it from npm."""
    if (setup.source / "node_modules").is_dir():
        setup.share("node_modules")
        setup.copy("package.json", "package-lock.json")
    else:
        package = {"dependencies": {"@opencode-ai/plugin": "*"}}
        setup.write("package.json", json.dumps(package))
        setup.write("package-lock.json", json.dumps({"packages": {"": package}}))
        setup.write("node_modules/.keep", "")
