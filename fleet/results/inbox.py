"""Defines the results of reading an inbox, and of adopting workers."""

from __future__ import annotations

from pydantic import Field

from fleet.results.base import Result
from fleet.results.views import WorkerView


class InboxItemView(Result):
    """Shows a reply, a message, a question or a notice in an inbox."""

    id: str
    sender: str = Field(serialization_alias="from", validation_alias="from")
    kind: str
    at: str
    text: str


class InboxResult(Result):
    """Lists items of an inbox, oldest first."""

    messages: list[InboxItemView]


class InboxTextResult(Result):
    """Holds the text of one reply or message, without its first `offset` characters."""

    id: str
    text: str
    offset: int


class NewsResult(Result):
    """Announces unread mail. A caller passes `after` to its next call, to hear only of newer mail."""

    after: int
    text: str


class OverviewResult(Result):
    """Describes a manager's workers and unread mail. The text is empty if it has neither."""

    text: str


class AdoptResult(Result):
    """Lists the workers that the caller has taken over."""

    workers: list[WorkerView]
