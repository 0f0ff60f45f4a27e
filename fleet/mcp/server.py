"""A manager's MCP server, on the official SDK. Each call is one call to the daemon, as from the command line."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from fleet import __version__
from fleet.client import Client
from fleet.errors import FleetError
from fleet.mcp import tools
from fleet.mcp.calling import use_tool

_PROGRESS_SECONDS = 2
_INSTRUCTIONS = (
    "Runs coding agents as sandboxed workers. Route first. Give each writer files of its own. Wait or read the inbox; "
    "don't poll. After a timeout, repeat the call. Stop a worker that has finished. `unread` counts your inbox."
)


async def serve(client: Client, toolbox: tools.Toolbox) -> None:
    under_way: dict[str, Client] = {}

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult.model_validate({"tools": toolbox.listing()})

    async def call_tool(
        context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        own, key = Client(client.env, lambda _: None, client.manager), json.dumps([params.name, params.arguments])
        try:
            use = toolbox.use(params.name, params.arguments or {})
        except FleetError as error:
            return types.CallToolResult.model_validate(tools.outcome(error))
        if "timeout" in use.arguments and use.command.name != "run":
            # A client that gave up without telling us calls again, and the mail must not go to the first call.
            if earlier := under_way.get(key):
                earlier.hang_up()
            under_way[key] = own
        work = asyncio.ensure_future(asyncio.to_thread(use_tool, own, use))
        try:
            for beat in itertools.count(1):
                if (await asyncio.wait([work], timeout=_PROGRESS_SECONDS))[0]:
                    break
                await context.session.report_progress(
                    beat * _PROGRESS_SECONDS, None, f"{use.command.name} is under way"
                )
            return types.CallToolResult.model_validate(tools.outcome(work.result()))
        finally:
            own.hang_up()
            if under_way.get(key) is own:
                del under_way[key]

    # A waiting call holds a thread, and must not keep `stop` from getting one.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(256))
    server = Server(
        "agent-fleet", version=__version__, instructions=_INSTRUCTIONS, on_list_tools=list_tools, on_call_tool=call_tool
    )
    with contextlib.suppress(BrokenPipeError):
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())
