"""Turns a command's result or error into the result of an MCP tool, which must fit a model's context."""

from __future__ import annotations

import json
from typing import Any

from fleet.errors import FleetError
from fleet.mcp.brief_results import brief
from fleet.mcp.tools import ToolCall
from fleet.wire import Json

_TEXT_CHARS = 12_000
_FEWEST_CHARS_IN_A_LIST = 1000


def tool_result(outcome: Json | FleetError) -> Json:
    """Return the MCP result of a tool call, which has the command's JSON both as text and as structured content."""
    text = _as_text(result_document(outcome))
    return {
        "content": [{"type": "text", "text": text}],
        "structuredContent": json.loads(text),
        "isError": isinstance(outcome, FleetError),
    }


def brief_tool_result(tool_call: ToolCall | None, outcome: Json | FleetError) -> Json:
    """Return the MCP result of a call under `--brief`.

    It has text and no structured content, since some clients would send the model both.
    """
    text = _as_text(brief(tool_call, result_document(outcome)))
    return {"content": [{"type": "text", "text": text}], "isError": isinstance(outcome, FleetError)}


def result_document(outcome: Json | FleetError) -> Json:
    """Return a command's result or error as JSON, with its long texts cut."""
    return dict(cut_long_texts(outcome.to_json() if isinstance(outcome, FleetError) else outcome))


def _as_text(document: Json) -> str:
    compact = json.dumps(document, ensure_ascii=False, separators=(",", ":"))
    return compact.encode(errors="replace").decode()  # A lone surrogate cannot be sent as UTF-8.


def cut_long_texts(value: Any, limit: int = _TEXT_CHARS) -> Any:
    """Shorten the long texts in a result, and say how to read the rest. The items of a list share one limit."""
    if isinstance(value, list):
        return [cut_long_texts(item, max(_FEWEST_CHARS_IN_A_LIST, limit // len(value))) for item in value]
    if not isinstance(value, dict):
        return value
    shortened = {}
    for key, item in value.items():
        if isinstance(item, str) and len(item) > limit and _may_be_cut(key, value):
            advice = _how_to_read_the_rest(key, value, limit)
            shortened[key] = f"{item[:limit]}\n[{len(item) - limit:,} more characters{advice}]"
        else:
            shortened[key] = cut_long_texts(item, limit)
    return shortened


def _may_be_cut(key: str, document: Json) -> bool:
    return key in ("reply", "text", "diff") or (key == "content" and "artifact" in document)


def _how_to_read_the_rest(key: str, document: Json, limit: int) -> str:
    """Return advice on how to read the part of a text that was cut, or "" if there is no way to read it."""
    if key in ("diff", "content"):
        is_boss_proof = "digest" in document
        return "; see the tool diff" if is_boss_proof else f"; for them, add {limit} to offset"
    message = document.get("message") or document.get("lastMessage") or document
    if not message.get("id"):
        return ""
    return f"; for them, call inbox_read with id {message['id']} and offset {document.get('offset', 0) + limit}"
