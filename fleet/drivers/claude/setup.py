"""What a worker gets of the user's Claude Code set-up."""

from __future__ import annotations

import json
import os
import shlex

from fleet.drivers.carry import Carried, read_json
from fleet.errors import FleetError
from fleet.wire import Json

_CLOUDS = {
    "CLAUDE_CODE_USE_BEDROCK": ("AWS_",),
    "CLAUDE_CODE_USE_VERTEX": ("CLOUD_ML_", "VERTEX_", "GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT"),
    "CLAUDE_CODE_USE_FOUNDRY": (),
}
_LOGINS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", *_CLOUDS)


def carry_over(carried: Carried) -> None:
    settings = read_json(carried.source / "settings.json")
    moved = "CLAUDE_CONFIG_DIR" in carried.caller_env
    account = read_json((carried.source if moved else carried.home) / ".claude.json")
    settings.get("env", {}).pop("CLAUDE_CONFIG_DIR", None)
    _carry_login(carried, settings, account)
    carried.write("settings.json", json.dumps(settings))
    if carried.profile.get("mcpServers"):
        path = carried.write("mcp.json", json.dumps({"mcpServers": account.get("mcpServers", {})}))
        carried.options["mcpConfig"] = str(path)

    carried.share("*.md", "*.sh", "rules", "skills/*", "agents", "commands", "hooks", "scripts", "output-styles")
    carried.share_imports(carried.source / "CLAUDE.md")
    _carry_plugins(carried)
    if os.getuid() == 0:  # It refuses to run unattended as root without this.
        carried.env["IS_SANDBOX"] = "1"


def _carry_login(carried: Carried, settings: Json, account: Json) -> None:
    env = {**carried.caller_env, **settings.get("env", {})}
    for switch, prefixes in _CLOUDS.items():
        if env.get(switch):
            carried.pass_env(name for name in env if name.startswith(prefixes))
    if helper := settings.get("apiKeyHelper"):
        key_file = carried.fetch_key(["/bin/sh", "-c", helper], f"apiKeyHelper in {carried.source}/settings.json")
        settings["apiKeyHelper"] = shlex.join(["cat", str(key_file)])
    elif any(env.get(name) for name in _LOGINS):
        pass
    elif key := account.get("primaryApiKey"):
        carried.env["ANTHROPIC_API_KEY"] = key
    elif (carried.source / ".credentials.json").exists():
        raise FleetError(
            "auth",
            "cannot give a worker your Claude subscription login: a copy of its refresh token would log you out",
            "set ANTHROPIC_API_KEY, or run `claude setup-token` once and put the result in CLAUDE_CODE_OAUTH_TOKEN",
        )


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
