"""What a worker gets of the user's Claude Code set-up."""

from __future__ import annotations

import json
import os
import shlex
import subprocess
from collections.abc import Mapping
from pathlib import Path

import fleet.old_daemon  # noqa: F401
from fleet.drivers.claude import login
from fleet.drivers.worker_setup import WorkerSetup, read_json
from fleet.errors import ErrorCode, FleetError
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


def configure_worker(setup: WorkerSetup) -> None:
    setup.check_options("mcpServers", "tools")
    settings = read_json(setup.source / "settings.json")
    moved = "CLAUDE_CONFIG_DIR" in setup.caller_env
    account = read_json((setup.source if moved else setup.home) / ".claude.json")
    _carry_login(setup, settings, account)
    setup.endpoints = [_endpoint({**setup.caller_env, **settings.get("env", {})})]
    for variable in ("CLAUDE_CONFIG_DIR", login.FOLDER_VARIABLE):
        settings.get("env", {}).pop(variable, None)
    # The sandbox decides which proxy the worker uses. These still count, as the user's own.
    proxies = [name for name in settings.get("env", {}) if name.lower().endswith("_proxy")]
    setup.proxy_variables = {name: str(settings["env"].pop(name)) for name in proxies}
    certificates = (value for name, value in settings.get("env", {}).items() if "_CERT" in name or "CLIENT_KEY" in name)
    setup.shown += [Path(value) for value in certificates if value.startswith("/")]
    if setup.is_for_a_person:
        settings["skipDangerousModePermissionPrompt"] = True
    if setup.has_closed_network or not setup.profile.get("mcpServers"):
        settings["disableClaudeAiConnectors"] = True
    if setup.has_closed_network:  # Or its telemetry would be reported as a connection that the worker needed.
        setup.env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
    setup.write("settings.json", json.dumps(settings))
    servers = dict(account.get("mcpServers", {})) if setup.profile.get("mcpServers") else {}
    for name, server in setup.servers.items():
        servers[name] = {"type": "http" if "url" in server else "stdio", **server, "alwaysLoad": True}
    _carry_role(setup)
    if servers:
        setup.options["mcpConfig"] = str(setup.write("mcp.json", json.dumps({"mcpServers": servers})))

    setup.share("*.md", "*.sh", "rules", "skills/*", "agents", "commands", "hooks", "scripts", "output-styles")
    setup.share_imports(setup.source / "CLAUDE.md")
    _carry_plugins(setup)
    if os.getuid() == 0:  # It refuses to run unattended as root without this.
        setup.env["IS_SANDBOX"] = "1"


def _carry_role(setup: WorkerSetup) -> None:
    lists = [each for each in (setup.allowed_tools(_TOOLS), setup.profile.get("tools")) if each is not None]
    flags = {"agent": setup.role.native_agent} if setup.role.native_agent else {}
    if lists:
        lists[0] = [*lists[0], *(["Skill"] if setup.role.skills else [])]
        flags["tools"] = ",".join(name for name in lists[0] if name in lists[-1])
    if setup.has_closed_network:
        flags["disallowedTools"] = ",".join(_PROVIDER_TOOLS)
    if setup.role.has_tool_hooks:
        # On the command line, where the repository's own settings can't turn them off.
        settings = {"disableAllHooks": False, "hooks": setup.command_hooks()}
        flags["settings"] = str(setup.write("fleet-hooks.json", json.dumps(settings)))
    setup.options["flags"] = flags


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


def _carry_login(setup: WorkerSetup, settings: Json, account: Json) -> None:
    env = {**setup.caller_env, **settings.get("env", {})}
    for switch, prefixes in _CLOUDS.items():
        if env.get(switch):
            setup.pass_env(name for name in env if name.startswith(prefixes))
    file = Path(env.get(login.FOLDER_VARIABLE) or setup.source, login.FILE_NAME)
    has_subscription = login.tokens(read_json(file))
    # In the order in which Claude Code itself prefers them.
    key_source = next((name for name in _KEYS if env.get(name)), None)
    if helper := settings.get("apiKeyHelper"):
        key_file = setup.fetch_key(["/bin/sh", "-c", helper], f"apiKeyHelper in {setup.source}/settings.json")
        settings["apiKeyHelper"], key_source = shlex.join(["cat", str(key_file)]), key_source or "apiKeyHelper"
    if key_source:
        if has_subscription or env.get("CLAUDE_CODE_OAUTH_TOKEN"):
            setup.displaces_subscription(key_source)
    elif env.get("CLAUDE_CODE_OAUTH_TOKEN"):
        setup.billing = "subscription"
    elif has_subscription:
        _carry_subscription(setup, file)
    elif key := account.get("primaryApiKey"):
        setup.env["ANTHROPIC_API_KEY"] = key


def _carry_subscription(setup: WorkerSetup, file: Path) -> None:
    try:
        setup.use_subscription(file)
        if os.getuid() == 0:
            problem: str | None = "nothing can keep root from refreshing it"
        else:
            problem = login.why_it_is_unsafe(setup.command, setup.caller_env.get("PATH", os.defpath))
    except (OSError, subprocess.TimeoutExpired) as error:
        problem = str(error)
    if problem:
        hint = "run `claude setup-token` once and put the result in CLAUDE_CODE_OAUTH_TOKEN, or set ANTHROPIC_API_KEY"
        raise FleetError(ErrorCode.AUTH, f"cannot share your Claude subscription with a worker safely: {problem}", hint)
    setup.env[login.FOLDER_VARIABLE] = str(setup.login_folder)


def _carry_plugins(setup: WorkerSetup) -> None:
    """Plugins hold skills too. Their indexes get rewritten, so those are copies that name the user's folders."""
    if not (installed := read_json(setup.source / "plugins/installed_plugins.json")):
        return
    marketplaces = read_json(setup.source / "plugins/known_marketplaces.json")
    for marketplace in marketplaces.values():
        marketplace["autoUpdate"] = False
        setup.shown.append(setup.path(marketplace["installLocation"], setup.source))
    setup.shown.append(setup.source / "plugins/cache")
    setup.write("plugins/installed_plugins.json", json.dumps(installed))
    setup.write("plugins/known_marketplaces.json", json.dumps(marketplaces))
