"""Defines the results of answering questions, and of looking at one's team."""

from __future__ import annotations

from pydantic import Field

from fleet.results.base import Result
from fleet.results.views import MemberView, QuestionView


class ReplyResult(Result):
    """Names whoever got an answer."""

    to: str


class TeamResult(Result):
    """Shows the caller's name, its manager if it is a worker, and the workers that it may message."""

    caller: str = Field(serialization_alias="self")
    manager: str | None
    team: list[MemberView]


class TargetsResult(Result):
    """Lists the names that the caller can send to."""

    targets: list[str]


class StatusLineResult(Result):
    """Holds a worker's status line as it was stored."""

    status: str


class ChoiceResult(Result):
    """Tells a worker which of its choices was picked, and by whom."""

    choice: str
    answered_by: str


class OpenChoiceView(QuestionView):
    """Shows a question that waits for a person, with the id of the worker that asks it."""

    worker: str


class OpenChoicesResult(Result):
    """Lists the questions that wait for a person."""

    questions: list[OpenChoiceView]


class ChoiceAnswerResult(Result):
    """Confirms which choice was sent to which worker."""

    to: str
    choice: str
