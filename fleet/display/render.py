"""Chooses how each command's result, streamed entries and failure are shown to a person."""

from __future__ import annotations

import json

from fleet.display import render_workers
from fleet.display.text import Renderer, counted
from fleet.errors import ErrorCode, FleetError
from fleet.wire import Json

# Each of these `render_*` modules has a table named RENDERERS. They are imported in this order until one has the
# command, so the most used come first.
_MODULES = (
    "workers",
    "messages",
    "status",
    "grants",
    "hosts",
    "host_drains",
    "projects",
    "queue",
    "review",
    "roles",
    "setup",
    "teams",
    "web",
    "work",
)
# An error with one of these codes carries the command's whole result.
_CODES_WITH_A_REPORT = (
    ErrorCode.UNHEALTHY,
    ErrorCode.NOT_UPDATED,
    ErrorCode.NOT_VERIFIED,
    ErrorCode.NOT_CLEANED,
    ErrorCode.INVALID_ROLES,
)


def renderer_of(command: str) -> Renderer | None:
    """Import and return the function that turns a command's result into text, if the command has one."""
    for name in _MODULES:
        renderers: dict[str, Renderer] = __import__(f"fleet.display.render_{name}", fromlist=["RENDERERS"]).RENDERERS
        if command in renderers:
            return renderers[command]
    return None


def result(command: str, document: Json, arguments: Json | None = None) -> str:
    """Return a command's result as text. A command without a renderer is shown as JSON."""
    flags = arguments or {}
    if command == "status" and flags.get("verbose"):
        from fleet.display import render_status

        return render_status.status(document, verbose=True)
    if command == "report" and flags.get("markdown"):
        from fleet.display import render_report

        return render_report.markdown(document)
    if document.get("bestOf"):
        from fleet.display import render_best_of

        return render_best_of.comparison(document["bestOf"])
    if command == "list" and flags.get("finished"):
        return render_workers.worker_table(document)
    text = (renderer_of(command) or json.dumps)(document)
    if command in ("shutdown", "uninstall") and document.get("hosts"):
        from fleet.display import render_hosts

        return f"{text}\n{render_hosts.after_shutdown(document, is_uninstall=command == 'uninstall')}"
    return text


def partial_result(command: str, error: FleetError) -> str:
    """Return the text of the replies or the report that a failed command still has to show, which may be empty."""
    details = error.details
    # A failed check, or one failed worker among several, doesn't void the replies that did come.
    has_replies = any(each.get("reply") for each in details.get("workers", [details]))
    has_report = "run" in details or details.get("bestOf") or (command == "boss doctor" and "checks" in details)
    return result(command, details) if has_replies or has_report or error.code in _CODES_WITH_A_REPORT else ""


def streamed_entry(command: str, entry: Json, *, with_worker: bool) -> str | None:
    """Return an entry as text if it is the command's output, or None if the command sends entries only as progress."""
    if command == "web":
        from fleet.display import render_web

        return render_web.address(entry)
    if command == "events":
        return render_workers.event(entry)
    if command == "logs":
        return render_workers.transcript_entry(entry, with_worker=with_worker)
    return None


def unread_notice(command: str, document: Json) -> str | None:
    """Return the line that tells a caller of its unread inbox items, unless it has none or the result has said so."""
    if not document.get("unread") or command == "greeting":
        return None
    return f"Your inbox has {counted(document['unread'], 'unread item')}: agent_fleet inbox"
