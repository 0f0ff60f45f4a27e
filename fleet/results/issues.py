"""Defines the result of `task import`."""

from __future__ import annotations

from fleet.results.base import Result
from fleet.results.tasks import TaskSummary


class ImportedIssueView(Result):
    """Shows an issue with its task. The outcome is `created`, `refreshed` or `existing`."""

    number: int
    url: str
    author: str
    outcome: str
    task: TaskSummary


class ImportResult(Result):
    """Lists the issues that were asked for."""

    issues: list[ImportedIssueView]
