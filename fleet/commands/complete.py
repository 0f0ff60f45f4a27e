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
        str | None, Arg("The commit's message; or why you are blocked, or changed nothing.", "TEXT", from_file=True)
    ] = None,
    no_change: Annotated[bool, Arg("The task is done, and no file had to change. Say why in the summary.")] = False,
    blocked: Annotated[bool, Arg("You can't do the task, so nothing is landed. Say why in the summary.")] = False,
    mode: Mode = None,
    dry_run: DryRun = False,
    timeout: Timeout = None,
) -> LandingResult:
    """Hand in your finished work, or say that no change was needed, or that you are blocked.

    The work is checked, and landed if you have a private workspace. That closes the task that you have claimed.
    In a drain or a pipeline, this only records what you say: the work is landed after your turn.
    """
    return await call.services.task_completion.complete(
        call.request, summary=summary, no_change=no_change, blocked=blocked, mode=mode, dry_run=dry_run, timeout=timeout
    )


@command("complete-refused", scope="worker", hidden=True)
async def complete_refused(call: Call, problem: Annotated[str, Arg("The error.", "TEXT")]) -> RefusalResult:
    """Record that a front end has refused the arguments of a worker's `complete`."""
    return call.services.task_completion.note_refusal(call.request, problem)
