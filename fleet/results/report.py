"""Defines the result of `report`."""

from __future__ import annotations

from typing import Literal

from fleet.results.base import Result
from fleet.results.views import UsageView

ItemKind = Literal[
    "task", "pull_request", "branch", "run", "drain", "landing", "worker", "question", "proof", "notes", "schedule"
]


class ReportItem(Result):
    """Shows one thing that has happened or waits, with the command for its next step."""

    kind: ItemKind
    # This names the item in a few words, such as "task 3: Add VAT".
    subject: str
    # This says what happened, or why the item waits. It may quote a worker.
    detail: str
    # A word in capitals, such as TEXT, is for the person to fill in.
    command: str
    at: str | None
    task: str | None
    url: str | None
    # What the item's task has used since the report's start, if anything.
    usage: UsageView | None


class ReportSpending(Result):
    """Counts what was used since the report's start, in this repository and in the whole fleet."""

    repository: UsageView
    fleet: UsageView
    command: str


class ReportResult(Result):
    """Reports on one repository. Whatever still waits for a person is listed, however old it is."""

    folder: str
    since: str
    until: str
    ready_to_merge: list[ReportItem]
    waiting: list[ReportItem]
    failed: list[ReportItem]
    landed: list[ReportItem]
    unfinished: list[ReportItem]
    spending: ReportSpending
