"""Reads the time-out of a Cacophony `watchdog`, which says after how long a silent worker counts as stalled."""

from __future__ import annotations

import re
from typing import Any

from fleet.config import values
from fleet.roles.keys import normal

_TIMEOUT_KEY = re.compile(r"(?:stale|stall|idle|inactivity)?timeout(secs|seconds|mins|minutes|ms)?")
_SECONDS_PER_UNIT = {"mins": 60, "minutes": 60, "ms": 0.001}


def read(value: Any) -> tuple[float | None, list[str]]:
    """Return a watchdog's time-out in seconds, if it has one, and the names of the keys that have no effect here."""
    if value is None or isinstance(value, bool):
        return None, ["watchdog"]
    if not isinstance(value, dict):
        return values.seconds(value), []
    if value.get("enabled") is False:  # A stall is always reported, so a watchdog cannot be turned off.
        return None, ["watchdog"]
    seconds = None
    unused = []
    for key, given in value.items():
        found = _TIMEOUT_KEY.fullmatch(normal(key))
        if found and seconds is None:
            is_number = str(given).replace(".", "", 1).isdigit()
            seconds = values.seconds(given) * (_SECONDS_PER_UNIT.get(found[1], 1) if is_number else 1)
        elif key != "enabled":
            unused.append(f"watchdog.{key}")
    return seconds, unused if seconds else ["watchdog"]
