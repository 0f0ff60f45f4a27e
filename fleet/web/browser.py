"""Serves the requests of the pages' script: the login, parts of pages, actions, files, and the stream of changes."""

from __future__ import annotations

import asyncio
import base64

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from fleet.display import render
from fleet.errors import unknown
from fleet.manifest import COMMANDS
from fleet.web import api, openapi, pages, responses, streams, templating
from fleet.web.daemon_calls import calls_of
from fleet.wire import Json

_LOGIN_BYTES = 1024
_REVIEW_ACTIONS = ("review-comment", "review-remove", "review-mark", "review-send")
_ACTIONS = {**openapi.SERVED, **{name: COMMANDS[name] for name in _REVIEW_ACTIONS}}

# A change to one of these fields of a worker has the pages that show its state load again.
_STATE_KEYS = ("state", "question", "stalled", "workspace", "host", "unreachableSince")


async def shell(_request: Request) -> Response:
    """Return the empty page."""
    return responses.shell()


async def log_in(request: Request) -> Response:
    """Exchange a login link's secret for a session's."""
    link = (await responses.read_object(request, max_bytes=_LOGIN_BYTES)).get("link")
    session = await asyncio.to_thread(request.app.state.protection.begin_session, str(link), request.headers)
    return responses.json_response({"session": session})


async def log_out(request: Request) -> Response:
    """End the browser's session."""
    request.app.state.protection.end_session(request.headers)
    return responses.json_response({})


async def part(request: Request) -> Response:
    """Return the HTML of a page, or of a part of one that is updated by itself."""
    name = request.path_params["name"]
    if name not in pages.PARTS:
        raise unknown("value", name, pages.PARTS)
    values = await pages.PARTS[name](pages.PartRequest(request))
    values |= {"access": request.state.access, "query": request.query_params}
    return HTMLResponse(await asyncio.to_thread(templating.render, name, values))


async def act(request: Request) -> Response:
    """Run the command of a form, and return its result together with the text that the command line would print."""
    path = request.path_params["command"]
    if path not in _ACTIONS:
        raise unknown("command", path, _ACTIONS)
    command = _ACTIONS[path]
    result = await api.run_from_body(request, command)
    return responses.json_response(
        {"result": result, "text": "" if command.hidden else render.result(command.name, result)}
    )


async def artifact(request: Request) -> Response:
    """Return a file from a worker's artifact folder, under a type that no browser shows or runs by itself."""
    query = request.query_params
    found = await calls_of(request).read(request, "dashboard-file", {key: query.get(key) for key in ("id", "name")})
    headers = {"Content-Disposition": "attachment"}
    return Response(base64.b64decode(found["base64"]), media_type="application/octet-stream", headers=headers)


async def changes(request: Request) -> Response:
    """Stream the names of what has changed. The script then reloads the parts of the page that depend on them.

    `worker:ID` is any change to a worker, `state:ID` a change to its state or its work, and `fleet` any change at all.
    `attention` means that what needs a person may have changed.
    """
    summaries: Json = {}

    def has_changed(key: str, summary: object) -> bool:
        is_new = summaries.get(key) != summary
        summaries[key] = summary
        return is_new

    def topics_of(update: Json) -> str:
        topics = ["fleet"] if update["workers"] or update["gone"] else []
        for worker in update["workers"]:
            topics.append(f"worker:{worker['id']}")
            if has_changed(worker["id"], [worker.get(key) for key in _STATE_KEYS]):
                topics += [f"state:{worker['id']}", "attention"]
        forgotten = [name for name in update["gone"] if summaries.pop(name, None)]
        # A snapshot of a workspace changes no worker's record, but may find work to review.
        if has_changed("[awaiting]", update["awaiting"]) or forgotten or "[workspaces]" in update["gone"]:
            topics.append("attention")
        return streams.event({"topics": list(dict.fromkeys(topics))})

    return streams.stream(request, "feed", {}, topics_of)


ROUTES = [
    Route("/", shell),
    Route("/ui", shell),
    Route("/ui/login", log_in, methods=["POST"]),
    Route("/ui/logout", log_out, methods=["POST"]),
    Route("/ui/changes", changes),
    Route("/ui/artifact", artifact),
    Route("/ui/part/{name:path}", part),
    Route("/ui/act/{command:path}", act, methods=["POST"]),
]
