"""Defines the notices that tell a worker about its grants, and removes them once the grants have ended.

A grant lasts for one spawn, but an unread notice or answer is passed on when the worker is resumed or forked.
"""

from __future__ import annotations

import re

from fleet.model.worker import Worker
from fleet.store.database import Store

GRANTED = "You have been granted {}."
IN_EFFECT = "You now have the grant {}."
HELD = "The grant {}. To get it, stop those processes and end your turn."
APPROVED = "Your request for {} is approved. Go on with your task."
# One flag and its value, which is quoted for a shell. A quoted value may contain a full stop and a space.
_FLAG = r"""--[\w-]+ (?:[^\s'"]|'[^']*'|"'")+"""
_FLAGS = f"{_FLAG}(?: {_FLAG})*"
_PATTERNS = {GRANTED: _FLAGS, IN_EFFECT: f"(?:{_FLAGS})?", HELD: ".*?"}
_ANY_NOTICE = re.compile(
    "|".join(re.escape(text).replace(r"\{\}", value) + "(?: |$)" for text, value in _PATTERNS.items()), re.DOTALL
)


def removed_from(notice: str) -> str:
    """Return a worker's pending notice without its sentences about grants."""
    return _ANY_NOTICE.sub("", notice).strip()


def drop_unread_approvals(store: Store, resumed: Worker) -> None:
    """Mark as read each approval of a grant that is still in a resumed worker's inbox."""
    start, end = APPROVED.split("{}")
    answers = (item for item in store.mail.unread(resumed.mailbox) if item.kind == "answer")
    stale = [item.id for item in answers if item.text and item.text.startswith(start) and item.text.endswith(end)]
    store.mail.mark_read(resumed.mailbox, stale, resumed.spawn_id)
