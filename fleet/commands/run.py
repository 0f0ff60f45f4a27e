"""Defines the command `run`, which takes one task from spawn to stop."""

from __future__ import annotations

from typing import Annotated, Unpack

from fleet.commands.call import Call
from fleet.commands.common import Timeout
from fleet.commands.registry import Arg, command
from fleet.launch.flags import TASK, Check, SpawnFlags
from fleet.results.spawning import RunResult


@command(
    "run",
    scope="controller",
    needs=("saved_settings", "environment", "manager_process"),
    prints="verbatim",
    timeout_stops=True,
)
async def run(
    call: Call,
    task: Annotated[str, TASK],
    *,
    timeout: Timeout = None,
    check: Check = None,
    ephemeral: Annotated[bool, Arg("Leave no unit, record or cache behind, as for CI.", for_people=True)] = False,
    **options: Unpack[SpawnFlags],
) -> RunResult:
    """Do one task in a new worker, print its reply, and stop it.

    If this command is interrupted or killed, the worker stops too. If a line of the reply starts with ESCALATE, the
    task goes to a new worker one tier up, with that reply.
    """
    return await call.services.running.run(call.request, task, options, timeout=timeout, check=check)
