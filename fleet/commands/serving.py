"""mcp stdio, call and setup: the ways in for an agent."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Annotated

from fleet.commands.common import MAX_TEXT_BYTES
from fleet.commands.registry import Arg, Place, command
from fleet.errors import FleetError, unknown
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.client import Client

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
    if client.gateway:
        if all or single or family:
            client.on_note({"warning": "--all, --single and --family have no effect in a worker, whose scope decides"})
        from fleet.shim.relay import relay

        return relay(client.gateway)
    import asyncio
    import contextlib
    import signal

    from fleet.commands.server import serve
    from fleet.commands.stopping import session_ended
    from fleet.commands.tools import Toolbox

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

    from fleet.commands import tools
    from fleet.commands.dispatch import use_tool
    from fleet.config.syntax import without_repeats
    from fleet.paths import decode_file

    _check_max_wait(max_wait)
    toolbox = tools.Toolbox.of_manager(family=None, everything=True, single=True, wait_seconds=max_wait)
    if schema:
        if tool not in (listed := {each["name"]: each for each in toolbox.listing()}):
            raise unknown("tool", tool, listed)
        return listed[tool]
    try:
        given = json.loads(decode_file(sys.stdin.buffer.read(2 * MAX_TEXT_BYTES)), object_pairs_hook=without_repeats)
        if not isinstance(given, dict):
            raise ValueError("it is not an object")
    except (ValueError, RecursionError) as error:
        raise FleetError("usage", f"cannot read standard input: {error}", 'send one like {"action": "list"}') from None
    result = use_tool(client, toolbox.use(tool, given))
    if isinstance(result, FleetError):
        raise FleetError.from_json(tools.cut(result.to_json()))
    return dict(tools.cut(result))


@command("setup", gives="changes executed", where="here", served="people")
def setup(
    place: Place,
    harness: Annotated[str, Arg("claude, codex, pi or opencode.")],
    *,
    execute: Annotated[bool, Arg("Make the changes, instead of only showing them.")] = False,
    remove: Annotated[bool, Arg("Undo an earlier setup. This too needs --execute.")] = False,
) -> Json:
    """Let a harness of yours manage workers: give it our tools, a skill, and word of finished workers.

    Your other settings are kept.
    """
    from fleet.upkeep.seating import apply, plan

    changes = plan(harness, place.home.config, place.env, remove=remove)
    if execute:
        apply(changes)
    listed = [{"path": str(each.path), "action": each.action, "text": each.summary} for each in changes]
    return {"changes": listed, "executed": execute}


def _check_max_wait(seconds: float) -> None:
    if seconds < 0:
        raise FleetError("usage", f"--max-wait is {seconds:g}", "give a number of seconds, 0 or more")
