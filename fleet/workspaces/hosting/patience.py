"""Repeats work that has met GitHub's rate limit, or an outage."""

from __future__ import annotations

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from fleet.workspaces.hosting.api import RateLimitedError, UnavailableError

Outcome = TypeVar("Outcome")
_LONGEST_PAUSE_SECONDS = 900
# GitHub may ban a client that goes on while it is limited, so even rate limits end the work at some point.
_MOST_RATE_LIMITS = 12


async def retrying(
    work: Callable[[], Awaitable[Outcome]], *, outage_seconds: float, on_wait: Callable[[str], None]
) -> Outcome:
    """Return the result of work that is safe to repeat, and wait whenever GitHub cannot be used.

    The pause doubles with each failure, and lasts at least until a rate limit ends. Other failures are raised once
    their pauses add up to `outage_seconds`. `on_wait` gets the reason for each pause.
    """
    limits, waited = 0, 0.0
    for failures in itertools.count():
        pause: float = min(2**failures, _LONGEST_PAUSE_SECONDS)
        try:
            return await work()
        except RateLimitedError as error:
            limits += 1
            if limits > _MOST_RATE_LIMITS:
                raise
            pause = max(pause, error.until - time.time())
            on_wait(error.message)
        except UnavailableError as error:
            if waited >= outage_seconds:
                raise
            waited += pause
            on_wait(error.message)
        await asyncio.sleep(pause)
    raise AssertionError("the loop has no end")
