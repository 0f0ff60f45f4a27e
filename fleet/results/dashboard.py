"""Defines the results that the web pages are made from."""

from __future__ import annotations

from typing import Literal

from fleet.results.base import Result
from fleet.results.pipelines import PipelineRunSummary
from fleet.results.status import TranscriptEntryView
from fleet.results.views import UsageView, WorkerView

Need = Literal["grant", "question", "failure", "stalled", "review"]


class FollowedPullRequestView(Result):
    """Shows a pull request that `land --follow` watches."""

    worker: str
    number: int
    url: str
    state: str
    summary: str


class DashboardWorker(WorkerView):
    """Shows a worker with its project's folder, and with the reason why it needs a person, if it does."""

    project: str
    need: Need | None


class DashboardRun(PipelineRunSummary):
    """Shows a pipeline's run or a drain that has not ended."""

    project: str
    awaits_decision: bool


class BudgetUseView(Result):
    """Shows the budget of a live worker or of an open run, and what has been used of it."""

    name: str
    cost: float | None
    tokens: int | None
    used: UsageView


class DashboardResult(Result):
    """Holds the state of the whole fleet."""

    workers: list[DashboardWorker]
    # The start of each worker's task, under the worker's id.
    tasks: dict[str, str]
    runs: list[DashboardRun]
    pull_requests: list[FollowedPullRequestView]
    budgets: list[BudgetUseView]


class ProjectsResult(Result):
    """Lists the folders of the projects that the fleet has worked on, and the names of its other hosts."""

    projects: list[str]
    hosts: list[str] = []


class ArtifactFileView(Result):
    """Shows a file in a worker's artifact folder."""

    name: str
    size: int


class WorkerExtrasResult(Result):
    """Holds what a worker's page shows besides the worker's status."""

    project: str
    need: Need | None
    files: list[ArtifactFileView]
    pull_request: FollowedPullRequestView | None


class ArtifactFileResult(Result):
    """Holds the content of a file in a worker's artifact folder."""

    base64: str


class TranscriptPageResult(Result):
    """Holds consecutive entries of a transcript, oldest first."""

    entries: list[TranscriptEntryView]
    # Whether the transcript goes on beyond this page, in the direction in which it was read.
    has_more: bool


class ReviewCommentView(Result):
    """Shows a comment on a line, which has not been sent to the worker yet."""

    id: str
    path: str
    side: str
    line: int
    quote: str
    text: str


class ReviewResult(Result):
    """Holds a person's unsent comments on a worker's work, and the hashes of the diffs marked as reviewed."""

    comments: list[ReviewCommentView]
    reviewed: list[str]
