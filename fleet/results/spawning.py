"""Defines the results of `spawn` and `run`."""

from __future__ import annotations

from typing import Any

from fleet.results.base import Result
from fleet.results.best_of import BestOfView
from fleet.results.views import MessageView, UsageView, WorkerView


class WorkerResult(Result):
    """Shows the one worker that a command acted on."""

    worker: WorkerView


class SpawnResult(WorkerResult):
    """Shows a worker that is ready or queued. `task_delivered` says whether it was given a task."""

    resumed: bool
    task_delivered: bool
    warnings: list[str]


class RunCommandCheckView(Result):
    """Shows how the command of `run --check` ended."""

    command: str
    exit_code: int | None
    output: str


class EscalationView(Result):
    """Shows a worker that handed its task to a higher tier."""

    worker: str
    tier: str | None
    usage: UsageView


class RunCommandResult(WorkerResult):
    """Shows the reply of a run's last worker. In an error, it has only the fields that were known by then."""

    message: MessageView
    reply: str | None
    usage: UsageView
    # The value in the reply, if the call had an output schema.
    output: Any = None
    resumed: bool = False
    warnings: list[str] = []
    check: RunCommandCheckView | None = None
    escalations: list[EscalationView] = []
    best_of: BestOfView | None = None
