"""What every driver is: a translator between one machine protocol and our events. It does no I/O."""

from __future__ import annotations

import abc
import json
from typing import Any, Protocol

from fleet.wire import Cause, Event, Json, Plan


class Port(Protocol):
    """What the shim does for a driver."""

    def write(self, message: Json) -> None:
        """Send one message to the harness."""

    def emit(self, event: Event) -> None:
        """Report an event to the daemon."""

    def has_state(self, pattern: str) -> bool:
        """Whether a file in the harness's private state folder matches this glob."""


class Driver(abc.ABC):
    """The contract: `ready` once, after a handshake. Each delivered message is named by exactly one
    `turnEnded`, and by a `seen` before that if the model was shown it. No request goes unanswered."""

    def __init__(self, plan: Plan, port: Port) -> None:
        self.plan = plan
        self.port = port

    @abc.abstractmethod
    def arguments(self) -> list[str]:
        """What follows the launch profile's command."""

    @abc.abstractmethod
    def start(self) -> None:
        """Begin the handshake."""

    @abc.abstractmethod
    def receive(self, message: Json) -> None:
        """Take one message from the harness. Kinds that the driver doesn't know are ignored."""

    @abc.abstractmethod
    def deliver(self, message_id: str, text: str) -> None:
        """Start a turn with this text, or steer the turn that is under way."""

    @abc.abstractmethod
    def interrupt(self) -> None:
        """End the turn that is under way, and the commands that it is running."""

    def notice(self, text: str) -> None:
        self.port.emit({"type": "notice", "text": text})

    def cannot_start(self, reason: str) -> None:
        self.port.emit({"type": "ended", "why": "start", "text": reason, "output": ""})

    def answered(self, messages: list[str], reply: str) -> None:
        if reply.strip():
            self.port.emit(
                {"type": "turnEnded", "messages": messages, "outcome": "answered", "text": reply, "cause": None}
            )
        else:
            self.failed(messages, "empty", "the turn ended without a reply")

    def interrupted(self, messages: list[str]) -> None:
        self.port.emit({"type": "turnEnded", "messages": messages, "outcome": "interrupted", "text": "", "cause": None})

    def failed(self, messages: list[str], cause: Cause, text: str) -> None:
        self.port.emit({"type": "turnEnded", "messages": messages, "outcome": "failed", "text": text, "cause": cause})


def cause_of_status(status: int | None) -> Cause:
    """The cause behind an HTTP status, for when the harness names none."""
    known: dict[int | None, Cause] = {
        401: "auth",
        402: "billing",
        403: "auth",
        404: "model",
        413: "context",
        429: "rate_limit",
    }
    return known.get(status) or ("server" if status and status >= 500 else "other")


def as_text(value: Any) -> str:
    """A tool's input or output, which may be a string, a list of content blocks, or any JSON."""
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return "\n".join(as_text(part.get("text", part) if isinstance(part, dict) else part) for part in value)
    return "" if value is None else json.dumps(value, ensure_ascii=False)
