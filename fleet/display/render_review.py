"""Shows the results of `diff`, `undo`, `sync` and `checkout` as text for people."""

from __future__ import annotations

from fleet.display.text import Renderer, cell, clock, counted, one_line, short_path, table
from fleet.wire import Json

_CHECKOUTS = {"created": "the work is in", "updated": "the new work is in", "up_to_date": "nothing is new for"}


def _undone(document: Json) -> str:
    if "checkpoints" in document:
        return table([["TURN", "TIME", "FILES", "WHAT"], *map(_checkpoint_row, document["checkpoints"])])
    files = document["files"]
    changed = f" ({counted(files, 'file')} changed). To take that back, run `undo` again" if files else ""
    return f"{document['summary']}{changed}"


def _checkpoint_row(checkpoint: Json) -> list[str]:
    kind, about = checkpoint["kind"], checkpoint["about"]
    what = about if kind == "turn" else f"({kind}) {about}"
    turn = str(checkpoint["turn"]) if kind in ("start", "turn") else ""
    return [turn, clock(checkpoint["at"]), cell(checkpoint["files"]), one_line(what, 70)]


def _checked_out(document: Json) -> str:
    return f"{_CHECKOUTS[document['outcome']]} {short_path(document['path'])}, on the branch {document['branch']}"


RENDERERS: dict[str, Renderer] = {
    "diff": lambda document: document["diff"],
    "undo": _undone,
    "sync": lambda document: document["summary"],
    "checkout": _checked_out,
}
