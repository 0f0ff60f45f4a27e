"""What a worker gets of the user's Pi set-up."""

from __future__ import annotations

import json
import os
import re
import shlex
from pathlib import Path

import fleet.old_daemon  # noqa: F401
from fleet.drivers.pi import login
from fleet.drivers.pi.protocol import UPGRADE
from fleet.drivers.worker_setup import WorkerSetup, read_json
from fleet.errors import ErrorCode, FleetError
from fleet.wire import Json

_OLDEST = [1, 1]
_COMPILE_CACHE = Path("/tmp/node-compile-cache")
_TOOLS = {"fs_read": "read", "fs_list": "grep find ls", "fs_write": "edit write", "execute_bash": "bash"}
_RESOURCES = ("extensions", "packages", "prompts", "skills")


def configure_worker(setup: WorkerSetup) -> None:
    setup.check_options()
    _check_version(setup)
    settings = read_json(setup.source / "settings.json")
    settings.pop("sessionDir", None)
    settings["cacheWarming"] = "off"  # It spends tokens while the worker is idle.
    for folder in (setup.path(written, setup.home) for written in setup.role.pi_extra_config_dirs):
        kinds = [kind for kind in _RESOURCES if (folder / kind).is_dir()]
        if not kinds:
            setup.warnings.append(f"the role's pi_extra_config_dirs names {folder}, which has none of Pi's resources")
        for kind in kinds:
            settings[kind] = [*settings.get(kind, []), str(folder / kind)]
    for kind in settings.keys() & _RESOURCES:
        settings[kind] = [_carry_resource(setup, entry) for entry in settings[kind]]
    setup.options["defaultModel"] = settings.get("defaultModel")
    setup.write("settings.json", json.dumps(settings))
    _carry_providers(setup, setup.model.partition("/")[0] if setup.model else settings.get("defaultProvider"))
    _carry_role(setup)
    if setup.instructions:
        setup.options["instructionsFile"] = str(setup.write("fleet-instructions.txt", setup.instructions))
    setup.copy("models-store.json")
    setup.share("*.md", "*.MD", "bin", "extensions/*", "git", "npm", "prompts", "skills/*")
    setup.show_in_home(".agents/skills", ".agents/skills/*")
    # What the user's own Pi has compiled saves each start a fifth of a second. No worker can write there.
    if _COMPILE_CACHE.is_dir() and _COMPILE_CACHE.lstat().st_uid == os.getuid():
        setup.shown.append(_COMPILE_CACHE)


def _carry_role(setup: WorkerSetup) -> None:
    lists = [each for each in (setup.allowed_tools(_TOOLS), setup.native_tools or None) if each is not None]
    if lists:
        setup.options["tools"] = ",".join([*(name for name in lists[0] if name in lists[-1]), "mcp__*"])
    servers = {name: {**server, "exposure": "direct", "timeout": 86400} for name, server in setup.servers.items()}
    setup.write("mcp.json", json.dumps({"mcpServers": servers}))
    if setup.role.has_tool_hooks:
        setup.options["hooks"] = str(setup.hook_script())


def _check_version(setup: WorkerSetup) -> None:
    """From its package, because `pi --version` takes as long as starting it."""
    for folder in setup.command.resolve().parents[:3]:
        package = read_json(folder / "package.json")
        if package.get("name", "").endswith("/pi-coding-agent"):
            if [int(number) for number in re.findall(r"\d+", package["version"])[:2]] < _OLDEST:
                message = f"cannot drive Pi {package['version']}: it is older than {'.'.join(map(str, _OLDEST))}"
                raise FleetError(ErrorCode.HARNESS_TOO_OLD, message, f"upgrade it: {UPGRADE}")
            return


def _carry_resource(setup: WorkerSetup, entry: str | Json) -> str | Json:
    """A path in the settings is relative to the user's folder, which the worker's is not."""
    if isinstance(entry, dict):
        return {**entry, "source": _carry_resource(setup, entry["source"])}
    sign = entry[:1] if entry[:1] in "!+-" else ""
    path = setup.path(entry.removeprefix(sign), setup.source)
    if not path.exists():
        return entry
    setup.shown.append(path)
    return f"{sign}{path.resolve()}"


def _carry_providers(setup: WorkerSetup, chosen: str | None) -> None:
    models = read_json(setup.source / "models.json")
    stored = read_json(setup.source / "auth.json")
    keys = {provider: entry for provider, entry in stored.items() if entry.get("type") != "oauth"}
    models, keys = _resolve(setup, models), _resolve(setup, keys)
    if subscriptions := login.tokens(stored):
        setup.use_subscription(setup.source / "auth.json")
    urls = {name: provider.get("baseUrl") for name, provider in models.get("providers", {}).items()}
    setup.reach_provider(chosen, dict.fromkeys(keys) | urls, subscriptions)
    for provider in subscriptions:
        command = shlex.join(["cat", str(login.token_file(setup.login_folder, provider))])
        models.setdefault("providers", {}).setdefault(provider, {})["apiKey"] = f"!{command}"
    setup.write("auth.json", json.dumps(keys))
    if models:
        setup.write("models.json", json.dumps(models))


def _resolve(setup: WorkerSetup, settings: Json, *, all_are_keys: bool = False) -> Json:
    """Make keys and headers that name a variable or a command work in the sandbox."""
    resolved = dict(settings)
    for name, value in settings.items():
        if isinstance(value, dict):
            resolved[name] = _resolve(setup, value, all_are_keys=name == "headers")
        elif isinstance(value, list):
            resolved[name] = [_resolve(setup, item) if isinstance(item, dict) else item for item in value]
        elif isinstance(value, str) and (all_are_keys or name in ("apiKey", "key")):
            if value.startswith("!"):
                path = setup.fetch_key(["/bin/sh", "-c", value[1:]], f"a key command in {setup.source}")
                resolved[name] = "!" + shlex.join(["cat", str(path)])
            else:
                setup.pass_env(re.findall(r"\$\{?(\w+)", value))
    return resolved
