"""Defines the results of a landing."""

from __future__ import annotations

from typing import Self

from fleet.results.base import Result
from fleet.results.views import CheckStatusView, PullRequestView
from fleet.wire import Json


class CheckView(CheckStatusView):
    """Shows how one check of a landing ended, with its output."""

    output: str


class FollowView(Result):
    """Shows how a followed pull request stands, and what a person can do next."""

    job: str
    state: str
    summary: str
    next_step: str
    rounds: int


class LandingView(Result):
    """Shows what a landing did. A stored result may lack any key, so each field has a default."""

    worker: str = ""
    mode: str = ""
    dry_run: bool = False
    warnings: list[str] = []
    branch: str | None = None
    commit: str | None = None
    pull_request: PullRequestView | None = None
    follow: FollowView | None = None
    checks: list[CheckView] = []
    # The other workers whose work was checked and landed in one batch with this work.
    checked_with: list[str] = []
    outcome: str = ""
    summary: str = ""

    @classmethod
    def from_stored(cls, stored: Json) -> Self:
        """Return the view of a landing job's result. The details of an error that ended the job are left out."""
        known = {field.alias or name for name, field in cls.model_fields.items()}
        return cls.model_validate({key: value for key, value in stored.items() if key in known})


class LandingResult(Result):
    """Holds the result of `reintegrate` and of `complete`."""

    landing: LandingView
