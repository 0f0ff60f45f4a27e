"""The command with which a worker hands in its work, or says why it has none."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from fleet.commands.call import Call
from fleet.commands.common import Timeout
from fleet.commands.landing import DryRun, Mode
from fleet.commands.registry import Arg, command
from fleet.commands.transitional import as_worker
from fleet.errors import ErrorCode, FleetError
from fleet.wire import Json
from fleet.workspaces.lookup import require_workspace

if TYPE_CHECKING:
    from fleet.model.message import Statement
    from fleet.model.worker import Worker
    from fleet.workspaces.landing import LandingParams

_STATEMENT_CHARS = 4000
_NEXT_STEPS = {
    "done": "noted: end your turn with your report, and your work is handed in",
    "no_change": "noted that no change was needed: end your turn with your report",
    "blocked": "noted that you are blocked: end your turn with your report. Your work is kept, and is not landed",
}


@command("complete", gives="landing", scope="worker", served="workers")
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
) -> Json:
    """Hand in your finished work, or say that no change was needed, or that you are blocked.

    The work is checked, and landed if you have a private workspace. That closes the task that you have claimed.
    In a drain or a pipeline, this only records what you say: the work is landed after your turn.
    """
    from fleet.model.message import Statement
    from fleet.workspaces.landing import LandingParams

    me = as_worker(call)
    if no_change and blocked:
        raise FleetError(
            ErrorCode.USAGE, "--no-change and --blocked contradict each other", "give the one that is true"
        )
    if (no_change or blocked) and not (summary or "").strip():
        raise FleetError(ErrorCode.USAGE, "your manager needs to know why", "say so with --summary")
    only_records = blocked or me.launch.job is not None
    if only_records and (mode or dry_run):
        why = "blocked work is not landed" if blocked else f"{me.launch.job} lands your work"
        raise FleetError(ErrorCode.USAGE, f"--mode and --dry-run do not apply, because {why}", "leave them out")
    if (no_change or only_records) and len(summary or "") > _STATEMENT_CHARS:
        raise FleetError(
            ErrorCode.TOO_LARGE, f"the summary is over {_STATEMENT_CHARS:,} characters", "put the rest in your reply"
        )
    statement = Statement(kind="blocked" if blocked else "no_change" if no_change else "done", summary=summary or "")
    if only_records:
        return _record_only(call, me, statement)
    workspace = require_workspace(call.core.records.store, me).id if me.owns_checkout and me.launch.writes else None
    order = LandingParams(
        worker=me.id, workspace=workspace, mode=mode or "", summary=summary, dry_run=dry_run, completes=True
    )
    return await _hand_in(call, order, statement, timeout)


def _record_only(call: Call, me: Worker, statement: Statement) -> Json:
    """Store a statement for the job to act on. Outside a job, a blocked worker's manager and tasks are told."""
    from fleet.model.reason import Reason
    from fleet.teams import board

    records = call.core.records
    if me.launch.job and not any(not message.from_team for message in call.core.messaging.current_turn(me)):
        raise FleetError(ErrorCode.USAGE, "no stage is waiting for your work just now", "just reply")
    with records.workers.changing(me):
        _record_on_turn(call, me, statement)
        if statement.kind == "blocked":
            text = f"{me.id} is blocked, and said: {statement.summary}"
            for task in board.held_by(records.store, me):
                hint = f"when that is put right: agent_fleet task update {task.id} --reopen"
                board.fail(records, task, me.id, Reason(code=ErrorCode.BLOCKED, message=text, hint=hint))
            if not me.launch.job:
                records.inboxes.tell_manager(me, "notice", text, call.id)
    nothing_landed: Json = {"mode": "none", "dryRun": False, "warnings": [], "checks": []}
    nothing_landed |= dict.fromkeys(["branch", "commit", "pullRequest"])
    outcome = "blocked" if statement.kind == "blocked" else "recorded"
    return {"landing": {"worker": me.id, **nothing_landed, "outcome": outcome, "summary": _NEXT_STEPS[statement.kind]}}


def _record_on_turn(call: Call, me: Worker, statement: Statement) -> None:
    for message in call.core.messaging.current_turn(me):
        message.statement = statement
        call.core.records.store.save_message(message)


async def _hand_in(call: Call, order: LandingParams, statement: Statement, timeout: float | None) -> Json:
    """Check and land a worker's own work, and close the task that it holds if that shows the task to be done."""
    from fleet.teams import board, completion
    from fleet.workspaces import sandboxed

    store, me = call.core.records.store, as_worker(call)
    for task in [] if order.dry_run else board.held_by(store, me):
        if question := board.open_question(store, task):
            raise completion.unanswered(task, question)
    if statement.kind == "no_change" and order.workspace:
        seen = await sandboxed.snapshot(call.core, order.workspace, call.env)
        if completion.has_unlanded_changes(seen.workspace):
            hint = "undo the changes, or hand them in with a plain `complete`"
            raise FleetError(
                ErrorCode.NOT_DONE, "you say that no change was needed, but your workspace has changes", hint
            )
    result = (await call.services.landing.land_own(call.request, order, timeout)).to_json()
    if not order.dry_run:
        _record_on_turn(call, me, statement)
        landing = result["landing"]
        landing["summary"] += _close_held_task(call, order, statement, landing["summary"])
    return result


def _close_held_task(call: Call, order: LandingParams, statement: Statement, landed: str) -> str:
    """Close the one task that the worker holds, if it is done. Return what to add to the landing's summary."""
    from fleet.teams import board, completion

    records, me = call.core.records, as_worker(call)
    if not (tasks := board.held_by(records.store, me)):
        return ""
    if len(tasks) > 1:
        return f". You hold the tasks {', '.join(task.id for task in tasks)}, so none was closed: use `task close`"
    task, workspace = tasks[0], records.store.workspaces.get(order.workspace or "")
    if statement.kind == "no_change":
        board.close(records, task, me.id, f"no change was needed: {statement.summary}")
    elif workspace is None or completion.has_landed_work_for(task, workspace):
        board.close(records, task, me.id, landed)
    else:
        return f". Task {task.id} stays open, as no work for it has landed. If it needs none, add --no-change"
    return f". Task {task.id} is closed"
