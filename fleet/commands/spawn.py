"""Defines the command `spawn`. Its flags are in fleet/launch/flags.py, since `run` and `route` share them."""

from __future__ import annotations

from typing import Annotated, Unpack

from fleet.commands.call import Call
from fleet.commands.common import Attach
from fleet.commands.local.attachments import send_with_attachments
from fleet.commands.registry import Arg, command
from fleet.launch.flags import TASK, SpawnFlags
from fleet.results.spawning import SpawnResult

Issue = Annotated[
    str | None,
    Arg(
        "Give the worker this GitHub issue, by its number or URL, in a private workspace.",
        "N",
        details="The issue becomes a task on the board, and the worker's pull request closes it. Any TASK is added to "
        "the issue's text.",
    ),
]


@command(
    "spawn",
    scope="controller",
    served="default",
    needs=("saved_settings", "environment", "manager_process", "declared_workers"),
    around=send_with_attachments,
    advice="The task is delivered, so do not send it again.",
)
async def spawn(
    call: Call,
    task: Annotated[str | None, TASK] = None,
    *,
    issue: Issue = None,
    attach: Attach = None,
    **options: Unpack[SpawnFlags],
) -> SpawnResult:
    """Start a worker, and give it a task.

    The command returns as soon as the harness is ready, and the worker goes on in the background. Use `wait` to get its
    reply. Without a task, the worker stays idle until you send it a message.

    If you give the id of a worker that has ended, its conversation resumes with its earlier settings, except that the
    `trusted` permission profile is never carried over. A worker that ended before it was ready also keeps its task.
    """
    if issue is not None:
        return await call.services.issues.spawn(call.request, issue, task, options, attach=attach)
    return await call.services.spawning.spawn(call.request, task, options, attach=attach)
