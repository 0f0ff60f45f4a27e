"""Reads the time at which a usage limit resets from the words of its error."""

from __future__ import annotations

import re
import time

_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION = r"([\d.]*\d) ?(ms|[smhd])[a-z]*,? ?(?:and )?"


def reset_in(text: str, now: float) -> float | None:
    """Return the time at which the limit in this text resets, or None if the text does not say."""
    if found := re.search(r"resets?_?at\W+(\d{10})\b", text, re.I):
        return float(found[1])
    if found := re.search(r"(?:resets_in_seconds|retry-after)['\":\\ ]+(\d+)", text, re.I):
        return now + int(found[1])
    if found := re.search(rf"(?:again|retry|resets?) (?:in|after) (~?)((?:{_DURATION})+)", text, re.I):
        # A tilde means that the time has been rounded to the minute.
        rounding = 30 if found[1] else 0
        parts = re.findall(_DURATION, found[2].lower())
        return now + rounding + sum(float(count) * _UNIT_SECONDS[unit] for count, unit in parts)
    if found := re.search(r"again at (?:(\w{3} \d+)\w\w, (\d{4}) )?(\d+:\d\d [AP]M)", text):
        day = f"{found[1]} {found[2]}" if found[1] else time.strftime("%b %d %Y", time.localtime(now))
        # The seconds have been left out, so wait until that minute is over.
        return time.mktime(time.strptime(f"{day} {found[3]}", "%b %d %Y %I:%M %p")) + 60
    return None
