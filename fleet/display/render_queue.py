"""Shows the queue for heavy commands."""

from __future__ import annotations

import time

from fleet.display.text import Renderer, counted, one_line, seconds_of, table
from fleet.results.times import duration
from fleet.wire import Json


def _queue(document: Json) -> str:
    slots = counted(document["slots"], "slot")
    if not document["commands"]:
        return f"no heavy command is running or waiting ({slots})"
    rows = [
        [
            each["caller"],
            each["state"],
            duration(time.time() - seconds_of(each["since"])),
            one_line(each["command"], 100),
        ]
        for each in document["commands"]
    ]
    return table([["CALLER", "STATE", "FOR", "COMMAND"], *rows]) + f"\n{slots} in all"


RENDERERS: dict[str, Renderer] = {"queue": _queue}
