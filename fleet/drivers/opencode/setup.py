"""What a worker gets of the user's OpenCode set-up."""

from __future__ import annotations

import json
import re
import secrets
from pathlib import Path

import fleet.old_daemon  # noqa: F401
from fleet.config.syntax import merge, parse_json
from fleet.drivers.opencode import login
from fleet.drivers.worker_setup import WorkerSetup, read_json, read_settings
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


def configure_worker(setup: WorkerSetup) -> None:
    setup.check_options()
    folders = {name: Path(setup.caller_env.get(name) or setup.home / at, "opencode") for name, at in _XDG.items()}
    setup.hidden += folders.values()
    config = _carry_config(setup)
    setup.write("opencode.json", json.dumps(config))

    shell = str(setup.write("shell/bash", _SHELL))
    overrides: Json = {"shell": shell, "share": "disabled", "snapshot": False, "permission": {"question": "deny"}}
    _carry_role(setup, overrides)
    setup.env |= {name: str(setup.state_folder / name.split("_")[1].lower()) for name in _XDG}
    setup.env |= {"OPENCODE_CONFIG_CONTENT": json.dumps(overrides), "OPENCODE_SERVER_PASSWORD": secrets.token_hex(24)}
    setup.env |= {"AGENT_FLEET_SHELL": config["shell"]} if config.get("shell") else {}
    if setup.has_closed_network:  # Or its catalogue would be reported as a host that the worker needed.
        setup.env["OPENCODE_DISABLE_MODELS_FETCH"] = "1"
    setup.options["recentModels"] = read_json(folders["XDG_STATE_HOME"] / "model.json").get("recent", [])
    if (catalogue := folders["XDG_CACHE_HOME"] / "models.json").exists():
        setup.env["OPENCODE_MODELS_PATH"] = str(catalogue.resolve())
        setup.shown.append(catalogue)
    _carry_login(setup, folders["XDG_DATA_HOME"] / "auth.json", config)

    setup.share("AGENTS.md", "agent*", "command*", "mode*", "plugin*/*", "tool*", "skill/*", "skills/*")
    setup.show_in_home(".agents/skills", ".agents/skills/*", ".claude/CLAUDE.md", ".claude/skills", ".claude/skills/*")
    _carry_packages(setup)


def _carry_role(setup: WorkerSetup, overrides: Json) -> None:
    if (allowed := setup.allowed_tools(_TOOLS)) is not None:
        allowed += [*(f"{name}_*" for name in setup.servers), *(["skill"] if setup.role.skills else [])]
        # The config's holds for subagents too. The session's is the last word, and covers plugins' tools.
        overrides["permission"] |= {name: "deny" for name in " ".join(_TOOLS.values()).split() if name not in allowed}
    setup.options["tools"] = allowed
    # Its searches run on a provider's servers, where the sandbox's network does not limit what they reach.
    denied = _TOOLS["web_fetch"].split() if setup.has_closed_network else []
    overrides["permission"] |= dict.fromkeys(denied, "deny")
    setup.options["deniedTools"] = denied
    if setup.role.native_agent:
        overrides["default_agent"] = setup.role.native_agent
    if setup.role.has_tool_hooks:
        overrides["plugin"] = [setup.hook_script().as_uri()]


def _server(server: Json) -> Json:
    if "url" in server:
        return {"type": "remote", "url": server["url"], "headers": server.get("headers", {})}
    return {
        "type": "local",
        "command": [server["command"], *server.get("args", [])],
        "environment": server.get("env", {}),
    }


def _carry_config(setup: WorkerSetup) -> Json:
    paths = [setup.source / name for name in ("config.json", "opencode.json", "opencode.jsonc")]
    paths += [Path(named)] if (named := setup.caller_env.get("OPENCODE_CONFIG")) else []
    config: Json = {}
    for path in paths:
        part = read_settings(path, lambda text: parse_json(_substitute(setup, text, path.parent)))  # noqa: B023
        merge(config, part)
    if inline := setup.caller_env.get("OPENCODE_CONFIG_CONTENT"):
        merge(config, parse_json(_substitute(setup, inline, setup.home)))
    config["mcp"] = {name: {**_server(server), "timeout": 86_400_000} for name, server in setup.servers.items()}
    for written in [*config.get("instructions", []), *config.get("skills", {}).get("paths", [])]:
        if written.startswith(("/", "~/")):  # Others are looked for in the repository, or are addresses.
            setup.shown += Path("/").glob(str(setup.path(written, setup.home)).lstrip("/"))
    return config


def _substitute(setup: WorkerSetup, text: str, folder: Path) -> str:
    """Fill in `{env:NAME}` and `{file:PATH}` here, where they can be read."""

    def value(match: re.Match[str]) -> str:
        if match.string[: match.start()].rpartition("\n")[2].lstrip().startswith("//"):
            return match[0]
        if match[1] == "env":
            return json.dumps(setup.caller_env.get(match[2], ""))[1:-1]
        return json.dumps(setup.path(match[2], folder).read_text().strip())[1:-1]

    return re.sub(r"\{(env|file):([^}]+)\}", value, text)


def _carry_login(setup: WorkerSetup, file: Path, config: Json) -> None:
    stored = read_json(file)
    urls = {
        n: each.get("options", {}).get("baseURL") or each.get("api") for n, each in config.get("provider", {}).items()
    }
    chosen = (setup.model or config.get("model", "")).partition("/")[0]
    setup.reach_provider(chosen, dict.fromkeys(stored) | urls, login.tokens(stored))
    if login.tokens(stored):
        setup.use_subscription(file)
        target = setup.login_folder / "auth.json"
    else:
        target = setup.write("stored-keys.json", json.dumps(stored))
    setup.links["../data/opencode/auth.json"] = target


def _carry_packages(setup: WorkerSetup) -> None:
    """Unless its plugin library seems to be installed, each new worker would fetch it from npm."""
    if (setup.source / "node_modules").is_dir():
        setup.share("node_modules")
        setup.copy("package.json", "package-lock.json")
    else:
        package = {"dependencies": {"@opencode-ai/plugin": "*"}}
        setup.write("package.json", json.dumps(package))
        setup.write("package-lock.json", json.dumps({"packages": {"": package}}))
        setup.write("node_modules/.keep", "")
