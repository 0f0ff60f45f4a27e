"""Defines the result of listing the queue for heavy commands."""

from __future__ import annotations

from typing import Literal

from fleet.results.base import Result


class QueuedCommandView(Result):
    """Shows a heavy command that runs in a slot, or waits for one."""

    # This is a worker's id, or a manager's name.
    caller: str
    state: Literal["running", "waiting"]
    since: str
    command: str
    # This is left out for a command at home.
    host: str | None = None


class QueueResult(Result):
    """Lists the heavy commands in the order in which they were queued."""

    slots: int
    commands: list[QueuedCommandView]
