"""spawn, and the options and steps that run and route share with it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Unpack

from fleet.commands import views
from fleet.commands.call import Call
from fleet.commands.registry import command
from fleet.commands.transitional import find_own
from fleet.errors import ErrorCode, FleetError
from fleet.launch.flags import TASK, SpawnFlags, to_spawn_options
from fleet.services.inputs import check_text
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.model.worker import Worker
    from fleet.workers.admission import SpawnRequest


@command(
    "spawn",
    gives="worker resumed taskDelivered warnings",
    scope="controller",
    served="default",
    needs=("saved_settings", "environment", "manager_process", "declared_workers"),
)
async def spawn(call: Call, task: Annotated[str | None, TASK] = None, **options: Unpack[SpawnFlags]) -> Json:
    """Start a worker and give it its task. Don't send the task again.

    It returns once the harness is ready. Without a task, the worker idles. Spawning the id of an ended worker resumes
    its conversation with its earlier settings, except that the trusted permission profile never carries over. A worker
    that ended before it was ready also keeps its task.
    """
    worker = await until_ready(call, await admit(call, task, options, tethered=False))
    store = call.core.records.store
    view, has_task = views.worker(store, worker), store.message(worker.spawn_id) is not None
    return {"worker": view, "resumed": worker.resumed, "taskDelivered": has_task, "warnings": worker.warnings}


async def admit(call: Call, task: str | None, options: SpawnFlags, *, tethered: bool) -> Worker:
    from fleet.workers import admission
    from fleet.workspaces import create

    if task is not None:
        check_text("task", task)
    base, review = options.get("base"), options.get("review")
    worktree = True if options.get("worktree") or base else False if options.get("no_worktree") or review else None
    if worktree and (review or options.get("no_worktree")):
        raise FleetError(
            ErrorCode.USAGE, "--worktree and --base don't go with --review or --no-worktree", "leave one out"
        )
    if review and options.get("cwd"):
        raise FleetError(ErrorCode.USAGE, "--cwd doesn't go with --review, which names the workspace", "leave one out")
    if review and not call.core.records.store.worker_of_spawn(call.id):
        task, options = await _for_review(call, review, task, options)
    request = admission.SpawnRequest(
        call.id,
        options.get("id"),
        task,
        to_spawn_options(options),
        options.get("fresh", False),
        tethered,
        call.caller,
        call.cwd,
        call.env,
    )
    if (earlier := call.core.records.store.worker(request.worker_id or "")) and earlier.ended_at and not request.fresh:
        request, worktree = _after_earlier(call, request, earlier, options, worktree)
    worker = await create.admit(call.core, request, worktree, base)
    (call.services.timers.update_cleanup_timer if tethered else call.ensure_background_support)()
    return worker


def _after_earlier(
    call: Call, request: SpawnRequest, earlier: Worker, options: SpawnFlags, worktree: bool | None
) -> tuple[SpawnRequest, bool | None]:
    """Decide what the workspace flags mean for an id that has been used. Return the request and its `worktree`."""
    from pathlib import Path

    from fleet.launch.checkouts import checkout_at

    if earlier.conversation.session_id:
        if options.get("no_worktree") and earlier.owns_checkout:
            warning = f"--no-worktree has no effect: {earlier.id} resumes in its private workspace"
            request = request._replace(warnings=[warning])
        return request, worktree
    if worktree is None:
        return request, None
    has_workspace = earlier.owns_checkout and checkout_at(Path(earlier.launch.cwd), call.paths) is not None
    if worktree and has_workspace and not options.get("base"):
        return request, None  # It never started, and the workspace that was made for it still serves.
    return request._replace(leaves_workspace=bool(earlier.launch.checkout)), worktree


async def _for_review(call: Call, worker_id: str, task: str | None, options: SpawnFlags) -> tuple[str, SpawnFlags]:
    from fleet.settings import load as settings
    from fleet.workspaces import sandboxed
    from fleet.workspaces.lookup import require_workspace

    worker = find_own(call, worker_id, "review") if call.caller.worker else call.core.records.workers.find(worker_id)
    row, profile = (
        require_workspace(call.core.records.store, worker),
        options.get("permission_profile") or "review-readonly",
    )
    if settings.load(call.paths.config, call.env).permission(profile).workspace != "read-only":
        raise FleetError(
            ErrorCode.USAGE, f"a reviewer is read-only, and {profile} is not", "leave --permission-profile out"
        )
    seen = await sandboxed.snapshot(call.core, row.id, call.env, diff=True)
    parts = [
        task or f"Review the work of {worker.id}. You are in its checkout, which you can only read.",
        f"## The task of {worker.id}\n\n{call.core.records.store.body(worker.conversation.id) or '(none)'}",
        f"## Its work\n\n{call.core.records.redactor.redact(worker, sandboxed.excerpt(seen))}",
    ]
    return "\n\n".join(parts), {**options, "cwd": row.checkout.root, "permission_profile": profile}


async def until_ready(call: Call, worker: Worker) -> Worker:
    """Or until it must wait for room, if its caller need not stay."""
    from fleet.model.states import State

    def has_news() -> Worker | None:
        now = records.workers.current(worker)
        return None if now.state is State.STARTING or (now.state is State.QUEUED and not now.held_by) else now

    records = call.core.records
    if (worker := await records.changes.until([worker.id], has_news)).state is State.QUEUED:
        call.send_progress({"info": f"{worker.id} is queued: {worker.held_by}"})
        if not worker.tethered:
            return worker
        worker = await records.workers.until_left(worker, [State.QUEUED, State.STARTING])
    if not worker.became_ready:
        worker = await records.workers.until_ended(worker)
        assert worker.reason
        records.store.mail.mark_read(call.caller.mailbox, [call.id, f"{call.id}-ended"], call.id)
        raise views.failure(
            f"{worker.id} did not start", worker.reason, {"worker": views.worker(records.store, worker)}
        )
    for warning in worker.warnings:
        call.send_progress({"warning": warning})
    if worker.resumed:
        call.send_progress({"info": f"resumed the earlier conversation of {worker.id}; --fresh starts a new one"})
    return worker
