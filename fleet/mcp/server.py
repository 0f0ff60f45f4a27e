"""Serves a manager's tools with the official MCP SDK. Each tool call is one call to the daemon."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from fleet import __version__
from fleet.client import Client
from fleet.commands.local.session import session_ended
from fleet.errors import FleetError
from fleet.mcp.calling import run_tool_call
from fleet.mcp.tool_results import brief_tool_result, tool_result
from fleet.mcp.tools import Toolbox, ToolCall
from fleet.wire import Json

_PROGRESS_SECONDS = 2
# Each waiting call occupies a thread, so there must be enough threads left for a call such as `stop`.
_THREADS = 256
_INSTRUCTIONS = (
    "These tools run coding agents as sandboxed workers. Call `route` before `spawn`. Give each worker that writes its "
    "own files. Use `wait` or `inbox` instead of polling, and repeat a call that times out. Stop a worker that has "
    "finished. In each result, `unread` is the number of unread items in your inbox."
)
_BRIEF_INSTRUCTIONS = (
    "These tools run coding agents as sandboxed workers. `spawn` each builder with `worktree`, `wait`, read its "
    "`diff`, `ask` for changes, `land` the work, and `stop` the worker. Repeat a call that times out. When a hint "
    "names a command, use the tool of that name. If a result has `unread`, call `inbox`."
)


def serve_until_closed(client: Client, toolbox: Toolbox) -> NoReturn:
    """Serve tools on standard input and output. When the manager's session ends, tell the daemon, and exit."""

    def end_session(*_: object) -> NoReturn:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        with contextlib.suppress(FleetError):
            session_ended(client)
        os._exit(0)  # An orderly exit would wait for the threads of the calls that are still under way.

    signal.signal(signal.SIGTERM, end_session)
    asyncio.new_event_loop().run_until_complete(_ToolServer(client, toolbox).serve())
    end_session()


class _ToolServer:
    """Answers one manager's MCP requests. Each tool call has a thread and a client of its own."""

    def __init__(self, client: Client, toolbox: Toolbox) -> None:
        self._client = client
        self._toolbox = toolbox
        # The client of each call that is waiting, by the call's name and arguments.
        self._waiting: dict[str, Client] = {}

    async def serve(self) -> None:
        """Answer requests until standard input closes."""
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
        server = Server(
            "agent-fleet",
            version=__version__,
            instructions=_BRIEF_INSTRUCTIONS if self._toolbox.is_brief else _INSTRUCTIONS,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )
        with contextlib.suppress(BrokenPipeError):
            async with stdio_server() as (incoming, outgoing):
                await server.run(incoming, outgoing, server.create_initialization_options())

    async def _list_tools(self, *_: object) -> types.ListToolsResult:
        return types.ListToolsResult.model_validate({"tools": self._toolbox.listing()})

    async def _call_tool(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        try:
            tool_call = self._toolbox.read_call(params.name, params.arguments or {})
        except FleetError as error:
            return self._result(None, error)
        client = Client(self._client.env, lambda _: None, self._client.manager)
        key = json.dumps([params.name, params.arguments])
        if tool_call.command.can_wait_again:
            # An agent may abandon a call silently and repeat it. The first call must not consume its messages.
            if earlier := self._waiting.get(key):
                earlier.hang_up()
            self._waiting[key] = client
        try:
            outcome = await _run_with_progress(context, client, tool_call)
            return self._result(tool_call, outcome)
        finally:
            client.hang_up()
            if self._waiting.get(key) is client:
                del self._waiting[key]

    def _result(self, tool_call: ToolCall | None, outcome: Json | FleetError) -> types.CallToolResult:
        result = brief_tool_result(tool_call, outcome) if self._toolbox.is_brief else tool_result(outcome)
        return types.CallToolResult.model_validate(result)


async def _run_with_progress(
    context: ServerRequestContext[Any], client: Client, tool_call: ToolCall
) -> Json | FleetError:
    """Run a tool call in a thread, and report progress meanwhile, so that the agent does not give up on it."""
    work = asyncio.ensure_future(asyncio.to_thread(run_tool_call, client, tool_call))
    seconds = 0
    while True:
        await asyncio.wait([work], timeout=_PROGRESS_SECONDS)
        if work.done():
            return work.result()
        seconds += _PROGRESS_SECONDS
        await context.session.report_progress(seconds, None, f"{tool_call.command.name} is under way")
