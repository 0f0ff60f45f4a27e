"""What a worker gets of the user's Pi set-up."""

from __future__ import annotations

import json
import os
import re
import shlex
from pathlib import Path

from fleet.drivers.carry import Carried, read_json
from fleet.drivers.pi import login
from fleet.drivers.pi.protocol import UPGRADE
from fleet.errors import FleetError
from fleet.wire import Json

_OLDEST = [1, 1]
_COMPILE_CACHE = Path("/tmp/node-compile-cache")
_TOOLS = {"fs_read": "read", "fs_list": "grep find ls", "fs_write": "edit write", "execute_bash": "bash"}
_RESOURCES = ("extensions", "packages", "prompts", "skills")


def carry_over(carried: Carried) -> None:
    carried.check_options()
    _check_version(carried)
    settings = read_json(carried.source / "settings.json")
    settings.pop("sessionDir", None)
    settings["cacheWarming"] = "off"  # It spends tokens while the worker is idle.
    for folder in (carried.path(written, carried.home) for written in carried.role.pi_extra_config_dirs):
        kinds = [kind for kind in _RESOURCES if (folder / kind).is_dir()]
        if not kinds:
            carried.warnings.append(f"the role's pi_extra_config_dirs names {folder}, which has none of Pi's resources")
        for kind in kinds:
            settings[kind] = [*settings.get(kind, []), str(folder / kind)]
    for kind in settings.keys() & _RESOURCES:
        settings[kind] = [_carry_resource(carried, entry) for entry in settings[kind]]
    carried.options["defaultModel"] = settings.get("defaultModel")
    carried.write("settings.json", json.dumps(settings))
    _carry_providers(carried, carried.model.partition("/")[0] if carried.model else settings.get("defaultProvider"))
    _carry_role(carried)
    if carried.instructions:
        carried.options["instructionsFile"] = str(carried.write("fleet-instructions.txt", carried.instructions))
    carried.copy("models-store.json")
    carried.share("*.md", "*.MD", "bin", "extensions/*", "git", "npm", "prompts", "skills/*")
    carried.show_in_home(".agents/skills", ".agents/skills/*")
    # What the user's own Pi has compiled saves each start a fifth of a second. No worker can write there.
    if _COMPILE_CACHE.is_dir() and _COMPILE_CACHE.lstat().st_uid == os.getuid():
        carried.shown.append(_COMPILE_CACHE)


def _carry_role(carried: Carried) -> None:
    lists = [each for each in (carried.allowed_tools(_TOOLS), carried.pi_tools or None) if each is not None]
    if lists:
        carried.options["tools"] = ",".join([*(name for name in lists[0] if name in lists[-1]), "mcp__*"])
    servers = {name: {**server, "exposure": "direct", "timeout": 86400} for name, server in carried.servers.items()}
    carried.write("mcp.json", json.dumps({"mcpServers": servers}))
    if carried.role.has_tool_hooks:
        carried.options["hooks"] = str(carried.hook_script())


def _check_version(carried: Carried) -> None:
    """From its package, because `pi --version` takes as long as starting it."""
    for folder in carried.command.resolve().parents[:3]:
        package = read_json(folder / "package.json")
        if package.get("name", "").endswith("/pi-coding-agent"):
            if [int(number) for number in re.findall(r"\d+", package["version"])[:2]] < _OLDEST:
                message = f"cannot drive Pi {package['version']}: it is older than {'.'.join(map(str, _OLDEST))}"
                raise FleetError("harness_too_old", message, f"upgrade it: {UPGRADE}")
            return


def _carry_resource(carried: Carried, entry: str | Json) -> str | Json:
    """A path in the settings is relative to the user's folder, which the worker's is not."""
    if isinstance(entry, dict):
        return {**entry, "source": _carry_resource(carried, entry["source"])}
    sign = entry[:1] if entry[:1] in "!+-" else ""
    path = carried.path(entry.removeprefix(sign), carried.source)
    if not path.exists():
        return entry
    carried.shown.append(path)
    return f"{sign}{path.resolve()}"


def _carry_providers(carried: Carried, chosen: str | None) -> None:
    models = read_json(carried.source / "models.json")
    stored = read_json(carried.source / "auth.json")
    keys = {provider: entry for provider, entry in stored.items() if entry.get("type") != "oauth"}
    models, keys = _resolve(carried, models), _resolve(carried, keys)
    if subscriptions := login.tokens(stored):
        carried.use_subscription(carried.source / "auth.json")
    urls = {name: provider.get("baseUrl") for name, provider in models.get("providers", {}).items()}
    carried.reach_provider(chosen, dict.fromkeys(keys) | urls, subscriptions)
    for provider in subscriptions:
        command = shlex.join(["cat", str(login.token_file(carried.login_folder, provider))])
        models.setdefault("providers", {}).setdefault(provider, {})["apiKey"] = f"!{command}"
    carried.write("auth.json", json.dumps(keys))
    if models:
        carried.write("models.json", json.dumps(models))


def _resolve(carried: Carried, settings: Json, *, all_are_keys: bool = False) -> Json:
    """Make keys and headers that name a variable or a command work in the sandbox."""
    resolved = dict(settings)
    for name, value in settings.items():
        if isinstance(value, dict):
            resolved[name] = _resolve(carried, value, all_are_keys=name == "headers")
        elif isinstance(value, list):
            resolved[name] = [_resolve(carried, item) if isinstance(item, dict) else item for item in value]
        elif isinstance(value, str) and (all_are_keys or name in ("apiKey", "key")):
            if value.startswith("!"):
                path = carried.fetch_key(["/bin/sh", "-c", value[1:]], f"a key command in {carried.source}")
                resolved[name] = "!" + shlex.join(["cat", str(path)])
            else:
                carried.pass_env(re.findall(r"\$\{?(\w+)", value))
    return resolved
