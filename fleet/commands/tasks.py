"""Defines the `task` commands, which read, change and drain a repository's board."""

from __future__ import annotations

from typing import Annotated, TypedDict, Unpack

from fleet.commands.call import Call
from fleet.commands.common import Timeout
from fleet.commands.landing import Draft, Follow, Mode, MoreChecks, Strategy
from fleet.commands.pipeline_flags import Base, Detach, Host, HostLabels, Target
from fleet.commands.registry import Arg, command
from fleet.results.tasks import BoardSyncResult, DrainResult, TaskListResult, TaskResult
from fleet.services.drains import DEFAULT_ROLE, DEFAULT_WORKERS
from fleet.services.pipeline_options import PipelineOptions
from fleet.services.tasks import LISTED_TASKS, TaskEdit

TaskId = Annotated[str, Arg("The number of the task.")]
Note = Annotated[str | None, Arg("Add this text to the task's notes.", "TEXT")]

Workers = Annotated[int, Arg("Work on this many tasks at the same time.", "N")]
_REMOVES = "In an update, 0 removes the limit."


class Fields(TypedDict, total=False):
    """Lists the flags that `task create` and `task update` both take."""

    body: Annotated[str | None, Arg("Describe the task in detail with this text.", "TEXT", from_file=True)]
    priority: Annotated[
        int | None, Arg("Set the priority, from 1 (the most urgent) to 5. A new task has priority 3 by default.", "N")
    ]
    needs: Annotated[
        list[str] | None,
        Arg("Block the task until the tasks with these numbers are closed. The value `none` clears the list.", "ID"),
    ]
    role: Annotated[str | None, Arg("Have a drain give the task to this role. A worker cannot set the role.", "NAME")]
    harness: Annotated[
        str | None, Arg("Have a drain use this coding agent for the task. A worker cannot set the harness.", "NAME")
    ]
    pipeline: Annotated[
        str | None,
        Arg(
            "Have a drain take the task through this pipeline, instead of giving it to one role. A worker cannot "
            "set the pipeline.",
            "NAME",
        ),
    ]
    stages: Annotated[
        str | None, Arg("Have a drain take the task through these roles, one after another.", "ROLE,ROLE")
    ]
    max_cost: Annotated[float | None, Arg("Limit the task to this many US dollars.", "USD", details=_REMOVES)]
    max_tokens: Annotated[int | None, Arg("Limit the task to this many tokens.", "N", details=_REMOVES)]
    max_minutes: Annotated[float | None, Arg("Limit each try of the task to this many minutes.", "N", details=_REMOVES)]


class DrainLimits(TypedDict, total=False):
    """Lists the limits that `task drain` and `task retry` both take."""

    max_cost: Annotated[float | None, Arg("Stop when all the tasks together have cost this many US dollars.", "USD")]
    max_tokens: Annotated[int | None, Arg("Stop when all the tasks together have used this many tokens.", "N")]
    max_minutes: Annotated[float | None, Arg("Stop after this many minutes.", "N")]


@command("task create", scope="worker")
async def create(
    call: Call, title: Annotated[str, Arg("The title of the task, in one line.")], **options: Unpack[Fields]
) -> TaskResult:
    """Add a task to this repository's board."""
    return await call.services.tasks.create(call.request, TaskEdit(title=title, **options))


@command("task list", scope="worker", reads=True)
async def list_tasks(
    call: Call,
    *,
    ready: Annotated[bool, Arg("List only the tasks that can be claimed.")] = False,
    all: Annotated[bool, Arg("Also list the closed tasks.")] = False,
    limit: Annotated[int, Arg("List at most this many tasks.", "N")] = LISTED_TASKS,
) -> TaskListResult:
    """List the tasks on the board, with the most urgent first."""
    return call.services.tasks.list_tasks(call.request, only_ready=ready, with_closed=all, limit=limit)


@command("task show", scope="worker", reads=True)
async def show(call: Call, id: TaskId) -> TaskResult:
    """Show a task, with its notes."""
    return call.services.tasks.show(call.request, id)


@command("task search", scope="worker", reads=True)
async def search(
    call: Call, query: Annotated[str, Arg("The words to look for. A task matches if it has all of them.")]
) -> TaskListResult:
    """Find open or closed tasks by the words in their title, body and notes."""
    return call.services.tasks.search(call.request, query)


@command("task claim", scope="worker")
async def claim(
    call: Call,
    id: Annotated[
        str | None, Arg("The number of the task. By default, you get the most urgent task that is ready.")
    ] = None,
    *,
    worker: Annotated[str | None, Arg("Claim the task for this worker, which must be one of yours.", "ID")] = None,
) -> TaskResult:
    """Claim a task, so that nobody else takes it.

    A worker's claim lapses when the worker ends.
    """
    return call.services.tasks.claim(call.request, id, for_worker=worker)


