"""What the shim starts for a person: a shell, or the harness's own interface."""

from __future__ import annotations

import contextlib
import json
import os
from typing import TYPE_CHECKING

from fleet.drivers.base import Driver
from fleet.entry_points import Script, script_command
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.wire_types import Plan


def command_for(order: Json, plan: Plan, driver: Driver) -> list[str]:
    # Not PS1 itself, which the system's bashrc sets.
    env = {**order["env"], "PROMPT_COMMAND": r"PS1='($AGENT_FLEET_WORKER) \W\$ '"}
    if order["harness"]:
        arguments, settings = driver.interactive()
        program = [*plan["command"], *arguments]
        for name, keys in settings.items():
            _set(os.path.join(plan["stateFolder"], name), keys)
    elif not os.path.exists("/bin/bash"):
        program = ["/bin/sh", *(["-c", order["command"]] if order["command"] else [])]
    elif order["command"]:
        program = ["/bin/bash", "-c", order["command"]]
    else:  # The role's `shell_rc`, and not a .bashrc that the worker may have written.
        program = ["/bin/bash", *(["--rcfile", rc] if (rc := plan["env"].get("BASH_ENV")) else ["--norc"])]
    relay = [*script_command(Script.TERMINAL), order["socket"]]
    return [*relay, "/usr/bin/env", *(f"{name}={value}" for name, value in env.items()), *program]


def _set(path: str, keys: Json) -> None:
    before = {}
    with contextlib.suppress(OSError, ValueError, TypeError), open(path, "rb") as file:
        before = dict(json.load(file))
    with open(path, "w") as changed:
        json.dump(before | keys, changed)
