"""Defines the results of `grant`, and of a worker's request for a grant."""

from __future__ import annotations

from fleet.results.base import Result
from fleet.results.status import ServerView
from fleet.results.views import WorkerView


class GrantResult(Result):
    """Says what a worker has been granted, and from when it has that."""

    worker: WorkerView
    # The flags that added something, without the values of variables.
    granted: list[str]
    # This is now, next_start, after_turn or held.
    takes_effect: str
    # How the worker's open request was answered, which is approve or deny. It is None if none was answered.
    request: str | None
    servers: list[ServerView]


class GrantRequestResult(Result):
    """Tells a worker what has become of its request, and what to do next."""

    reply: str
