"""Closes a failed task when its work is landed outside the pipeline run that failed."""

from __future__ import annotations

import shlex

from fleet.jobs.engine import JobContext
from fleet.model.job import Job
from fleet.model.team import Task
from fleet.store.database import Store
from fleet.teams import board
from fleet.teams.job_params import PipelineParams
from fleet.wire import Json
from fleet.workspaces import landing_job
from fleet.workspaces.landing import LandingParams


async def carry_out(context: JobContext) -> Json:
    """Run a landing. If the landed work was for a failed task or for `spawn --issue`, close its task."""
    result = await landing_job.carry_out(context)
    store = context.store
    params = LandingParams.model_validate(context.job.params)
    task = store.tasks.get(params.task or "")
    if context.job.parent or params.dry_run or task is None or task.claim is None or not _has_landed(result):
        return result
    close_command = f"agent_fleet task close {task.id}"
    run = store.jobs.get(task.claim.job or "")
    if result["outcome"] == "fetched" and task.is_open:
        _warn_of_missing_pull_request(context, task, run, params)
    if task.state == "failed" and run and PipelineParams.of(run).task != task.text:
        context.warn(f"task {task.id} stays open, as it was rewritten after this work. If it is done: {close_command}")
    elif task.state == "failed" or _was_spawned_for_issue(store, task, params):
        board.close(context.core.records, task, by=context.job.manager, note=result["summary"])
        return result | {"summary": f"{result['summary']}. Task {task.id} is closed"}
    elif task.state == "open" and task.claim.job and not board.holder(store, task):
        context.warn(f"task {task.id} stays open, as its worker was interrupted. If it is done: {close_command}")
    return result


def _warn_of_missing_pull_request(context: JobContext, task: Task, run: Job | None, params: LandingParams) -> None:
    """Say how to open a pull request for work that became a local branch, if its run or its issue calls for one."""
    asked = PipelineParams.of(run) if run else None
    mode = asked.mode if asked and (asked.mode or "").startswith("pr_") else None
    flags = [f"--{name}" for name in ("draft", "follow") if getattr(asked, name, False)]
    effects = [f"{run.id} would have opened one"] if run and (mode or flags) else []
    effects += [f"nothing will close issue {task.issue.number}"] if task.issue else []
    if effects:
        command = shlex.join(["agent_fleet", "land", params.worker, "--mode", mode or "pr_review", *flags])
        context.warn(f"this opened no pull request: {', and '.join(effects)}. To open one: {command}")


def _was_spawned_for_issue(store: Store, task: Task, params: LandingParams) -> bool:
    """Return whether a manager lands the work of `spawn --issue`. Left open, its task would be done a second time."""
    workspace = store.workspaces.get(params.workspace or "")
    is_for_task = task.issue is not None and workspace is not None and workspace.issue == task.issue
    return is_for_task and task.state == "open" and not params.completes


def _has_landed(result: Json) -> bool:
    """Return whether a landing's result shows that the user's repository has the work."""
    # The outcome `nothing` has a commit if the target had all of the work already.
    return result["outcome"] != "kept" and (result["outcome"] != "nothing" or result["commit"] is not None)
