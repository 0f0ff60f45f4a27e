"""Shows a grant, and the ports that a worker serves, as text for people."""

from __future__ import annotations

from fleet.display.text import Renderer
from fleet.wire import Json

_EFFECTS = {
    "next_start": "It starts in the wider sandbox with its next message, and keeps its conversation.",
    "after_turn": "It restarts in the wider sandbox when its turn ends, or when the terminal that has it is closed.",
    "held": "Its processes keep it from restarting in the wider sandbox. To end them: agent_fleet grant {id} --force",
}


def server(shown: Json) -> str:
    """Return the address of one of a worker's ports, or else what keeps it from having one."""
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
    lines.append(f"granted {worker_id} {flags}" if flags else f"{worker_id} has been granted nothing new")
    if effect := _EFFECTS.get(document["takesEffect"]):
        lines.append(effect.format(id=worker_id))
    return "\n".join([*lines, *(server(each) for each in document["servers"] if not each["command"])])


RENDERERS: dict[str, Renderer] = {"grant": _granted, "intercom request": lambda document: document["reply"]}
