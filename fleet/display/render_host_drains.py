"""Shows the results of `host drain` and `host resume`."""

from __future__ import annotations

from fleet.display.text import Renderer
from fleet.wire import Json


def _drain(document: Json) -> str:
    moved = f"these workers go on elsewhere: {', '.join(document['moved'])}" if document["moved"] else "no worker moved"
    return f"{document['host']} takes no new runs, and {moved}"


def _resume(document: Json) -> str:
    return f"{document['host']} takes runs again" if document["wasDraining"] else f"{document['host']} was not drained"


RENDERERS: dict[str, Renderer] = {"host drain": _drain, "host resume": _resume}
