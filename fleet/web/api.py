"""Serves each command that an agent may use as `POST /api/v1/COMMAND`, and the fleet's events as a stream."""

from __future__ import annotations

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from fleet.commands.local.output_schema import names_a_file
from fleet.display import render_metrics
from fleet.errors import ErrorCode, FleetError, needs_full_token, unknown
from fleet.manifest.arguments import ineffective_flags
from fleet.manifest.model import Command
from fleet.mcp.tool_arguments import ArgumentReader
from fleet.mcp.tools import ToolCall
from fleet.services import token_arguments
from fleet.web import openapi, responses, streams
from fleet.web.daemon_calls import calls_of
from fleet.wire import ATTACHED_CONTENT, Json


async def call_command(request: Request) -> Response:
    """Run the command that the path names, with the arguments in the body."""
    path = request.path_params["command"]
    if path not in openapi.SERVED:
        raise unknown("command", path, openapi.SERVED, "GET /api/v1/openapi.json lists the routes")
    return responses.json_response(await run_from_body(request, openapi.SERVED[path]))


async def run_from_body(request: Request, command: Command) -> Json:
    """Read a command's arguments from a request's body as MCP does, run the command, and return its result."""
    _check_query(request, "project")
    reader = ArgumentReader(command.cli_name, command)
    arguments = reader.read(await responses.read_object(request))
    token_arguments.check(request.state.access, command, arguments)
    attached = arguments.get("attach", [])
    uploads = [each for each in attached if ATTACHED_CONTENT in each]
    if uploads and uploads != attached:
        raise FleetError(ErrorCode.USAGE, "`attach` has both paths and contents", "give every file in the same form")
    if uploads:
        command = command._replace(around=None)  # That function would read each attachment from a path.
    # These paths are opened in this process, so the daemon never gets the chance to refuse them.
    file_keys = [key for key in ("attach", "path", "output") if command.around and arguments.get(key)]
    file_keys += ["outputSchema"] if names_a_file(arguments.get("outputSchema")) else []
    if file_keys and request.state.access != "full":
        raise needs_full_token(f"name a file on the fleet's machine in `{file_keys[0]}`")
    warnings = [*reader.warnings, *ineffective_flags(command, arguments)]
    call = ToolCall(command, arguments, warnings=warnings, declines_worktree=reader.declines_worktree)
    return await calls_of(request).run(request, call, project=request.query_params.get("project"))


async def follow_events(request: Request) -> Response:
    """Stream the events that follow the one named by `Last-Event-ID` or `since`, or else the latest and all later."""
    _check_query(request, "since")
    return streams.stream(request, "events", {"follow": True, "since": _last_event(request)}, _numbered)


async def follow_worker(request: Request) -> Response:
    """Stream what one worker says and does, until it is idle or, with `until=ended`, until it has ended."""
    _check_query(request, "since", "until")
    until = request.query_params.get("until", "idle")
    if until not in ("idle", "ended"):
        raise FleetError(ErrorCode.USAGE, f"`until` is {until[:40]!r}", "give `idle` or `ended`")
    arguments = {"id": request.path_params["id"], "after": _last_event(request) or 0, "untilEnded": until == "ended"}
    await calls_of(request).read(request, "dashboard-worker", {"id": arguments["id"]})  # This refuses an unknown id.
    return streams.stream(request, "worker-events", arguments, _numbered)


def _last_event(request: Request) -> int | None:
    """Return the number of the last event that the caller has seen, if it says."""
    since = request.headers.get("last-event-id") or request.query_params.get("since")
    if since is not None and not (since.isascii() and since.isdigit() and len(since) < 16):
        raise FleetError(ErrorCode.USAGE, f"there is no event {since[:40]!r}", "give an event's number, or 0")
    return None if since is None else int(since)


def _numbered(entry: Json) -> str:
    return streams.event(entry, number=entry["seq"])


async def scrape(request: Request) -> Response:
    """Return the fleet's metrics in Prometheus's text format."""
    document = await calls_of(request).read(request, "metrics", {})
    return Response(f"{render_metrics.exposition(document)}\n", media_type=render_metrics.CONTENT_TYPE)


async def describe(_request: Request) -> Response:
    """Return the API's OpenAPI description."""
    return responses.json_response(openapi.description())


def _check_query(request: Request, *allowed: str) -> None:
    if other := next((key for key in request.query_params if key not in allowed), None):
        hint = f"the query can have only {' and '.join(allowed)}; a command's arguments go in the JSON body"
        raise FleetError(ErrorCode.USAGE, f"there is no query parameter {other[:80]!r}", hint)


ROUTES = [
    Route("/metrics", scrape),
    Route("/api/v1/openapi.json", describe),
    Route("/api/v1/events", follow_events),
    Route("/api/v1/workers/{id}/events", follow_worker),
    Route("/api/v1/{command:path}", call_command, methods=["POST"]),
]
