"""When a usage limit resets, from the words of its error."""

from __future__ import annotations

import re
import time

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_SPAN = r"([\d.]*\d) ?(ms|[smhd])[a-z]*,? ?(?:and )?"


def reset_in(text: str, now: float) -> float | None:
    if found := re.search(r"resets?_?at\W+(\d{10})\b", text, re.I):
        return float(found[1])
    if found := re.search(r"(?:resets_in_seconds|retry-after)['\":\\ ]+(\d+)", text, re.I):
        return now + int(found[1])
    if found := re.search(rf"(?:again|retry|resets?) (?:in|after) (~?)((?:{_SPAN})+)", text, re.I):
        rounding = 30 if found[1] else 0
        return now + rounding + sum(float(count) * _UNITS[unit] for count, unit in re.findall(_SPAN, found[2].lower()))
    if found := re.search(r"again at (?:(\w{3} \d+)\w\w, (\d{4}) )?(\d+:\d\d [AP]M)", text):
        day = f"{found[1]} {found[2]}" if found[1] else time.strftime("%b %d %Y", time.localtime(now))
        # It is cut to the minute.
        return time.mktime(time.strptime(f"{day} {found[3]}", "%b %d %Y %I:%M %p")) + 60
    return None