@command("task update", scope="worker")
async def update(
    call: Call,
    id: TaskId,
    *,
    title: Annotated[str | None, Arg("Replace the task's title with this line.")] = None,
    note: Note = None,
    reopen: Annotated[bool, Arg("Put the task back on the board, and remove any claim on it.")] = False,
    approve: Annotated[
        bool,
        Arg(
            "Approve a task that a restricted worker proposed, so that it can be claimed. A worker cannot approve"
            " a task."
        ),
    ] = False,
    **options: Unpack[Fields],
) -> TaskResult:
    """Change a task, add a note to it, or put it back on the board."""
    edit = TaskEdit(title=title, **options)
    return await call.services.tasks.update(call.request, id, edit, note=note, reopen=reopen, approve=approve)


@command("task close", scope="worker")
async def close(call: Call, id: TaskId, *, note: Note = None) -> TaskResult:
    """Close a task, which unblocks the tasks that need it.

    A worker that has a private workspace can close the task that it holds only after its work has landed.
    """
    return await call.services.tasks.close(call.request, id, note=note)


@command("task drain", needs=("saved_settings", "environment"))
async def drain(
    call: Call,
    *,
    workers: Workers = DEFAULT_WORKERS,
    role: Annotated[
        str, Arg("Use this role for each task that names no role or pipeline of its own.", "NAME")
    ] = DEFAULT_ROLE,
    pipeline: Annotated[
        str | None,
        Arg("Use this pipeline, instead of a role, for each task that names no role or pipeline of its own.", "NAME"),
    ] = None,
    harness: Annotated[
        str | None,
        Arg("Use this coding agent for each task that does not name its own. By default, routing chooses.", "NAME"),
    ] = None,
    host: Host = None,
    host_label: HostLabels = None,
    base: Base = None,
    target: Target = None,
    mode: Mode = None,
    strategy: Strategy = None,
    draft: Draft = False,
    follow: Follow = False,
    check: MoreChecks = None,
    watch: Annotated[
        bool, Arg("Keep waiting for new tasks, until a limit is reached or you cancel the drain.")
    ] = False,
    detach: Detach = False,
    timeout: Timeout = None,
    **options: Unpack[DrainLimits],
) -> DrainResult:
    """Have workers do the ready tasks, each in a private workspace, and land their work.

    A task closes when its work has landed, or when its worker says that no change was needed. A task sees the work of
    an earlier task only if that work was merged into the base, as `--mode direct` does.

    At a limit, the unfinished tasks stay ready and their work is kept. The next drain with the same flags goes on with
    that work.
    """
    flags = PipelineOptions(
        harness=harness,
        host=host,
        host_label=host_label,
        base=base,
        target=target,
        mode=mode,
        strategy=strategy,
        draft=draft,
        follow=follow,
        check=check,
        **options,
    )
    return await call.services.drains.drain(
        call.request,
        workers=workers,
        role=role,
        pipeline=pipeline,
        options=flags,
        watch=watch,
        detach=detach,
        timeout=timeout,
    )


@command("task retry", needs=("saved_settings", "environment"))
async def retry(
    call: Call,
    ids: Annotated[list[str] | None, Arg("The numbers of the failed tasks.", "ID")] = None,
    *,
    failed: Annotated[bool, Arg("Retry every task that has failed.")] = False,
    note: Annotated[str | None, Arg("Tell the tasks' workers this before they go on.", "TEXT")] = None,
    workers: Workers = DEFAULT_WORKERS,
    detach: Detach = False,
    timeout: Timeout = None,
    **options: Unpack[DrainLimits],
) -> DrainResult:
    """Have the workers of failed tasks try again, each in the workspace that was kept.

    Each task lands in the way that its drain was told to. To start a task afresh instead, use `task update --reopen`.
    """
    return await call.services.drains.retry(
        call.request,
        ids or [],
        all_failed=failed,
        note=note,
        workers=workers,
        limits=PipelineOptions(**options),
        detach=detach,
        timeout=timeout,
    )


@command("task sync")
async def sync(
    call: Call,
    *,
    remote: Annotated[str | None, Arg("Sync with this git remote. By default, it is `origin`.", "NAME")] = None,
    approve: Annotated[
        bool, Arg("Approve the tasks that a person wrote or approved in another clone.", for_people=True)
    ] = False,
) -> BoardSyncResult:
    """Merge the board and the shared files with those of other clones, through a git ref.

    The ref is `refs/agent-fleet/board`, and everyone who can read the remote can read it. A task that arrives new or
    rewritten is `proposed`, because anyone who can push could have written it.
    """
    return await call.services.board_sync.sync(call.request, remote=remote, approve=approve)
