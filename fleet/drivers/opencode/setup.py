"""What a worker gets of the user's OpenCode set-up."""

from __future__ import annotations

import json
import re
import secrets
from pathlib import Path

from fleet.config.syntax import merge, parse_json
from fleet.drivers.carry import Carried, read_json, read_settings
from fleet.drivers.opencode import login
from fleet.wire import Json

_XDG = {"XDG_CACHE_HOME": ".cache", "XDG_DATA_HOME": ".local/share", "XDG_STATE_HOME": ".local/state"}
_OURS = ("OPENCODE_CONFIG_CONTENT", "OPENCODE_MODELS_PATH", "OPENCODE_SERVER_PASSWORD", "XDG_CONFIG_HOME", *_XDG)

_TOOLS = {
    "fs_read": "read",
    "fs_list": "glob grep list",
    "fs_write": "edit",
    "execute_bash": "bash",
    "web_fetch": "webfetch websearch codesearch",
    "@builtin": "task todowrite skill lsp",
}

# Its commands would inherit the server's password, and folders that redirect git and others too. A plugin
# could clear them, but any plugin makes each start wait for npm.
_SHELL = f"""#!/bin/sh
unset {" ".join(_OURS)}
exec "${{AGENT_FLEET_SHELL:-bash}}" "$@"
"""


def carry_over(carried: Carried) -> None:
    carried.check_options()
    folders = {name: Path(carried.caller_env.get(name) or carried.home / at, "opencode") for name, at in _XDG.items()}
    carried.hidden += folders.values()
    config = _carry_config(carried)
    carried.write("opencode.json", json.dumps(config))

    shell = str(carried.write("shell/bash", _SHELL))
    overrides: Json = {"shell": shell, "share": "disabled", "snapshot": False, "permission": {"question": "deny"}}
    _carry_role(carried, overrides)
    carried.env |= {name: str(carried.state_folder / name.split("_")[1].lower()) for name in _XDG}
    carried.env |= {"OPENCODE_CONFIG_CONTENT": json.dumps(overrides), "OPENCODE_SERVER_PASSWORD": secrets.token_hex(24)}
    carried.env |= {"AGENT_FLEET_SHELL": config["shell"]} if config.get("shell") else {}
    if carried.has_closed_network:  # Or its catalogue would be reported as a host that the worker needed.
        carried.env["OPENCODE_DISABLE_MODELS_FETCH"] = "1"
    carried.options["recentModels"] = read_json(folders["XDG_STATE_HOME"] / "model.json").get("recent", [])
    if (catalogue := folders["XDG_CACHE_HOME"] / "models.json").exists():
        carried.env["OPENCODE_MODELS_PATH"] = str(catalogue.resolve())
        carried.shown.append(catalogue)
    _carry_login(carried, folders["XDG_DATA_HOME"] / "auth.json", config)

    carried.share("AGENTS.md", "agent*", "command*", "mode*", "plugin*/*", "tool*", "skill/*", "skills/*")
    carried.show_in_home(
        ".agents/skills", ".agents/skills/*", ".claude/CLAUDE.md", ".claude/skills", ".claude/skills/*"
    )
    _carry_packages(carried)


def _carry_role(carried: Carried, overrides: Json) -> None:
    if (allowed := carried.allowed_tools(_TOOLS)) is not None:
        allowed += [*(f"{name}_*" for name in carried.servers), *(["skill"] if carried.role.skills else [])]
        # The config's holds for subagents too. The session's is the last word, and covers plugins' tools.
        overrides["permission"] |= {name: "deny" for name in " ".join(_TOOLS.values()).split() if name not in allowed}
    carried.options["tools"] = allowed
    # Its searches run on a provider's servers, where the sandbox's network does not limit what they reach.
    denied = _TOOLS["web_fetch"].split() if carried.has_closed_network else []
    overrides["permission"] |= dict.fromkeys(denied, "deny")
    carried.options["deniedTools"] = denied
    if carried.role.native_agent:
        overrides["default_agent"] = carried.role.native_agent
    if carried.role.has_tool_hooks:
        overrides["plugin"] = [carried.hook_script().as_uri()]


def _server(server: Json) -> Json:
    if "url" in server:
        return {"type": "remote", "url": server["url"], "headers": server.get("headers", {})}
    return {
        "type": "local",
        "command": [server["command"], *server.get("args", [])],
        "environment": server.get("env", {}),
    }


def _carry_config(carried: Carried) -> Json:
    paths = [carried.source / name for name in ("config.json", "opencode.json", "opencode.jsonc")]
    paths += [Path(named)] if (named := carried.caller_env.get("OPENCODE_CONFIG")) else []
    config: Json = {}
    for path in paths:
        part = read_settings(path, lambda text: parse_json(_substitute(carried, text, path.parent)))  # noqa: B023
        merge(config, part)
    if inline := carried.caller_env.get("OPENCODE_CONFIG_CONTENT"):
        merge(config, parse_json(_substitute(carried, inline, carried.home)))
    config["mcp"] = {name: {**_server(server), "timeout": 86_400_000} for name, server in carried.servers.items()}
    for written in [*config.get("instructions", []), *config.get("skills", {}).get("paths", [])]:
        if written.startswith(("/", "~/")):  # Others are looked for in the repository, or are addresses.
            carried.shown += Path("/").glob(str(carried.path(written, carried.home)).lstrip("/"))
    return config


def _substitute(carried: Carried, text: str, folder: Path) -> str:
    """Fill in `{env:NAME}` and `{file:PATH}` here, where they can be read."""

    def value(match: re.Match[str]) -> str:
        if match.string[: match.start()].rpartition("\n")[2].lstrip().startswith("//"):
            return match[0]
        if match[1] == "env":
            return json.dumps(carried.caller_env.get(match[2], ""))[1:-1]
        return json.dumps(carried.path(match[2], folder).read_text().strip())[1:-1]

    return re.sub(r"\{(env|file):([^}]+)\}", value, text)


def _carry_login(carried: Carried, file: Path, config: Json) -> None:
    stored = read_json(file)
    urls = {
        n: each.get("options", {}).get("baseURL") or each.get("api") for n, each in config.get("provider", {}).items()
    }
    chosen = (carried.model or config.get("model", "")).partition("/")[0]
    carried.reach_provider(chosen, dict.fromkeys(stored) | urls, login.tokens(stored))
    if login.tokens(stored):
        carried.use_subscription(file)
        target = carried.login_folder / "auth.json"
    else:
        target = carried.write("stored-keys.json", json.dumps(stored))
    carried.links["../data/opencode/auth.json"] = target


def _carry_packages(carried: Carried) -> None:
    """Unless its plugin library seems to be installed, each new worker would fetch it from npm."""
    if (carried.source / "node_modules").is_dir():
        carried.share("node_modules")
        carried.copy("package.json", "package-lock.json")
    else:
        package = {"dependencies": {"@opencode-ai/plugin": "*"}}
        carried.write("package.json", json.dumps(package))
        carried.write("package-lock.json", json.dumps({"packages": {"": package}}))
        carried.write("node_modules/.keep", "")
