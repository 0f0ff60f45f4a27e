"""Turns the entries of a worker's transcript into the protocol's session updates. It does no I/O."""

from __future__ import annotations

import collections
import re

import acp
from acp import schema

from fleet.acp_server.prompts import code_block
from fleet.errors import shorten
from fleet.wire import Json

Update = schema.AgentMessageChunk | schema.UserMessageChunk | schema.ToolCallStart | schema.ToolCallProgress

_TITLE_CHARS = 120
_GRANT_CHOICES = "\n1. approve\n2. deny"
# The editor's prompt may go on after these errors, so they are shown at once.
_ERRORS_WITHIN_A_TURN = ("restarting", "rate_limit")
# An editor chooses a tool's icon by its kind. The first pattern that is found in the tool's name decides.
_TOOL_KINDS: dict[schema.ToolKind, str] = {
    "other": "mcp|todo|agent_fleet",
    "execute": "bash|shell|exec|command",
    "edit": "edit|write|patch|change",
    "fetch": "web|fetch",
    "search": "grep|glob|find|search|^ls$",
    "read": "read|view",
}


def note(text: str) -> Update:
    """Return an update that shows agent-fleet's own words, set apart from those of the model."""
    lines = f"agent-fleet: {text}".splitlines()
    return acp.update_agent_message_text("".join(f"> {line}\n" for line in lines) + "\n")


class Translator:
    """Translates one transcript, and remembers the tool calls that have no result yet."""

    def __init__(self) -> None:
        self._open_calls: collections.deque[str] = collections.deque()
        # Whether the latest question was a request for a grant, whose answer is in our words and not the user's.
        self._asks_for_grant = False

    def updates_for(self, entry: Json, *, is_answering_prompt: bool) -> list[Update]:
        """Return the session updates for one entry of a transcript.

        While the worker answers the editor's own prompt, the user's message and a final error are left out. The editor
        already shows that message, and gets the error as the prompt's result.
        """
        kind, text = entry["kind"], entry["text"]
        if kind == "question":
            self._asks_for_grant = text.endswith(_GRANT_CHOICES)
            if self._asks_for_grant:  # During its own prompt, the editor gets a permission request instead.
                return [] if is_answering_prompt else [note(text.removesuffix(_GRANT_CHOICES))]
        if kind in ("text", "sent", "question"):
            return [acp.update_agent_message_text(f"{text}\n\n")]
        if kind == "tool":
            return [self._start_call(entry)]
        if kind == "output" and self._open_calls:
            # A transcript does not say which call a result belongs to, and most calls end in the order of their starts.
            status: schema.ToolCallStatus = "completed" if entry["label"] == "ok" else "failed"
            content = [acp.tool_content(acp.text_block(code_block(text)))] if text.strip() else None
            return [acp.update_tool_call(self._open_calls.popleft(), status=status, content=content)]
        if kind in ("notice", "warning", "blocked") or (kind == "error" and entry["label"] in _ERRORS_WITHIN_A_TURN):
            return [note(text)]
        if is_answering_prompt:
            return []
        if kind == "message":
            # An answer that came after the end of a turn is repeated as a message, and has been shown already.
            shown = [] if text.startswith("[Answer from ") else [acp.update_user_message_text(text)]
            return [*self.end_calls(), *shown]
        if kind == "answer":
            return [note(text) if self._asks_for_grant else acp.update_user_message_text(text)]
        if kind == "state" and entry["label"] == "interrupted":
            return [note("the turn was interrupted")]
        return [note(text)] if kind == "error" else []

    def end_calls(self) -> list[Update]:
        """Return updates that mark each tool call without a result as failed, for a turn that is over."""
        updates: list[Update] = [acp.update_tool_call(call_id, status="failed") for call_id in self._open_calls]
        self._open_calls.clear()
        return updates

    def _start_call(self, entry: Json) -> Update:
        name, text = entry["label"], entry["text"]
        self._open_calls.append(call_id := f"call-{entry['seq']}")
        kinds = [kind for kind, pattern in _TOOL_KINDS.items() if re.search(pattern, name.lower())]
        title = shorten(f"{name}: {' '.join(text.split())}" if text else name, _TITLE_CHARS)
        kind: schema.ToolKind = kinds[0] if kinds else "other"
        return acp.start_tool_call(call_id, title, kind=kind, status="in_progress", raw_input=text)
