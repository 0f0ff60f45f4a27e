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
    headings = ["CALLER", "STATE", "FOR", "COMMAND"]
    if not any("host" in each for each in document["commands"]):
        return table([headings, *rows]) + f"\n{slots} in all"
    hosts = ["HOST", *(each.get("host", "home") for each in document["commands"])]
    with_hosts = [[row[0], host, *row[1:]] for row, host in zip([headings, *rows], hosts, strict=True)]
    return table(with_hosts) + f"\n{slots} on each machine"


RENDERERS: dict[str, Renderer] = {"queue": _queue}
