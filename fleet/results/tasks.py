"""Defines the results of the `task` commands."""

from __future__ import annotations

from fleet.results.base import Result
from fleet.results.pipelines import OpenQuestionView, PipelineRunView
from fleet.results.views import ReasonView


class TaskSummary(Result):
    """Shows a task in a list. Only a failed task has a reason."""

    id: str
    title: str
    priority: int
    needs: list[str]
    role: str | None
    harness: str | None
    pipeline: str | None
    state: str
    claimed_by: str | None
    question: OpenQuestionView | None
    reason: ReasonView | None
    pull_request: str | None
    created_by: str
    created_at: str


class TaskView(TaskSummary):
    """Shows a task with its body and its notes."""

    body: str
    notes: list[str]


class TaskResult(Result):
    """Holds one task."""

    task: TaskView


class TaskListResult(Result):
    """Lists tasks."""

    tasks: list[TaskSummary]


class DrainResult(Result):
    """Holds a drain, the tasks that it took, and any others that had failed or were waiting when it ended."""

    run: PipelineRunView
    tasks: list[TaskSummary]


class RefusalResult(Result):
    """Holds what to add to the hint of a refused `complete`. It is empty unless the refusal holds up a landing."""

    hint: str
