"""What travels between the daemon and a shim: one JSON object a line.

A shim outlives the daemon that started it, and so an upgrade. Add fields; never change or drop one.

    shim    {"type": "hello", "needsPlan": bool}
    daemon  {"type": "welcome", "acked": N, "plan": Plan or null}, or {"type": "refused"}
    daemon  {"type": "offer", "id", "repeat", "kind", "text"}, {"type": "interrupt", "id"}, {"type": "ack", "seq"}
    shim    {"type": "event", "seq": N, "event": Event}
"""

from __future__ import annotations

import json
from typing import Any, Literal, TypedDict

Json = dict[str, Any]

MAX_LINE_BYTES = 128 * 2**20

Why = Literal["asked", "crash", "start", "auth", "sandbox"]
Cause = Literal["auth", "rate_limit", "billing", "model", "context", "server", "crash", "empty", "other"]


def encode(message: object) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"


class Proof(TypedDict):
    """One thing that the shim must find true from inside the sandbox."""

    promise: str
    test: Literal["hidden", "read-only", "writable", "writes-only"]
    paths: list[str]
    # For "hidden": the device and inode that each path has outside.
    identities: list[list[int]]


class Plan(TypedDict):
    """All that a shim needs to start its harness. It holds secrets, so it is never written down."""

    driver: str
    command: list[str]
    cwd: str
    env: dict[str, str]
    stateFolder: str
    # Files and links to make first. A link is its root folder, its name under that, and its target.
    files: dict[str, str]
    links: list[list[str]]
    proofs: list[Proof]
    model: str | None
    effort: str | None
    instructions: str
    instructionsChanged: bool
    sessionId: str | None
    options: Json


class Ready(TypedDict):
    type: Literal["ready"]
    sessionId: str
    resumed: bool
    # Which of the harness's providers is in use, where it has several.
    account: str


class Seen(TypedDict):
    type: Literal["seen"]
    message: str


class Said(TypedDict):
    """`text` is the model's, `notice` the harness's, `warning` is for the caller, and `model` names the one in use."""

    type: Literal["text", "notice", "warning", "model"]
    text: str


class ToolStarted(TypedDict):
    type: Literal["toolStarted"]
    id: str
    name: str
    input: str


class ToolEnded(TypedDict):
    type: Literal["toolEnded"]
    id: str
    failed: bool
    output: str


class Used(TypedDict):
    """What was used since the last such event. `inputTokens` includes `cachedTokens`."""

    type: Literal["used"]
    inputTokens: int
    cachedTokens: int
    outputTokens: int
    costUsd: float | None


class TurnEnded(TypedDict):
    """`text` is the reply, or what went wrong."""

    type: Literal["turnEnded"]
    messages: list[str]
    outcome: Literal["answered", "interrupted", "failed"]
    text: str
    cause: Cause | None


class Checked(TypedDict):
    type: Literal["checked"]
    message: str
    exitCode: int
    output: str


class Ended(TypedDict):
    """The shim's last event. `output` is the last that the harness printed outside its protocol."""

    type: Literal["ended"]
    why: Why
    text: str
    output: str


Event = Ready | Seen | Said | ToolStarted | ToolEnded | Used | TurnEnded | Checked | Ended
