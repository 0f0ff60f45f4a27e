"""Defines the `task` commands, which read, change and drain a repository's board."""

from __future__ import annotations

from typing import Annotated, TypedDict, Unpack

from fleet.commands.call import Call
from fleet.commands.common import Timeout
from fleet.commands.landing import Mode, MoreChecks
from fleet.commands.pipeline_flags import Base, Detach, Harness, Target
from fleet.commands.registry import Arg, command
from fleet.results.tasks import DrainResult, TaskListResult, TaskResult
from fleet.services.pipeline_options import PipelineOptions
from fleet.services.tasks import LISTED_TASKS, TaskEdit

TaskId = Annotated[str, Arg("The task's number.")]
Note = Annotated[str | None, Arg("Added to its notes.", "TEXT")]


class Fields(TypedDict, total=False):
    """Lists the flags that `task create` and `task update` both take."""

    body: Annotated[str | None, Arg("The details.", "TEXT", from_file=True)]
    priority: Annotated[int | None, Arg("From 1, the most urgent, to 5. By default, 3.", "N")]
    needs: Annotated[list[str] | None, Arg("Tasks that must be closed first; or `none`.", "ID")]
    role: Annotated[str | None, Arg("The role that a drain gives it to. Not a worker's to set.", "NAME")]
    harness: Annotated[str | None, Arg("The coding agent that a drain uses for it. Not a worker's to set.", "NAME")]
    pipeline: Annotated[str | None, Arg("The pipeline that a drain runs for it, in place of a role.", "NAME")]


@command("task create", scope="worker")
async def create(call: Call, title: Annotated[str, Arg("One line.")], **options: Unpack[Fields]) -> TaskResult:
    """Put a task on this repository's board."""
    return await call.services.tasks.create(call.request, TaskEdit(title=title, **options))


@command("task list", scope="worker", reads=True)
async def list_tasks(
    call: Call,
    *,
    ready: Annotated[bool, Arg("Only those that can be claimed.")] = False,
    all: Annotated[bool, Arg("Closed ones too.")] = False,
    limit: Annotated[int, Arg("The most to show.", "N")] = LISTED_TASKS,
) -> TaskListResult:
    """List the board, the most urgent first."""
    return call.services.tasks.list_tasks(call.request, only_ready=ready, with_closed=all, limit=limit)


@command("task show", scope="worker", reads=True)
async def show(call: Call, id: TaskId) -> TaskResult:
    """Show a task, with its notes."""
    return call.services.tasks.show(call.request, id)


@command("task search", scope="worker", reads=True)
async def search(call: Call, query: Annotated[str, Arg("Words that must all be there.")]) -> TaskListResult:
    """Find tasks, open or closed, by their title, body and notes."""
    return call.services.tasks.search(call.request, query)


@command("task claim", scope="worker")
async def claim(
    call: Call,
    id: Annotated[str | None, Arg("By default, the most urgent that is ready.")] = None,
    *,
    worker: Annotated[str | None, Arg("Claim it for this worker of yours.", "ID")] = None,
) -> TaskResult:
    """Take a task. A worker's claim lapses when it ends."""
    return call.services.tasks.claim(call.request, id, for_worker=worker)


@command("task update", scope="worker")
async def update(
    call: Call,
    id: TaskId,
    *,
    title: Annotated[str | None, Arg("One line.")] = None,
    note: Note = None,
    reopen: Annotated[bool, Arg("Put it back on the board, with no claim.")] = False,
    approve: Annotated[bool, Arg("Make a proposed task ready. Not a worker's to do.")] = False,
    **options: Unpack[Fields],
) -> TaskResult:
    """Change a task, add a note, or give it back."""
    edit = TaskEdit(title=title, **options)
    return await call.services.tasks.update(call.request, id, edit, note=note, reopen=reopen, approve=approve)


@command("task close", scope="worker")
async def close(call: Call, id: TaskId, *, note: Note = None) -> TaskResult:
    """Close a task, which frees those that need it.

    A worker with a private workspace can close the task that it holds only when its work has landed.
    """
    return await call.services.tasks.close(call.request, id, note=note)


@command("task drain", needs=("saved_settings", "environment"))
async def drain(
    call: Call,
    *,
    workers: Annotated[int, Arg("How many tasks at once.", "N")] = 2,
    role: Annotated[str, Arg("For a task that names no role or pipeline.", "NAME")] = "builder",
    pipeline: Annotated[str | None, Arg("For such a task, in place of --role.", "NAME")] = None,
    harness: Harness = None,
    base: Base = None,
    target: Target = None,
    mode: Mode = None,
    check: MoreChecks = None,
    detach: Detach = False,
    timeout: Timeout = None,
) -> DrainResult:
    """Work through the ready tasks, each in a private workspace, and land each one's work.

    A task closes when its work has landed, or when its worker says that no change was needed. A task that needs
    another sees that task's work only if it was merged into the base, as by --mode direct.
    """
    options = PipelineOptions(harness=harness, base=base, target=target, mode=mode, check=check)
    return await call.services.drains.drain(
        call.request, workers=workers, role=role, pipeline=pipeline, options=options, detach=detach, timeout=timeout
    )
