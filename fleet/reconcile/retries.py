"""Decides whether a message is tried again after a failed turn, and how long a usage limit holds an account back."""

from __future__ import annotations

from enum import StrEnum

from fleet.model.message import Message
from fleet.model.usage import Cooldown
from fleet.model.worker import Worker
from fleet.wire_types import Cause

# If a provider does not say when its limit ends, the cool-down doubles from the first length up to the longest.
_FIRST_COOLDOWN_SECONDS = 15
_LONGEST_COOLDOWN_SECONDS = 1800
_MOST_DOUBLINGS = 10


class Retry(StrEnum):
    """Says why a message is repeated, in the words that the model is told."""

    AFTER_LOGIN_FAILURE = "a login failure"
    AFTER_USAGE_LIMIT = "a usage limit"


def retry_of(worker: Worker, message: Message, cause: Cause | None) -> Retry | None:
    """Return why a message is to be repeated after its turn has ended with this cause, or None if it is not."""
    if message.interrupted_by or message.is_checkpoint or message.is_unprompted:
        return None
    # A subscription's login is renewed once for each message.
    if cause == "auth" and message.token and not message.rejected_at:
        return Retry.AFTER_LOGIN_FAILURE
    if cause == "rate_limit" and worker.launch.on_limit != "fail":
        return Retry.AFTER_USAGE_LIMIT
    return None


def next_cooldown(account: str, *, earlier: Cooldown | None, resets_at: float | None, now: float) -> Cooldown | None:
    """Return the cool-down of an account that has just met a usage limit, or None if the earlier one still stands."""
    stated_end = resets_at if resets_at and resets_at > now else None
    if earlier and earlier.until > now and stated_end is None:
        return None  # Another worker met the same limit first.
    tries = earlier.tries + 1 if earlier and now - earlier.until < _LONGEST_COOLDOWN_SECONDS else 0
    guessed_seconds = min(_FIRST_COOLDOWN_SECONDS * 2 ** min(tries, _MOST_DOUBLINGS), _LONGEST_COOLDOWN_SECONDS)
    until = stated_end or now + guessed_seconds
    return Cooldown(account=account, since=now, until=until, is_stated=stated_end is not None, tries=tries)


def moved_to(cooldown: Cooldown, start: float) -> Cooldown:
    """Return a cool-down of the same length that begins at another time."""
    return cooldown._replace(since=start, until=start + cooldown.until - cooldown.since)
