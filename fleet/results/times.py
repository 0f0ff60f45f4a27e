"""Formats times for people. The daemon's progress lines and the CLI share this, so it imports nothing heavy."""

from __future__ import annotations

import time
from itertools import pairwise

_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def local_time(seconds: float) -> str:
    """Return a Unix time as a local date and time, such as "2030-01-31 14:30:00". `logs --since` accepts that form."""
    return time.strftime("%F %T", time.localtime(seconds))


def duration(seconds: float) -> str:
    """Return a length of time, such as "45s", "1h30m" or "12h". A second unit follows only a single digit."""
    whole_seconds = int(max(0, seconds))  # It is negative if the wall clock has gone back.
    for (unit, size), (smaller_unit, smaller_size) in pairwise(_UNITS):
        count, rest = divmod(whole_seconds, size)
        if 0 < count < 10 and rest >= smaller_size:
            return f"{count}{unit}{rest // smaller_size}{smaller_unit}"
        if count:
            return f"{count}{unit}"
    return f"{whole_seconds}s"
