"""Defines the keys that the daemon adds to every result, and to every error, for a manager or a worker."""

from __future__ import annotations

from fleet.results.base import Result


class Footer(Result):
    """Holds the number of unread items in the caller's inbox, and a notice that a worker has not yet been given."""

    unread: int = 0
    notice: str = ""
