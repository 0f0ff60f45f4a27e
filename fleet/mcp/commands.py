"""Defines the commands that serve the other commands to an agent: `mcp stdio` and `call`.

Both also run inside sandboxes, which have only the standard library, and `call` runs once for each tool call.
"""

from __future__ import annotations

import json
import sys
from typing import Annotated

from fleet.client import Client
from fleet.commands.registry import Arg, command
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.mcp import brief_results
from fleet.mcp.calling import run_tool_call
from fleet.mcp.tool_results import result_document
from fleet.mcp.tools import Toolbox
from fleet.paths import decode_file
from fleet.wire import MAX_TEXT_BYTES, Json, without_repeats

MaxWait = Annotated[
    float,
    Arg(
        "Let a call wait this many seconds if it gives no timeout of its own. Keep this below the client's "
        "own timeout.",
        "SECONDS",
    ),
]
Brief = Annotated[
    bool,
    Arg(
        "Use short definitions and short results, which saves a manager's tokens.",
        details="The tools cover the whole job, from the task board to landing. `setup` uses this flag.",
    ),
]


@command("mcp stdio", where="here", served="people", scope="worker")
def mcp_stdio(
    client: Client,
    *,
    brief: Brief = False,
    all: Annotated[
        bool, Arg("Serve every command that an agent may use, and not only those that a manager needs.")
    ] = False,
    single: Annotated[
        bool,
        Arg("Serve the commands as actions of one tool, `agent_fleet`. The `intercom` and `boss` tools stay separate."),
    ] = False,
    family: Annotated[
        str | None,
        Arg(
            "Serve only this family of commands, such as `task`. `agent_fleet FAMILY mcp stdio` does the same.", "NAME"
        ),
    ] = None,
    max_wait: MaxWait = 50,
) -> None:
    """Serve the commands as MCP tools, on standard input and output."""
    _check_max_wait(max_wait)
    if client.worker_socket:
        if brief or all or single or family:
            flags = "--brief, --all, --single and --family"
            client.on_note({"warning": f"{flags} have no effect in a worker, whose scope decides"})
        from fleet.shim.relay import relay  # `call` should not pay for this import.

        relay(client.worker_socket)
    else:
        toolbox = Toolbox.of_manager(family=family, everything=all, single=single, wait_seconds=max_wait, brief=brief)
        from fleet.mcp.server import serve_until_closed  # The MCP SDK is slow to import, and no sandbox has it.

        serve_until_closed(client, toolbox)


@command("call", where="here", served="people", scope="worker", prints="json")
def call(
    client: Client,
    *,
    schema: Annotated[bool, Arg("Print the tool's description and schema, instead of making a call.")] = False,
    tool: Annotated[str, Arg("Call this tool, which is `agent_fleet` or `boss`.", "NAME")] = "agent_fleet",
    brief: Brief = False,
    max_wait: MaxWait = 3600,
) -> Json:
    """Make one tool call without an MCP server, and print the result as JSON.

    The call is a JSON object on standard input. Its `action` names the command, and its other keys are the arguments.
    """
    _check_max_wait(max_wait)
    toolbox = Toolbox.of_manager(family=None, everything=False, single=True, wait_seconds=max_wait, brief=brief)
    if schema:
        listed = {each["name"]: each for each in toolbox.listing()}
        if tool not in listed:
            raise unknown("tool", tool, listed)
        return listed[tool]
    tool_call = toolbox.read_call(tool, _read_object())
    outcome = run_tool_call(client, tool_call)
    document = result_document(outcome)
    if brief:
        document = brief_results.brief(tool_call, document)
    if isinstance(outcome, FleetError):
        raise FleetError.from_json(document)
    return document


def _check_max_wait(seconds: float) -> None:
    if seconds < 0:
        raise FleetError(ErrorCode.USAGE, f"--max-wait is {seconds:g}", "give a number of seconds, 0 or more")


def _read_object() -> Json:
    """Read one JSON object from standard input."""
    try:
        text = decode_file(sys.stdin.buffer.read(2 * MAX_TEXT_BYTES))
        given = json.loads(text, object_pairs_hook=without_repeats)
        if not isinstance(given, dict):
            raise ValueError("it is not an object")
    except (ValueError, RecursionError) as error:
        hint = 'send one like {"action": "list"}'
        raise FleetError(ErrorCode.USAGE, f"cannot read standard input: {error}", hint) from None
    return given
