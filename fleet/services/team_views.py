"""Builds the views of runs and tasks."""

from __future__ import annotations

import time

from fleet.jobs import budget
from fleet.model.job import Job, OpenQuestion, Step
from fleet.model.team import Artifact, Task
from fleet.results.artifacts import ArtifactView
from fleet.results.base import timestamp
from fleet.results.landing import LandingView
from fleet.results.pipelines import OpenQuestionView, PipelineRunSummary, PipelineRunView, StageView
from fleet.results.tasks import TaskSummary, TaskView
from fleet.services.views import reason_view, usage_view, workspace_view
from fleet.store.database import Store
from fleet.teams import board
from fleet.teams.job_params import PipelineParams, TeamJobParams
from fleet.teams.stage_result import StageResult
from fleet.workspaces.landing import LandingParams

# The most characters of a task that a run or a schedule shows.
SHOWN_TASK_CHARS = 200


def pipeline_run_summary(job: Job) -> PipelineRunSummary:
    """Return a pipeline's run, a drain or a landing as a list shows it. Only a pipeline's run has a task."""
    params = PipelineParams.of(job) if job.kind == "pipeline" else None
    return PipelineRunSummary(
        id=job.id,
        handle=params.handle if params else job.id,
        pipeline=params.pipeline.name if params else job.kind,
        task=params.task[:SHOWN_TASK_CHARS] if params else "",
        state=job.state,
        manager=job.manager,
        started_at=timestamp(job.started_at),
        seconds=_seconds(job),
        reason=reason_view(job.reason),
    )


def pipeline_run_view(store: Store, job: Job) -> PipelineRunView:
    """Return a job in full. Its usage includes that of the jobs that it started."""
    stages = [stage_view(step) for step in store.steps.of(job.id)]
    for stage in stages:
        if job.questions and stage.state == "running":
            stage.state = "waiting"
    used = budget.total(store, job)
    start = TeamJobParams.of(job).start if job.is_pipeline_or_drain else None
    workspace = store.workspaces.get(_workspace_id(job) or "")
    # While a job is active, its stored result is that of its last pause or failure.
    result = {} if job.state == "active" else job.result
    return PipelineRunView(
        **dict(pipeline_run_summary(job)),
        stages=stages,
        usage=usage_view(used),
        target=start.target if start else None,
        questions=[_question_view(question) for question in job.questions],
        warnings=job.warnings,
        workspace=workspace_view(store, workspace) if workspace else None,
        summary=result.get("summary"),
        reply=result.get("reply"),
        landing=LandingView.from_stored(result["landing"]) if result.get("landing") else None,
    )


def stage_view(step: Step) -> StageView:
    """Return one step of a run. A check that has finished shows its verdict as its state."""
    result = StageResult.model_validate(step.result)
    state: str = step.state
    if step.state == "done" and result.passed is not None:
        state = "passed" if result.passed else "failed"
    return StageView(
        name=step.key.removeprefix("stage "),
        state=state,
        seconds=_seconds(step),
        worker=result.worker,
        harness=result.harness,
        model=result.model,
        tier=result.tier,
        usage=usage_view(result.usage),
    )


def task_summary(store: Store, task: Task) -> TaskSummary:
    """Return a task as a list shows it."""
    held = board.holder(store, task)
    question = board.open_question(store, task)
    return TaskSummary(
        id=task.id,
        title=task.title,
        priority=task.priority,
        needs=task.needs,
        role=task.role,
        harness=task.harness,
        pipeline=task.pipeline,
        stages=task.stages,
        state=board.state(store, task),
        claimed_by=(held.job or held.by) if held else None,
        question=_question_view(question) if question else None,
        reason=reason_view(task.reason) if task.state == "failed" else None,
        issue=task.issue.url if task.issue else None,
        pull_request=task.pull_request,
        created_by=task.created_by,
        created_at=timestamp(task.created_at),
    )


def task_view(store: Store, task: Task) -> TaskView:
    """Return a task with its body and its notes."""
    return TaskView(
        **dict(task_summary(store, task)),
        max_cost=task.max_cost,
        max_tokens=task.max_tokens,
        max_minutes=task.max_minutes,
        artifacts=[artifact_view(artifact) for artifact in store.artifacts.tied_to(task)],
        body=task.body,
        notes=task.notes,
    )


def artifact_view(artifact: Artifact) -> ArtifactView:
    """Return a shared file, link or note without its content."""
    return ArtifactView(
        id=artifact.id,
        kind=artifact.kind,
        name=artifact.name,
        tags=artifact.tags,
        task=artifact.task,
        size=artifact.size,
        sha256=artifact.sha256,
        created_by=artifact.created_by,
        updated_at=timestamp(artifact.updated_at),
        deleted_by=artifact.deleted_by,
    )


def _question_view(question: OpenQuestion) -> OpenQuestionView:
    return OpenQuestionView(
        id=question.id, text=question.text, choices=question.options, worker=question.worker, command=question.command
    )


def _workspace_id(job: Job) -> str | None:
    if job.kind == "landing":
        return LandingParams.model_validate(job.params).workspace
    return PipelineParams.of(job).workspace if job.kind == "pipeline" else None


def _seconds(timed: Job | Step) -> float:
    return round((timed.ended_at or time.time()) - timed.started_at, 1)
