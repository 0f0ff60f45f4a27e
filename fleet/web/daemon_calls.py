"""Runs commands for HTTP requests. The daemon's client blocks, so each call and each stream has a thread."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

from starlette.requests import Request

from fleet.client import Client
from fleet.errors import ErrorCode, FleetError
from fleet.manifest import COMMANDS
from fleet.mcp.calling import run_tool_call
from fleet.mcp.tools import ToolCall
from fleet.model.principal import TokenAccess
from fleet.services import token_arguments
from fleet.wire import OPERATOR, Json

_MOST_AT_ONCE = {"calls": 64, "streams": 32}
_BUFFERED_NOTES = 100


class _RequestClient(Client):
    """Calls the daemon as the operator, in one project's folder, with the access of one HTTP request's token."""

    def __init__(self, server: Client, *, folder: str | None, access: TokenAccess) -> None:
        super().__init__(server.env, lambda _: None, OPERATOR)
        self.paths = server.paths
        self.user_manager = server.user_manager
        self.as_tool = True
        self.folder = folder
        self._access = access

    def _request_document(self, command: str, arguments: Json) -> Json:
        # Even if a harness has started the server, a request is the user's, and that harness manages no worker of it.
        return super()._request_document(command, arguments) | {"access": self._access, "ancestors": []}


class DaemonCalls:
    """Makes the calls of one server, and limits how many are under way at once."""

    def __init__(self, server: Client) -> None:
        self._server = server
        self._threads = ThreadPoolExecutor(sum(_MOST_AT_ONCE.values()))
        self._under_way: Counter[str] = Counter()

    async def run(self, request: Request, call: ToolCall, *, project: str | None = None) -> Json:
        """Run a command, and return its result or raise its error. If the caller goes away, the call is hung up."""
        client = self._client_for(request, project)

        async def hang_up_with_caller() -> None:
            while (await request.receive())["type"] != "http.disconnect":
                pass
            client.hang_up()

        with self.counted("calls"):
            watching = asyncio.create_task(hang_up_with_caller())
            try:
                outcome = await asyncio.get_running_loop().run_in_executor(self._threads, run_tool_call, client, call)
            finally:
                watching.cancel()
        if isinstance(outcome, FleetError):
            raise outcome
        return outcome

    async def read(self, request: Request, name: str, arguments: Json, *, project: str | None = None) -> Json:
        """Run a command with the arguments that are not None, for a page."""
        given = {key: value for key, value in arguments.items() if value is not None}
        token_arguments.check(request.state.access, COMMANDS[name], given)
        return await self.run(request, ToolCall(COMMANDS[name], given), project=project)

    @contextlib.asynccontextmanager
    async def following(self, request: Request, name: str, arguments: Json) -> AsyncIterator[asyncio.Queue[Json]]:
        """Run a command that streams for as long as the block lasts, and yield the queue that gets its notes.

        The last note is the command's result or its error. While the queue is full, the daemon is not read from.
        """
        loop, client = asyncio.get_running_loop(), self._client_for(request, None)
        notes: asyncio.Queue[Json] = asyncio.Queue(_BUFFERED_NOTES)
        is_wanted = True

        async def put(note: Json) -> None:
            if is_wanted:
                await notes.put(note)

        def follow(pass_on: Callable[[Json], None]) -> None:
            client.on_note = pass_on
            try:
                pass_on({"result": client.call(name, arguments, is_open_ended=True)})
            except FleetError as error:
                pass_on(error.to_json())

        with self.counted("streams"):
            self._threads.submit(follow, lambda note: asyncio.run_coroutine_threadsafe(put(note), loop).result())
            try:
                yield notes
            finally:
                is_wanted = False
                client.hang_up()
                while not notes.empty():  # This frees the thread if it waits for room.
                    notes.get_nowait()

    def check_has_room(self, kind: Literal["calls", "streams"]) -> None:
        """Refuse a further call or stream if the server has as many as it allows."""
        if self._under_way[kind] >= _MOST_AT_ONCE[kind]:
            problem = f"the server has {_MOST_AT_ONCE[kind]} {kind} under way"
            raise FleetError(ErrorCode.TOO_MANY_REQUESTS, problem, "end one of them, or try again later")

    @contextlib.contextmanager
    def counted(self, kind: Literal["calls", "streams"]) -> Iterator[None]:
        """Count the block as one call or one stream, and refuse it if there is no room."""
        self.check_has_room(kind)
        self._under_way[kind] += 1
        try:
            yield
        finally:
            self._under_way[kind] -= 1

    def _client_for(self, request: Request, project: str | None) -> Client:
        if project is not None and not (os.path.isabs(project) and os.path.isdir(project)):
            hint = "give the full path of a folder on the fleet's machine"
            raise FleetError(ErrorCode.USAGE, f"the project {project[:200]!r} is not a folder", hint)
        return _RequestClient(self._server, folder=project, access=request.state.access)


def calls_of(request: Request) -> DaemonCalls:
    """Return the object through which a route calls the daemon."""
    calls: DaemonCalls = request.app.state.calls
    return calls
