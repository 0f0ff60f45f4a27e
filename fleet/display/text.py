"""Pieces of text for people."""

from __future__ import annotations

import json
import math
import os
import re
import textwrap
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from itertools import zip_longest

from fleet.wire import Json

# Control characters but for tab and line feed, and the marks that reorder text.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_NARROWEST = 20


def harmless(text: str) -> str:
    """Text that can't move the cursor, set a title or hide anything."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def one_line(text: str, width: int) -> str:
    line = " ".join(harmless(text[: width * 4]).split())
    return line if len(line) <= width else line[: width - 1] + "…"


def listing(key: str, *columns: str) -> Callable[[Json], str]:
    def render(document: Json) -> str:
        rows = [[one_line(cell(row[column]), 100) for column in columns] for row in document[key]]
        return table([[re.sub("([A-Z])", r" \1", column).upper() for column in columns], *rows])

    return render


def cell(value: object) -> str:
    if isinstance(value, list | dict):
        return ", ".join(value) or "-"
    return (
        {None: "-", True: "yes", False: "no"}.get(value, str(value)) if isinstance(value, bool | None) else str(value)
    )


def value(given: object) -> str:
    return given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)


def duration(seconds: float) -> str:
    seconds = max(0, seconds)  # The wall clock may have gone back.
    size, unit = next(((n, u) for n, u in ((86400, "d"), (3600, "h"), (60, "m")) if seconds >= n), (1, "s"))
    return f"{int(seconds // size)}{unit}"


def clock(moment: str) -> str:
    seconds = seconds_of(moment)
    return time.strftime("%H:%M:%S" if seconds < time.time() + 43200 else "%F %H:%M", time.localtime(seconds))


def seconds_of(moment: str) -> float:
    return datetime.fromisoformat(moment).timestamp()


def table(rows: Sequence[Sequence[str]], spare: Sequence[str] = ()) -> str:
    """A pipe gets one line for each row. In a narrow terminal the widest columns wrap; then those go whose headings
    are in `spare`; and at last the rows are stacked."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    room = (os.get_terminal_size(1).columns or math.inf) if os.isatty(1) else math.inf
    while sum(widths) + 2 * (len(widths) - 1) > room and max(widths[1:], default=0) > _NARROWEST:
        widths[widths.index(max(widths[1:]), 1)] -= 1
    if sum(widths) + 2 * (len(widths) - 1) > room and spare:
        left_out = rows[0].index(spare[0])
        return table([[*row[:left_out], *row[left_out + 1 :]] for row in rows], spare[1:])
    if sum(widths) + 2 * (len(widths) - 1) > room:
        return "\n".join(
            textwrap.fill(" · ".join(filter(None, row)), int(room), subsequent_indent="  ") for row in rows
        )
    wrapped = (
        zip_longest(
            *([c] if len(c) <= w else textwrap.wrap(c, w) for c, w in zip(row, widths, strict=True)), fillvalue=""
        )
        for row in rows
    )
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for lines in wrapped for line in lines)


def fields(shown: Mapping[str, Sequence[str]]) -> list[str]:
    """Each name once, beside the lines of its values."""
    width = max([12, *(len(name) for name in shown if shown[name])]) + 2
    named = ((name, "\n".join(values).splitlines()) for name, values in shown.items())
    return [f"  {'' if index else name:<{width}}{line}" for name, lines in named for index, line in enumerate(lines)]
