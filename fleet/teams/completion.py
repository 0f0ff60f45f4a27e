"""Decides whether there is evidence that a task is done, and builds the error when there is none.

A task is done when its work has landed, or when its worker has said through `complete` that no change was needed.
"""

from __future__ import annotations

from typing import NamedTuple

from fleet.errors import ErrorCode, FleetError
from fleet.model.message import Statement
from fleet.model.team import Task
from fleet.model.worker import Worker
from fleet.model.workspace import Workspace
from fleet.store.database import Store
from fleet.teams import board

_QUOTED_CHARS = 2000


class Report(NamedTuple):
    """Holds the final reply and statement of the worker that is responsible for a task."""

    worker: Worker
    reply: str
    statement: Statement | None
    # The keys of the steps that `pipeline resume` must repeat if the task is not done.
    steps: list[str]


def has_changes(workspace: Workspace) -> bool:
    """Return whether any file differed from the base at the last snapshot. Empty or reverted commits change none."""
    return workspace.work is not None and workspace.work.files > 0 and not workspace.work.is_only_setup_output


def has_unlanded_changes(workspace: Workspace) -> bool:
    """Return whether the last snapshot had changed files that no landing has taken."""
    return workspace.work is not None and has_changes(workspace) and workspace.work.tree not in workspace.landed_trees


def work_aside(workspace: Workspace) -> str:
    """Name the work in a workspace that no landing takes, such as another branch or a stash. Return "" for none."""
    return ", ".join(workspace.work.aside) if workspace.work else ""


def last_landed_tree(workspace: Workspace | None) -> str | None:
    """Return the tree that a workspace's latest landing took."""
    return workspace.landed_trees[-1] if workspace and workspace.landed_trees else None


def has_landed_work_for(task: Task, workspace: Workspace) -> bool:
    """Return whether all of a workspace's changes have landed, and some of them since the task was claimed."""
    landed_before = task.claim.landed_before if task.claim else None
    is_all_landed = has_changes(workspace) and not has_unlanded_changes(workspace)
    return is_all_landed and last_landed_tree(workspace) != landed_before


def retry_command(job_id: str, task_id: str | None) -> str:
    """Return the command that has a failed run go on in its workspace."""
    return f"agent_fleet task retry {task_id}" if task_id else f"agent_fleet pipeline resume {job_id}"


def changed_nothing(report: Report, job_id: str, task_id: str | None) -> FleetError:
    """Return the error for a worker that changed no file, and did not say that none needed to change."""
    reply = report.reply.strip()[-_QUOTED_CHARS:]
    message = f"its worker changed nothing, and said: {reply}"
    if not reply:
        message = "its worker changed nothing, and said nothing"
    hint = f"have it try again: {retry_command(job_id, task_id)}"
    if task_id:
        hint += f"\nor, if no change was needed: agent_fleet task close {task_id}"
    if not report.worker.launch.has_tools:
        hint += f"\n{report.worker.id} lacks agent-fleet's tools, so it could not say that through `complete`"
    return FleetError(ErrorCode.NOT_DONE, message, hint, steps=report.steps)


def changed_after_all(report: Report, job_id: str, task_id: str | None) -> FleetError:
    """Return the error for a worker that said that no change was needed, but left changed files."""
    worker_id = report.worker.id
    summary = report.statement.summary if report.statement else ""
    message = f"files were changed, although its worker said that no change was needed: {summary}"
    next_steps = f"run `agent_fleet land {worker_id}` or `{retry_command(job_id, task_id)}`"
    hint = f"nothing was landed: see `agent_fleet diff {worker_id}`, then {next_steps}"
    return FleetError(ErrorCode.NOT_DONE, message, hint, steps=report.steps)


def left_work_aside(report: Report, workspace: Workspace, job_id: str, task_id: str | None) -> FleetError:
    """Return the error for a worker whose only work is where no landing takes it, whatever the worker said."""
    aside = work_aside(workspace)
    message = f"its worker changed nothing on its current branch, but left work that cannot land: {aside}"
    hint = f"it is kept in {workspace.location}. Have the worker try again: {retry_command(job_id, task_id)}"
    return FleetError(ErrorCode.NOT_DONE, message, hint, steps=report.steps)


def check_may_finish(store: Store, task: Task) -> None:
    """Refuse to let a worker finish a task while its question is open, or while the task needs another first."""
    if question := board.open_question(store, task):
        message = f"task {task.id} waits for the answer to your question: {question.text[:200]}"
        raise FleetError(ErrorCode.QUESTION, message, "end your turn, and the answer will come as a message")
    if blockers := board.blockers(store, task):
        message = f"task {task.id} now needs {', '.join(blockers)} first"
        raise FleetError(ErrorCode.NOT_READY, message, "end your turn, and tell your manager")


def not_landed(report: Report, task_id: str) -> FleetError:
    """Return the error for a task whose work the mode `none` has left in its workspace."""
    hint = f"to land it, which closes task {task_id}: agent_fleet land {report.worker.id} --mode MODE"
    return FleetError(ErrorCode.NOT_DONE, "its work has not landed, because the mode is none", hint)
