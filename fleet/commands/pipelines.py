"""Defines the `pipeline` commands."""

from __future__ import annotations

from typing import Annotated, Unpack

from fleet.commands.call import Call
from fleet.commands.common import Timeout
from fleet.commands.pipeline_flags import Detach, MaxCost, PipelineFlags
from fleet.commands.registry import Arg, command
from fleet.results.pipelines import (
    PipelineListResult,
    PipelineRunResult,
    RunStatusResult,
    VerdictResult,
)
from fleet.services.pipeline_options import PipelineOptions

RunId = Annotated[str, Arg("The run's id.", "RUN")]


@command("pipeline run", needs=("saved_settings", "environment"))
async def run(
    call: Call,
    name: Annotated[str | None, Arg("A pipeline's name, or its file.", "NAME|FILE")] = None,
    task: Annotated[str | None, Arg("What it should do.", from_file=True)] = None,
    *,
    stages: Annotated[str | None, Arg("Roles to run in turn, in place of NAME.", "ROLE,ROLE")] = None,
    dry_run: Annotated[bool, Arg("Only show each stage's route.")] = False,
    detach: Detach = False,
    timeout: Timeout = None,
    **options: Unpack[PipelineFlags],
) -> PipelineRunResult:
    """Run a task through a pipeline of roles, and report each stage's time and cost.

    The run goes on if this command is interrupted, or if the daemon is killed.
    """
    return await call.services.pipelines.run(
        call.request,
        name,
        task,
        stages=stages,
        options=PipelineOptions(**options),
        dry_run=dry_run,
        detach=detach,
        timeout=timeout,
    )


@command("pipeline list", reads=True)
async def list_pipelines(call: Call) -> PipelineListResult:
    """List the pipelines, and this repository's latest runs."""
    return call.services.pipelines.list_all(call.request)


@command("pipeline status", reads=True)
async def status(
    call: Call, id: RunId, *, wait: Annotated[bool, Arg("Wait until it ends.")] = False, timeout: Timeout = None
) -> RunStatusResult:
    """Show a run's stages, with their verdicts, time and cost."""
    return await call.services.pipelines.status(call.request, id, wait=wait, timeout=timeout)


@command("pipeline cancel", destroys=True)
async def cancel(call: Call, id: RunId) -> RunStatusResult:
    """End a run, a drain or a landing, and stop its workers. Their work is kept."""
    return await call.services.pipelines.cancel(call.request, id)


@command("pipeline resume", needs=("saved_settings",))
async def resume(
    call: Call, id: RunId, *, max_cost: MaxCost = None, detach: Detach = False, timeout: Timeout = None
) -> RunStatusResult:
    """Go on with a run that failed or was cancelled, from the stage that did not finish.

    A loop that had run out of rounds gets as many again, and a budget of time starts afresh.
    """
    return await call.services.pipelines.resume(call.request, id, max_cost=max_cost, detach=detach, timeout=timeout)


@command("pipeline verdict", scope="worker", served="workers")
async def give_verdict(
    call: Call,
    verdict: Annotated[str, Arg("pass or fail.")],
    *,
    notes: Annotated[str | None, Arg("Why, for the next stage.", "TEXT")] = None,
    flag: Annotated[list[str] | None, Arg("Flags that your task names.", "NAME")] = None,
) -> VerdictResult:
    """Give the verdict of your checking stage."""
    return call.services.pipelines.give_verdict(call.request, verdict, notes=notes or "", flags=flag or [])
