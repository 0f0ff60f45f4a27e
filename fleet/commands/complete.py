"""Defines the command with which a worker hands in its work, or says why it has none."""

from __future__ import annotations

from typing import Annotated

from fleet.commands.call import Call
from fleet.commands.common import Timeout
from fleet.commands.landing import DryRun, Mode
from fleet.commands.registry import Arg, command
from fleet.results.landing import LandingResult
from fleet.results.tasks import RefusalResult


@command("complete", scope="worker", served="workers", on_refusal="complete-refused")
async def complete(
    call: Call,
    *,
    summary: Annotated[
        str | None,
        Arg("Give the commit message, or the reason why you are blocked or changed nothing.", "TEXT", from_file=True),
    ] = None,
    no_change: Annotated[
        bool, Arg("Report that the task is done and no file had to change. Say why in the summary.")
    ] = False,
    blocked: Annotated[
        bool, Arg("Report that you cannot do the task, so that nothing lands. Say why in the summary.")
    ] = False,
    mode: Mode = None,
    dry_run: DryRun = False,
    timeout: Timeout = None,
) -> LandingResult:
    """Hand in your finished work, or say that no change was needed, or that you are blocked.

    A worker runs this command. Its work is checked, and is landed if it has a private workspace. The task that the
    worker has claimed is then closed. In a drain or a pipeline, the command only records the outcome, and the work is
    landed after the worker's turn.
    """
    return await call.services.task_completion.complete(
        call.request, summary=summary, no_change=no_change, blocked=blocked, mode=mode, dry_run=dry_run, timeout=timeout
    )


@command("complete-refused", scope="worker", hidden=True)
async def complete_refused(
    call: Call, problem: Annotated[str, Arg("The message of the error.", "TEXT")]
) -> RefusalResult:
    """Record that a front end has refused the arguments of a worker's `complete`."""
    return call.services.task_completion.note_refusal(call.request, problem)
