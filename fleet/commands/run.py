"""Defines the command `run`, which takes one task from spawn to stop."""

from __future__ import annotations

from typing import Annotated, Unpack

from fleet.commands.call import Call
from fleet.commands.common import Attach
from fleet.commands.local.attachments import send_with_attachments
from fleet.commands.registry import Arg, command
from fleet.launch.flags import TASK, Check, SpawnFlags
from fleet.results.spawning import RunCommandResult


@command(
    "run",
    scope="controller",
    needs=("saved_settings", "environment", "manager_process"),
    prints="verbatim",
    timeout_stops=True,
    around=send_with_attachments,
)
async def run(
    call: Call,
    task: Annotated[str, TASK],
    *,
    timeout: Annotated[
        float | None, Arg("Give up after this many seconds.", "SECONDS", details="The worker is then stopped.")
    ] = None,
    check: Check = None,
    attach: Attach = None,
    ephemeral: Annotated[
        bool,
        Arg(
            "Leave no unit, record or cache behind, which suits CI. This cannot be used with a private workspace.",
            for_people=True,
        ),
    ] = False,
    **options: Unpack[SpawnFlags],
) -> RunCommandResult:
    """Do one task in a new worker, print its reply, and stop the worker.

    If this command is interrupted or killed, the worker stops too. If a line of the reply starts with ESCALATE, the
    task and that reply go to a new worker whose model is one tier higher.
    """
    return await call.services.running.run(call.request, task, options, timeout=timeout, check=check, attach=attach)
