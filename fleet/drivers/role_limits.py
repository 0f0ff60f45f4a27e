"""Translates a role's tool limits and hooks for a harness, and checks the settings that only one harness reads."""

from __future__ import annotations

import json
import shlex
from collections.abc import Mapping
from pathlib import Path

from fleet.drivers.worker_setup import WorkerSetup
from fleet.errors import ErrorCode, FleetError
from fleet.paths import data_folder
from fleet.roles import tools
from fleet.roles.harness_keys import harness_specific_keys
from fleet.wire import Json


def check_role_keys(setup: WorkerSetup, *understood: str) -> None:
    """Warn of each key of the role that is meant for one harness, and that this driver does not understand."""
    for key in harness_specific_keys(setup.role):
        if key not in understood:
            setup.warnings.append(f"the role's {key} has no effect, because it is for another harness")


def check_options(setup: WorkerSetup, *known: str) -> None:
    """Refuse an option of the launch profile that this driver does not read. It may be a misspelt limit."""
    if unread := [key for key in setup.profile if key not in known]:
        hint = f"choose from: {', '.join(known)}" if known else f"the driver {setup.driver} takes no options"
        message = f"cannot use the launch profile's options: there is no option {unread[0]!r}"
        raise FleetError(ErrorCode.HARNESS_CONFIG, message, hint)


def allowed_tools(setup: WorkerSetup, names: Mapping[str, str]) -> list[str] | None:
    """Return the harness's tools that the role allows, or None if the role does not limit the basic tools.

    `names` maps each word of our tool vocabulary to the harness's own names for it, separated by spaces.
    """
    listed = tools.effective(setup.role)
    if all(tools.has(listed, word) for word in tools.BASIC):
        return None
    return [name for word in names if tools.has(listed, word) for name in names[word].split()]


def command_hooks(setup: WorkerSetup) -> Json:
    """Return the role's tool hooks as `PreToolUse` and `PostToolUse` settings, which several harnesses read."""

    def entry(*phases: str) -> list[Json]:
        seconds = 30 + sum(hook.timeout for phase in phases for hook in setup.role.hooks.get(phase, []))
        # These harnesses let the call through on any status but 2.
        command = f"{shlex.join([*setup.hook_runner, *phases])} || exit 2"
        return [{"hooks": [{"type": "command", "command": command, "timeout": int(seconds)}]}]

    hooks = {"PreToolUse": entry("before_tool")}
    if setup.role.hooks.keys() & {"after_tool", "post_tool_use"}:
        hooks["PostToolUse"] = entry("after_tool", "post_tool_use")
    return hooks


def hook_script(setup: WorkerSetup) -> Path:
    """Give the worker a JavaScript plugin that runs the role's tool hooks, and return its path."""
    folder = data_folder("harnesses") / "hooks"
    text = "".join((folder / f"{name}.js").read_text(encoding="utf-8") for name in ("run", setup.driver))
    return setup.write("fleet-hooks.mjs", text.replace("AGENT_FLEET_COMMAND", json.dumps(setup.hook_runner)))
