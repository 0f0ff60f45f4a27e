"""The commands that serve the other commands to an agent: `mcp stdio` and `call`."""

from __future__ import annotations

import os
import sys
from typing import Annotated

from fleet.client import Client
from fleet.commands.registry import Arg, command
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.wire import MAX_TEXT_BYTES, Json

MaxWait = Annotated[float, Arg("How long a call waits if it names no timeout. Keep it under the client's.", "SECONDS")]


@command("mcp stdio", where="here", served="people", scope="worker")
def mcp_stdio(
    client: Client,
    *,
    all: Annotated[bool, Arg("Serve every command that an agent may use, not only what a manager needs.")] = False,
    single: Annotated[bool, Arg("Serve one tool, agent_fleet, with the intercom tools beside it.")] = False,
    family: Annotated[str | None, Arg("Serve one family. Also: agent_fleet FAMILY mcp stdio.", "NAME")] = None,
    max_wait: MaxWait = 50,
) -> None:
    """Serve the commands as MCP tools, on standard input and output."""
    _check_max_wait(max_wait)
    if client.worker_socket:
        if all or single or family:
            client.on_note({"warning": "--all, --single and --family have no effect in a worker, whose scope decides"})
        from fleet.shim.relay import relay

        return relay(client.worker_socket)
    import asyncio
    import contextlib
    import signal

    from fleet.commands.local.session import session_ended
    from fleet.mcp.server import serve
    from fleet.mcp.tools import Toolbox

    def leave(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        with contextlib.suppress(FleetError):
            session_ended(client)
        os._exit(0)

    toolbox = Toolbox.of_manager(family=family, everything=all, single=single, wait_seconds=max_wait)
    signal.signal(signal.SIGTERM, leave)
    asyncio.new_event_loop().run_until_complete(serve(client, toolbox))
    return leave()


@command("call", where="here", served="people", scope="worker")
def call(
    client: Client,
    *,
    schema: Annotated[bool, Arg("Print the tool's description and schema instead.")] = False,
    tool: Annotated[str, Arg("agent_fleet or boss.", "NAME")] = "agent_fleet",
    max_wait: MaxWait = 3600,
) -> Json:
    """Run one action of the single tool, from a JSON object on standard input, and print JSON."""
    import json

    from fleet.mcp import tools
    from fleet.mcp.calling import use_tool
    from fleet.paths import decode_file

    _check_max_wait(max_wait)
    toolbox = tools.Toolbox.of_manager(family=None, everything=True, single=True, wait_seconds=max_wait)
    if schema:
        if tool not in (listed := {each["name"]: each for each in toolbox.listing()}):
            raise unknown("tool", tool, listed)
        return listed[tool]
    try:
        given = json.loads(decode_file(sys.stdin.buffer.read(2 * MAX_TEXT_BYTES)), object_pairs_hook=_without_repeats)
        if not isinstance(given, dict):
            raise ValueError("it is not an object")
    except (ValueError, RecursionError) as error:
        raise FleetError(
            ErrorCode.USAGE, f"cannot read standard input: {error}", 'send one like {"action": "list"}'
        ) from None
    result = use_tool(client, toolbox.use(tool, given))
    if isinstance(result, FleetError):
        raise FleetError.from_json(tools.cut(result.to_json()))
    return dict(tools.cut(result))


def _check_max_wait(seconds: float) -> None:
    if seconds < 0:
        raise FleetError(ErrorCode.USAGE, f"--max-wait is {seconds:g}", "give a number of seconds, 0 or more")


def _without_repeats(pairs: list[tuple[str, object]]) -> Json:
    """Make a JSON object, but refuse a key that has two values, since one of them would be lost."""
    found: Json = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            raise ValueError(f"the key {key!r} is given twice")
    return found
