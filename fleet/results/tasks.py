"""Defines the results of the `task` commands."""

from __future__ import annotations

from fleet.results.artifacts import ArtifactView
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
    stages: list[str]
    state: str
    claimed_by: str | None
    question: OpenQuestionView | None
    reason: ReasonView | None
    issue: str | None
    pull_request: str | None
    created_by: str
    created_at: str


class TaskView(TaskSummary):
    """Shows a task with its body, its notes, its own budget, and the files and links that are tied to it."""

    max_cost: float | None
    max_tokens: int | None
    max_minutes: float | None
    artifacts: list[ArtifactView]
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
    # This names the limit at which the drain stopped, if it reached one.
    stopped_at: str | None = None


class ScheduleRunResult(Result):
    """Holds what `schedule run` started: a pipeline run, a drain with its tasks, or a message to a worker."""

    run: PipelineRunView | None = None
    tasks: list[TaskSummary] | None = None
    stopped_at: str | None = None
    worker: str | None = None


class BoardSyncResult(Result):
    """Holds what `task sync` did. `tasks` and `artifacts` are those that it added or changed on this machine."""

    # This is None if the repository has no remote, so that only the local ref was used.
    remote: str | None
    commit: str
    pushed: bool
    tasks: list[TaskSummary]
    artifacts: list[ArtifactView]
    conflicts: list[str]
    # The numbers of the tasks that `--approve` has approved.
    approved: list[str]


class RefusalResult(Result):
    """Holds what to add to the hint of a refused `complete`. It is empty unless the refusal holds up a landing."""

    hint: str
