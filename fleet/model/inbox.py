"""Defines the items in a manager's or a worker's inbox."""

from __future__ import annotations

from typing import NamedTuple


class InboxItem(NamedTuple):
    """Holds one reply, question, notice or other item in an inbox."""

    id: str
    mailbox: str
    sender: str
    # reply, failure, interrupted, message, question, choice, answer, superseded, handoff or notice.
    kind: str
    # None for a reply, which may be large and is kept with its message.
    text: str | None
    # The id of the message or question that the item answers.
    about: str | None = None
    at: float = 0
    # The id of the request that read the item, so that a repeat of that request gets the item again.
    read_by: str | None = None
    seq: int | None = None


def is_worker_mailbox(mailbox: str) -> bool:
    """Return whether an inbox belongs to a worker. `Worker.mailbox` makes such names."""
    return mailbox.startswith("[")
