"""Defines the command `run`, which takes one task from spawn to stop."""

from __future__ import annotations

from typing import Annotated, Unpack

from fleet.commands.call import Call
from fleet.commands.common import Attach, OutputSchema
from fleet.commands.local.output_schema import send_with_files
from fleet.commands.registry import Arg, command
from fleet.errors import ErrorCode, FleetError
from fleet.launch.flags import TASK, Check, SpawnFlags
from fleet.results.spawning import RunCommandResult


@command(
    "run",
    scope="controller",
    needs=("saved_settings", "environment", "manager_process"),
    prints="verbatim",
    timeout_stops=True,
    around=send_with_files,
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
    output_schema: OutputSchema = None,
    best_of: Annotated[
        str | None,
        Arg(
            "Give the task to a worker on each of these harnesses, and compare the results.",
            "HARNESS[:MODEL],...",
            details="Each gets a private workspace. The run is a pipeline, and goes on if this command is interrupted.",
            for_people=True,
        ),
    ] = None,
    judge: Annotated[
        str | None,
        Arg("With `--best-of`, have a read-only worker in this role recommend one result.", "ROLE", for_people=True),
    ] = None,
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
    if best_of is not None or judge is not None:
        if output_schema is not None:
            raise FleetError(ErrorCode.USAGE, "--output-schema doesn't go with --best-of", "leave one of them out")
        return await call.services.best_of.run(
            call.request, task, options, candidates=best_of, judge=judge, check=check, timeout=timeout, attach=attach
        )
    return await call.services.running.run(
        call.request, task, options, timeout=timeout, check=check, attach=attach, output_schema=output_schema
    )
