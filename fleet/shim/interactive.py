"""Builds the command that the shim starts for a person: a shell, or the harness's own interface."""

from __future__ import annotations

import contextlib
import json
import os
from typing import TYPE_CHECKING

from fleet import system_programs
from fleet.drivers.base import Driver
from fleet.entry_points import Script, script_command
from fleet.wire import Json

if TYPE_CHECKING:  # Importing the types would slow the start of every shim.
    from fleet.wire_types import Plan


def command_for(request: Json, plan: Plan, driver: Driver) -> list[str]:
    """Return the command that runs what a `terminal` message asks for, on a terminal of the sandbox's own."""
    # Setting PS1 itself would not do, because the system's bashrc replaces it.
    env = {**request["env"], "PROMPT_COMMAND": r"PS1='($AGENT_FLEET_WORKER) \W\$ '"}
    program = _prepare_harness(plan, driver) if request["harness"] else _shell(plan, request["command"])
    terminal = [*script_command(Script.TERMINAL), request["socket"]]
    return [*terminal, "/usr/bin/env", *(f"{name}={value}" for name, value in env.items()), *program]


def _prepare_harness(plan: Plan, driver: Driver) -> list[str]:
    """Write the settings that the harness's own interface needs, and return the command that opens it."""
    arguments, settings = driver.interactive()
    for name, keys in settings.items():
        _update_json_file(os.path.join(plan["stateFolder"], name), keys)
    return [*plan["command"], *arguments]


def _shell(plan: Plan, command: str | None) -> list[str]:
    bash = system_programs.bash()
    if not bash.endswith("bash"):
        return ["/bin/sh", "-c", command] if command else ["/bin/sh"]
    if command:
        return [bash, "-c", command]
    # The shell reads the role's `shell_rc`, and never a .bashrc that the worker may have written.
    rc_file = plan["env"].get("BASH_ENV")
    return [bash, "--rcfile", rc_file] if rc_file else [bash, "--norc"]


def _update_json_file(path: str, keys: Json) -> None:
    before = {}
    with contextlib.suppress(OSError, ValueError, TypeError), open(path, "rb") as file:
        before = dict(json.load(file))
    with open(path, "w") as changed:
        json.dump(before | keys, changed)
