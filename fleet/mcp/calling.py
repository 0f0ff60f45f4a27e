"""Runs a manager's tool call as a command."""

from __future__ import annotations

import contextlib

from fleet.client import Client
from fleet.dispatch import dispatch
from fleet.errors import ErrorCode, FleetError
from fleet.mcp.tools import ToolCall
from fleet.wire import Json


def run_tool_call(client: Client, tool_call: ToolCall) -> Json | FleetError:
    """Run a tool call. Its result or error includes every warning, and the count of unread mail."""
    notes: list[Json] = []
    client.as_tool = True
    client.on_note = notes.append
    try:
        outcome: Json | FleetError = dispatch(tool_call.command, tool_call.arguments, client) or {}
    except FleetError as error:
        outcome = error
    except OSError as error:
        outcome = FleetError(ErrorCode.SYSTEM, str(error), "check that path, and its permissions")
    document = outcome.details if isinstance(outcome, FleetError) else outcome
    if "unread" not in document:
        document["unread"] = 0
        # A daemon that did not answer the call would only keep the caller waiting past its deadline.
        if client.paths.database.exists() and "mayBeCarriedOut" not in document:
            with contextlib.suppress(FleetError):  # The count is an extra, and must not hide the call's own result.
                document |= client.call("unread", {}) or {}
    return tool_call.with_warnings(outcome, notes)
