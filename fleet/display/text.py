"""Formats the small pieces that results are shown with: safe text, times, tables and labelled fields."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from itertools import zip_longest

from fleet.results.times import local_time
from fleet.wire import Json

# A renderer turns a command's result into text.
Renderer = Callable[[Json], str]

# This matches each control character except tab and line feed, and the marks that reorder text.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_NARROWEST_COLUMN = 20
_COLUMN_GAP = "  "


def harmless(text: str) -> str:
    """Escape whatever in a text could move a terminal's cursor, set its title or hide something."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def one_line(text: str, width: int) -> str:
    """Return a text as one harmless line of at most this many characters."""
    line = " ".join(harmless(text[: width * 4]).split())
    return line if len(line) <= width else line[: width - 1] + "…"


def short_path(path: str) -> str:
    """Return a path with `~` in place of the home folder."""
    home = os.environ.get("HOME", "").rstrip("/")
    return f"~{path.removeprefix(home)}" if home and f"{path}/".startswith(f"{home}/") else path


def words(key: str) -> str:
    """Return a camelCase key as lower-case words, such as "created by"."""
    return re.sub("([A-Z])", r" \1", key).lower()


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 file" or "2 files"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def cell(value: object) -> str:
    """Return a JSON value as a table shows it. An object is shown as its keys."""
    if isinstance(value, list | dict):
        return ", ".join(value) or "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "-" if value is None else str(value)


def setting(value: object) -> str:
    """Return a setting's value as a person would type it: a string as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def clock(timestamp: str) -> str:
    """Return an ISO 8601 timestamp as a local date and time."""
    return local_time(seconds_of(timestamp))


def seconds_of(timestamp: str) -> float:
    """Return an ISO 8601 timestamp as Unix time."""
    return datetime.fromisoformat(timestamp).timestamp()


def listing(key: str, *columns: str, if_empty: str = "") -> Renderer:
    """Return a renderer that shows the list under one key of a result as a table, with these keys as its columns."""

    def render(document: Json) -> str:
        if not document[key]:
            return if_empty or f"no {key}"
        headings = [words(column).upper() for column in columns]
        rows = [[one_line(cell(item[column]), 100) for column in columns] for item in document[key]]
        return table([headings, *rows])

    return render


def table(rows: Sequence[Sequence[str]], optional: Sequence[str] = ()) -> str:
    """Lay rows out in columns. A pipe gets one line for each row.

    In a narrow terminal the widest columns wrap first. Then the columns whose headings are in `optional` are left out,
    in that order. If the table is still too wide, each row becomes a paragraph.
    """
    room = (os.get_terminal_size(1).columns or math.inf) if os.isatty(1) else math.inf
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    def is_too_wide() -> bool:
        return sum(widths) + len(_COLUMN_GAP) * (len(widths) - 1) > room

    # The first column names the row, so it never wraps.
    while is_too_wide() and max(widths[1:], default=0) > _NARROWEST_COLUMN:
        widest = widths.index(max(widths[1:]), 1)
        widths[widest] -= 1
    if not is_too_wide():
        return "\n".join(line for row in rows for line in _lines_of_row(row, widths))
    if optional:
        left_out = rows[0].index(optional[0])
        return table([[*row[:left_out], *row[left_out + 1 :]] for row in rows], optional[1:])
    return "\n".join("\n".join(_wrap(" · ".join(filter(None, row)), int(room), indent="  ")) for row in rows)


def fields(values_by_name: Mapping[str, Sequence[str]]) -> list[str]:
    """Return indented lines that show each name once, beside the lines of its values. An empty field is left out."""
    width = max([12, *(len(name) for name, values in values_by_name.items() if values)]) + 2
    lines = []
    for name, values in values_by_name.items():
        for number, line in enumerate("\n".join(values).splitlines()):
            label = "" if number else name
            lines.append(f"  {label:<{width}}{line}")
    return lines


def _lines_of_row(row: Sequence[str], widths: list[int]) -> list[str]:
    columns = [[text] if len(text) <= width else _wrap(text, width) for text, width in zip(row, widths, strict=True)]
    return [_COLUMN_GAP.join(map(str.ljust, line, widths)).rstrip() for line in zip_longest(*columns, fillvalue="")]


def _wrap(text: str, width: int, *, indent: str = "") -> list[str]:
    import textwrap  # Only a narrow terminal needs this, and importing it would slow the start of every command.

    return textwrap.wrap(text, width, subsequent_indent=indent)
