"""Reads the JSON of a request, and makes the responses that the API and the pages share."""

from __future__ import annotations

import asyncio
import json
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response

from fleet.errors import DAEMON_FAULTS, ErrorCode, FleetError
from fleet.wire import Json, without_repeats

# This has room for a message's attachments in base64.
MAX_BODY_BYTES = 16 * 2**20
_BODY_SECONDS = 120
_SHELL = (Path(__file__).parent / "templates/shell.html").read_text(encoding="utf-8")
_STATUSES = {
    ErrorCode.USAGE: 400,
    ErrorCode.UNKNOWN_ARGUMENT: 400,
    ErrorCode.UNAUTHORIZED: 401,
    ErrorCode.FORBIDDEN: 403,
    ErrorCode.NOT_YOURS: 403,
    ErrorCode.TOO_LARGE: 413,
    ErrorCode.TOO_MANY_LOGINS: 429,
    ErrorCode.TOO_MANY_REQUESTS: 429,
    ErrorCode.INTERNAL: 500,
    **dict.fromkeys(DAEMON_FAULTS, 503),
}


def json_response(document: Json, status: int = 200) -> Response:
    """Return a response with a JSON body. It is ASCII, since a path or a reply may hold half of a surrogate pair."""
    return Response(json.dumps(document), status, media_type="application/json")


def error(failure: FleetError) -> Response:
    """Return an error as the JSON that the command line prints, under the HTTP status that fits its code."""
    status = _STATUSES.get(failure.code, 404 if failure.code.startswith("unknown_") else 409)
    response = json_response(failure.to_json(), status)
    if status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def shell(*, status: int = 200) -> Response:
    """Return the empty page whose script signs in and then loads each page."""
    return HTMLResponse(_SHELL, status)


def on_fleet_error(_request: Request, failure: Exception) -> Response:
    """Answer a request whose route has raised one of our errors."""
    assert isinstance(failure, FleetError)
    return error(failure)


def on_http_error(request: Request, failure: Exception) -> Response:
    """Answer a request that matches no route, or that has the wrong method."""
    assert isinstance(failure, HTTPException)
    problem = f"there is no route {request.method} {request.url.path[:200]}"
    document = FleetError(ErrorCode.UNKNOWN_COMMAND, problem, "GET /api/v1/openapi.json lists the routes").to_json()
    response = json_response(document, failure.status_code)
    response.headers.update(failure.headers or {})
    return response


async def read_object(request: Request, *, max_bytes: int = MAX_BODY_BYTES) -> Json:
    """Return the JSON object in a request's body. An empty body counts as an empty object."""
    too_large = FleetError(ErrorCode.TOO_LARGE, f"the request is over the limit of {max_bytes:,} bytes", "send less")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > max_bytes:
                    raise too_large
        given = json.loads(body or b"{}", object_pairs_hook=without_repeats)
        if not isinstance(given, dict):
            raise ValueError("it is not an object")
    except (TimeoutError, ClientDisconnect):
        raise FleetError(ErrorCode.USAGE, f"the body did not arrive in {_BODY_SECONDS} s", "send it again") from None
    except (ValueError, RecursionError) as mistake:
        hint = 'send one JSON object, such as {"id": "api"}'
        raise FleetError(ErrorCode.USAGE, f"cannot read the request's body: {mistake}", hint) from None
    return given
