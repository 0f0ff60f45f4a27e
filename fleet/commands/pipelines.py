"""Defines the `pipeline` commands."""

from __future__ import annotations

from typing import Annotated, Unpack

from fleet.commands.call import Call
from fleet.commands.common import Timeout
from fleet.commands.landing import Branch
from fleet.commands.pipeline_flags import Detach, MaxCost, MaxTokens, PipelineFlags
from fleet.commands.registry import Arg, command
from fleet.results.pipelines import (
    PipelineListResult,
    PipelineRunResult,
    PipelineRunStatusResult,
    VerdictResult,
)
from fleet.services.pipeline_options import PipelineOptions

PipelineRunId = Annotated[str, Arg("The id of the run.", "RUN")]


@command("pipeline run", needs=("saved_settings", "environment"))
async def run(
    call: Call,
    name: Annotated[
        str | None,
        Arg("The name of a pipeline, or the path of its file. Leave it out if you give stages.", "NAME|FILE"),
    ] = None,
    task: Annotated[str | None, Arg("The task that the pipeline should do.", from_file=True)] = None,
    *,
    stages: Annotated[
        str | None, Arg("Run these roles one after another, instead of a named pipeline.", "ROLE,ROLE")
    ] = None,
    dry_run: Annotated[bool, Arg("Show the harness and model that each stage would get, and start nothing.")] = False,
    branch: Branch = None,
    detach: Detach = False,
    timeout: Timeout = None,
    **options: Unpack[PipelineFlags],
) -> PipelineRunResult:
    """Take a task through a pipeline of roles, and report each stage's time and cost.

    The run goes on even if this command is interrupted or the daemon is killed.
    """
    return await call.services.pipelines.run(
        call.request,
        name,
        task,
        stages=stages,
        options=PipelineOptions(branch=branch, **options),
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
    call: Call,
    id: PipelineRunId,
    *,
    wait: Annotated[bool, Arg("Wait until the run ends.")] = False,
    timeout: Timeout = None,
) -> PipelineRunStatusResult:
    """Show a run's stages, with their verdicts, time and cost."""
    reading = await call.services.pipelines.status(call.request, id, wait=wait, timeout=timeout)
    return call.services.requests.acknowledge(call.request, reading)


@command("pipeline cancel", destroys=True)
async def cancel(call: Call, id: PipelineRunId) -> PipelineRunStatusResult:
    """Cancel a run, a drain or a landing, and stop its workers. Their work is kept."""
    return await call.services.pipelines.cancel(call.request, id)


@command("pipeline resume", needs=("saved_settings",))
async def resume(
    call: Call,
    id: PipelineRunId,
    *,
    max_cost: MaxCost = None,
    max_tokens: MaxTokens = None,
    detach: Detach = False,
    timeout: Timeout = None,
) -> PipelineRunStatusResult:
    """Continue a failed or cancelled run from the stage that did not finish.

    A loop that had used all of its rounds gets the same number again, and the limit of `--max-minutes` starts again.
    """
    return await call.services.pipelines.resume(
        call.request, id, max_cost=max_cost, max_tokens=max_tokens, detach=detach, timeout=timeout
    )


@command("pipeline verdict", scope="worker", served="workers")
async def give_verdict(
    call: Call,
    verdict: Annotated[str, Arg("The verdict, which is `pass` or `fail`.")],
    *,
    notes: Annotated[str | None, Arg("Explain the verdict to the next stage.", "TEXT")] = None,
    flag: Annotated[
        list[str] | None,
        Arg(
            "Set these flags, which decide whether later stages run. Your task names the flags that you can set.",
            "NAME",
        ),
    ] = None,
) -> VerdictResult:
    """Say whether the work passes, when you are the worker of a checking stage."""
    return call.services.pipelines.give_verdict(call.request, verdict, notes=notes or "", flags=flag or [])
