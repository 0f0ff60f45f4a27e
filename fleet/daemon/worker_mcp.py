"""Answers a worker's MCP messages. Its relay sends each on a connection of its own, so there is no session.

The SDK is not used, because importing it would add most of a second to the first spawn after each start of the daemon.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from typing import Any

from fleet import __version__
from fleet.daemon import requests
from fleet.daemon.wiring import DaemonParts
from fleet.errors import ErrorCode, FleetError
from fleet.manifest import public_commands
from fleet.mcp.tool_results import tool_result
from fleet.mcp.tools import ToolCall
from fleet.mcp.worker_tools import WorkerToolbox, action_help
from fleet.model.worker import Worker
from fleet.wire import Json
from fleet.workers.authorization import may_use

_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
_INVALID_REQUEST = -32600
_NO_SUCH_METHOD = -32601
_MAX_LIST_CHARS = 32 * 2**20

# These are the tool calls that can be cancelled, by the id of the run and that of the JSON-RPC request.
_under_way: dict[tuple[str, str], asyncio.Future[Json]] = {}


async def answer(parts: DaemonParts, worker: Worker, header: Json, message: Any) -> Json | None:
    """Return the reply to a JSON-RPC message, or None for a notification or a cancelled call."""
    params = (message.get("params") or {}) if isinstance(message, dict) else None
    if not isinstance(params, dict):
        return refusal("expected a JSON-RPC request")
    method = message.get("method")
    key = (worker.run_id, repr(message.get("id", params.get("requestId"))))
    if method == "notifications/cancelled" and key in _under_way:
        _under_way[key].cancel()
    if "id" not in message or method is None:
        return None
    if method == "initialize":
        version = params.get("protocolVersion") if params.get("protocolVersion") in _VERSIONS else _VERSIONS[-1]
        server = {"name": "agent-fleet", "version": __version__}
        result: Json = {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": server}
    elif method == "tools/call":
        _under_way[key] = call = asyncio.ensure_future(_call_tool(parts, worker, header=header, params=params))
        try:
            await asyncio.wait([call])
        finally:
            call.cancel()
            _under_way.pop(key, None)
        if call.cancelled():
            return None
        result = call.result()
    elif method == "too-large":
        hint = "put the text in a file in $AGENT_FLEET_ARTIFACTS, and name that"
        result = tool_result(FleetError(ErrorCode.TOO_LARGE, "the call is over 1 MB", hint))
    elif method == "tools/list":
        result = {"tools": toolbox_of(worker).listing()}
    elif method == "ping":
        result = {}
    else:
        return {"jsonrpc": "2.0", "id": message["id"], "error": {"code": _NO_SUCH_METHOD, "message": "no such method"}}
    return {"jsonrpc": "2.0", "id": message["id"], "result": result}


def refusal(why: str) -> Json:
    """Return the JSON-RPC error for a message that could not be read."""
    return {"jsonrpc": "2.0", "id": None, "error": {"code": _INVALID_REQUEST, "message": why}}


def toolbox_of(worker: Worker) -> WorkerToolbox:
    """Return the tools of the commands that a worker may use."""
    launch = worker.launch
    usable = (each for each in public_commands().values() if may_use(worker, each) and each.served != "people")
    return WorkerToolbox(usable, aliases=launch.role_policy.tool_aliases, named=launch.listed_commands)


async def _call_tool(parts: DaemonParts, worker: Worker, *, header: Json, params: Json) -> Json:
    """Run a tool call as the worker's own command, and return the MCP result."""
    toolbox = toolbox_of(worker)
    tool = str(params.get("name"))
    notes: list[Json] = []
    tool_call: ToolCall | None = None
    result: Json | FleetError

    async def run(command: str, given: Json) -> Json:
        request = requests.Request.model_validate({**header, "command": command, "arguments": given})
        return await requests.run(parts.services, request, worker.unit, notes.append) or {}

    try:
        with requests.as_fleet_errors(parts.core.paths):
            command = toolbox.command_of(tool)
            try:
                arguments = _arguments_of(params)
                general = toolbox.general_call(tool, arguments)
                if general is None:
                    tool_call = toolbox.read_call(tool, arguments)
                elif general.wants_help:
                    return tool_result(action_help(general.command))
                else:
                    command = general.command
                    tool_call = toolbox.read_general_call(general)
            except FleetError as error:
                if command and command.on_refusal:
                    answer = await run(command.on_refusal, {"problem": error.message})
                    error.add_hint(answer["hint"])
                raise
            result = _with_lists(await run(tool_call.command.name, tool_call.arguments))
    except FleetError as error:
        result = error
    return tool_result(tool_call.with_warnings(result, notes) if tool_call else result)


def _arguments_of(params: Json) -> Json:
    arguments = params.get("arguments")
    if arguments is not None and not isinstance(arguments, dict):
        raise FleetError(ErrorCode.USAGE, "`arguments` is not an object", "give each argument under its name")
    return arguments or {}


def _with_lists(result: Json) -> Json:
    """Read each iterator in a command's result into a list, as far as one answer to a model can hold it."""
    whole = dict(result)
    for key, value in result.items():
        if isinstance(value, Iterator):
            whole[key] = []
            chars = 0
            for item in value:
                chars += len(str(item))
                if chars > _MAX_LIST_CHARS:
                    problem = f"the {key} take more than {_MAX_LIST_CHARS:,} characters"
                    raise FleetError(ErrorCode.TOO_LARGE, problem, "ask for fewer, or run the command in your shell")
                whole[key].append(item)
    return whole
