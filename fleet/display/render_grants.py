"""Shows a grant, and the ports that a worker serves, as text for people."""

from __future__ import annotations

from fleet.display.text import Renderer
from fleet.wire import Json

_EFFECTS = {
    "next_start": "{id} starts in the wider sandbox with its next message, and keeps its conversation.",
    "after_turn": "{id} restarts in the wider sandbox when its turn ends, or its terminal is closed. "
    "Without --force, processes that it leaves running put that off, and you are told.",
    "held": "Its processes keep {id} from restarting with the grant. To end them: agent_fleet grant {id} --force",
}


def server(shown: Json) -> str:
    """Return a line with the address of one of a worker's ports, or with the reason why the port has no address."""
    port = shown["port"]
    if shown["command"]:
        return f"port {port}, inside its closed network. To reach it: {shown['command']}"
    if not shown["url"]:
        return f"port {port}, which gets an address when the worker next starts"
    line = shown["url"] if shown["url"].endswith(f":{port}") else f"{shown['url']}, which leads to its port {port}"
    return line if shown["listening"] else f"{line} (nothing listens there yet)"


def _granted(document: Json) -> str:
    worker_id = document["worker"]["id"]
    if document["request"] == "deny":
        return f"denied the request of {worker_id}"
    lines = [f"approved the request of {worker_id}"] if document["request"] else []
    flags = " ".join(document["granted"])
    if flags:
        lines.append(f"granted {worker_id} {flags}")
    if effect := _EFFECTS.get(document["takesEffect"]):
        lines.append(effect.format(id=worker_id))
    elif not flags:
        lines.append(f"{worker_id} has been granted nothing new")
    return "\n".join([*lines, *(server(each) for each in document["servers"] if not each["command"])])


RENDERERS: dict[str, Renderer] = {"grant": _granted, "intercom request": lambda document: document["reply"]}
