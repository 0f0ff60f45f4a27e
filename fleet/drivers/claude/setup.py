"""What a worker gets of the user's Claude Code set-up."""

from __future__ import annotations

import json
import os
import shlex
import subprocess
from collections.abc import Mapping
from pathlib import Path

from fleet.drivers.carry import Carried, read_json
from fleet.drivers.claude import login
from fleet.errors import FleetError
from fleet.wire import Json

_CLOUDS = {
    "CLAUDE_CODE_USE_BEDROCK": ("AWS_",),
    "CLAUDE_CODE_USE_VERTEX": ("CLOUD_ML_", "VERTEX_", "GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT"),
    "CLAUDE_CODE_USE_FOUNDRY": (),
}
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
_KEYS = (*_CLOUDS, "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY")


def carry_over(carried: Carried) -> None:
    carried.check_options("mcpServers", "tools")
    settings = read_json(carried.source / "settings.json")
    moved = "CLAUDE_CONFIG_DIR" in carried.caller_env
    account = read_json((carried.source if moved else carried.home) / ".claude.json")
    _carry_login(carried, settings, account)
    carried.endpoints = [_endpoint({**carried.caller_env, **settings.get("env", {})})]
    for variable in ("CLAUDE_CONFIG_DIR", login.FOLDER_VARIABLE):
        settings.get("env", {}).pop(variable, None)
    # The sandbox decides which proxy the worker uses. These still count, as the user's own.
    proxies = [name for name in settings.get("env", {}) if name.lower().endswith("_proxy")]
    carried.proxy_variables = {name: str(settings["env"].pop(name)) for name in proxies}
    certificates = (value for name, value in settings.get("env", {}).items() if "_CERT" in name or "CLIENT_KEY" in name)
    carried.shown += [Path(value) for value in certificates if value.startswith("/")]
    if carried.is_for_a_person:
        settings["skipDangerousModePermissionPrompt"] = True
    if carried.has_closed_network or not carried.profile.get("mcpServers"):
        settings["disableClaudeAiConnectors"] = True
    if carried.has_closed_network:  # Or its telemetry would be reported as a connection that the worker needed.
        carried.env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
    carried.write("settings.json", json.dumps(settings))
    servers = dict(account.get("mcpServers", {})) if carried.profile.get("mcpServers") else {}
    for name, server in carried.servers.items():
        servers[name] = {"type": "http" if "url" in server else "stdio", **server, "alwaysLoad": True}
    _carry_role(carried)
    if servers:
        carried.options["mcpConfig"] = str(carried.write("mcp.json", json.dumps({"mcpServers": servers})))

    carried.share("*.md", "*.sh", "rules", "skills/*", "agents", "commands", "hooks", "scripts", "output-styles")
    carried.share_imports(carried.source / "CLAUDE.md")
    _carry_plugins(carried)
    if os.getuid() == 0:  # It refuses to run unattended as root without this.
        carried.env["IS_SANDBOX"] = "1"


def _carry_role(carried: Carried) -> None:
    lists = [each for each in (carried.allowed_tools(_TOOLS), carried.profile.get("tools")) if each is not None]
    flags = {"agent": carried.role.native_agent} if carried.role.native_agent else {}
    if lists:
        lists[0] = [*lists[0], *(["Skill"] if carried.role.skills else [])]
        flags["tools"] = ",".join(name for name in lists[0] if name in lists[-1])
    if carried.has_closed_network:
        flags["disallowedTools"] = ",".join(_PROVIDER_TOOLS)
    if carried.role.has_tool_hooks:
        # On the command line, where the repository's own settings can't turn them off.
        settings = {"disableAllHooks": False, "hooks": carried.command_hooks()}
        flags["settings"] = str(carried.write("fleet-hooks.json", json.dumps(settings)))
    carried.options["flags"] = flags


def _endpoint(env: Mapping[str, str]) -> str:
    region = env.get("CLOUD_ML_REGION", "global")
    usual = {
        "BEDROCK": f"bedrock-runtime.{env.get('AWS_REGION', 'us-east-1')}.amazonaws.com",
        "VERTEX": f"{region}-aiplatform.googleapis.com".removeprefix("global-"),
        "FOUNDRY": f"{env.get('ANTHROPIC_FOUNDRY_RESOURCE')}.services.ai.azure.com",
    }
    for cloud, host in usual.items():
        if env.get(f"CLAUDE_CODE_USE_{cloud}"):
            return env.get(f"ANTHROPIC_{cloud}_BASE_URL") or f"https://{host}"
    return env.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com"


def _carry_login(carried: Carried, settings: Json, account: Json) -> None:
    env = {**carried.caller_env, **settings.get("env", {})}
    for switch, prefixes in _CLOUDS.items():
        if env.get(switch):
            carried.pass_env(name for name in env if name.startswith(prefixes))
    file = Path(env.get(login.FOLDER_VARIABLE) or carried.source, login.FILE_NAME)
    has_subscription = login.tokens(read_json(file))
    # In the order in which Claude Code itself prefers them.
    key_source = next((name for name in _KEYS if env.get(name)), None)
    if helper := settings.get("apiKeyHelper"):
        key_file = carried.fetch_key(["/bin/sh", "-c", helper], f"apiKeyHelper in {carried.source}/settings.json")
        settings["apiKeyHelper"], key_source = shlex.join(["cat", str(key_file)]), key_source or "apiKeyHelper"
    if key_source:
        if has_subscription or env.get("CLAUDE_CODE_OAUTH_TOKEN"):
            carried.displaces_subscription(key_source)
    elif env.get("CLAUDE_CODE_OAUTH_TOKEN"):
        carried.billing = "subscription"
    elif has_subscription:
        _carry_subscription(carried, file)
    elif key := account.get("primaryApiKey"):
        carried.env["ANTHROPIC_API_KEY"] = key


def _carry_subscription(carried: Carried, file: Path) -> None:
    try:
        carried.use_subscription(file)
        if os.getuid() == 0:
            problem: str | None = "nothing can keep root from refreshing it"
        else:
            problem = login.why_it_is_unsafe(carried.command, carried.caller_env.get("PATH", os.defpath))
    except (OSError, subprocess.TimeoutExpired) as error:
        problem = str(error)
    if problem:
        hint = "run `claude setup-token` once and put the result in CLAUDE_CODE_OAUTH_TOKEN, or set ANTHROPIC_API_KEY"
        raise FleetError("auth", f"cannot share your Claude subscription with a worker safely: {problem}", hint)
    carried.env[login.FOLDER_VARIABLE] = str(carried.login_folder)


def _carry_plugins(carried: Carried) -> None:
    """Plugins hold skills too. Their indexes get rewritten, so those are copies that name the user's folders."""
    if not (installed := read_json(carried.source / "plugins/installed_plugins.json")):
        return
    marketplaces = read_json(carried.source / "plugins/known_marketplaces.json")
    for marketplace in marketplaces.values():
        marketplace["autoUpdate"] = False
        carried.shown.append(carried.path(marketplace["installLocation"], carried.source))
    carried.shown.append(carried.source / "plugins/cache")
    carried.write("plugins/installed_plugins.json", json.dumps(installed))
    carried.write("plugins/known_marketplaces.json", json.dumps(marketplaces))
