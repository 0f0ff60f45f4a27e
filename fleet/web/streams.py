"""Sends the entries and warnings of a streaming command to an HTTP caller, as server-sent events."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncIterator, Callable

from starlette.requests import Request
from starlette.responses import StreamingResponse

from fleet.web.daemon_calls import calls_of
from fleet.wire import Json

# A silent stream gets a comment this often, by which both ends notice a dead connection.
_HEARTBEAT_SECONDS = 5


def event(data: Json, *, name: str | None = None, number: int | None = None) -> str:
    """Return one server-sent event. Its data is one line of JSON, so no text in it can begin another event."""
    fields = {"event": name, "id": number, "data": json.dumps(data)}
    return "".join(f"{field}: {value}\n" for field, value in fields.items() if value is not None) + "\n"


def stream(request: Request, command: str, arguments: Json, format_entry: Callable[[Json], str]) -> StreamingResponse:
    """Return a response that streams a command's entries, until the caller leaves or its token is revoked."""
    calls_of(request).check_has_room("streams")

    async def events() -> AsyncIterator[str]:
        async with calls_of(request).following(request, command, arguments) as notes:
            text = ": connected\n\n"
            while request.app.state.protection.record_for(request.headers):
                yield text
                try:
                    note = await asyncio.wait_for(notes.get(), _HEARTBEAT_SECONDS)
                except TimeoutError:
                    note = {}
                if "error" in note or "result" in note:
                    yield event(note, name="error" if "error" in note else "end")
                    return
                if "entry" in note:
                    text = format_entry(note["entry"])
                else:
                    text = event(note, name="warning") if "warning" in note else ": alive\n\n"

    return StreamingResponse(events(), media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})
