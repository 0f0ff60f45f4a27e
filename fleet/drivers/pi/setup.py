"""Configures a Pi worker from the user's own settings."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path

import fleet.old_daemon  # noqa: F401
from fleet.drivers.connection_settings import take_connection_variables
from fleet.drivers.pi import credentials, resources, servers
from fleet.drivers.pi.protocol import UPGRADE
from fleet.drivers.plugin_settings import carry_plugin_settings
from fleet.drivers.role_limits import allowed_tools, check_options, check_role_keys, hook_script
from fleet.drivers.settings_files import read_json
from fleet.drivers.worker_setup import WorkerSetup
from fleet.errors import ErrorCode, FleetError

_OLDEST_VERSION = [1, 1]
_COMPILE_CACHE = Path("/tmp/node-compile-cache")
_TOOLS = {"fs_read": "read", "fs_list": "grep find ls", "fs_write": "edit write", "execute_bash": "bash"}
_OWN_FILES = ("models.json", "models-store.json", "settings.json", "trust.json")


def configure_worker(setup: WorkerSetup) -> None:
    """Give the worker the user's settings, logins, instructions, skills and extensions, within the role's limits."""
    check_options(setup)
    check_role_keys(setup, "pi_extra_config_dirs")
    _check_version(setup)
    settings = read_json(setup.source / "settings.json")
    settings.pop("sessionDir", None)
    settings["cacheWarming"] = "off"  # Warming spends tokens while the worker is idle.
    if proxy := settings.pop("httpProxy", None):  # The sandbox decides which proxy Pi itself uses.
        unset = (name for name in ("HTTP_PROXY", "HTTPS_PROXY") if name not in setup.caller_env)
        take_connection_variables(setup, dict.fromkeys(unset, proxy), setup.source / "settings.json")
    credentials.carry_credentials(setup, settings.get("defaultProvider"))
    resources.carry_users_resources(setup, settings)
    if settings.get("extensions") or settings.get("packages") or any(setup.source.glob("extensions/*")):
        carry_plugin_settings(setup, _OWN_FILES)
    disabled_tools = resources.carry_project_resources(setup, settings)
    setup.options["defaultModel"] = settings.get("defaultModel")
    setup.write("settings.json", json.dumps(settings))
    servers.carry_servers(setup)
    _carry_role(setup, disabled_tools)
    instructions = resources.instruction_files(setup)
    if setup.instructions:
        instructions.append(setup.write("fleet-instructions.txt", setup.instructions))
    setup.options["instructionFiles"] = list(map(str, instructions))
    setup.copy("models-store.json")
    # What the user's own Pi has compiled saves each start a fifth of a second. No worker can write there.
    if _COMPILE_CACHE.is_dir() and _COMPILE_CACHE.lstat().st_uid == os.getuid():
        setup.shown.append(_COMPILE_CACHE)


def _carry_role(setup: WorkerSetup, disabled_tools: set[str]) -> None:
    """Give the worker the role's tool limits and hooks. The tools that the user has turned off stay off."""
    allowed = _allowed_tools(setup)
    if allowed is not None:  # This flag overrides the settings.
        setup.options["tools"] = ",".join([*(name for name in allowed if name not in disabled_tools), "mcp__*"])
    elif disabled_tools and setup.project.is_private:  # The workspace's own settings may be older than the user's.
        setup.options["tools"] = ",".join(f"-{name}" for name in sorted(disabled_tools))
    if setup.role.has_tool_hooks:
        setup.options["hooks"] = str(hook_script(setup))


def _allowed_tools(setup: WorkerSetup) -> list[str] | None:
    """Return the tools that both the role and the permission profile allow, or None if neither limits them."""
    of_role = allowed_tools(setup, _TOOLS)
    if of_role is None:
        return setup.native_tools or None
    return [name for name in of_role if not setup.native_tools or name in setup.native_tools]


def _check_version(setup: WorkerSetup) -> None:
    """Refuse a Pi that is too old. This reads its package.json, because `pi --version` takes as long as a start."""
    for folder in setup.command.resolve().parents[:3]:
        package = read_json(folder / "package.json")
        if package.get("name", "").endswith("/pi-coding-agent"):
            version = [int(number) for number in re.findall(r"\d+", package["version"])[:2]]
            if version < _OLDEST_VERSION:
                message = (
                    f"cannot drive Pi {package['version']}: it is older than {'.'.join(map(str, _OLDEST_VERSION))}"
                )
                raise FleetError(ErrorCode.HARNESS_TOO_OLD, message, f"upgrade it: {UPGRADE}")
            return
