"""Defines the base class of the drivers, each of which translates between one harness's protocol and our events."""

from __future__ import annotations

import abc
import json
import time
from typing import TYPE_CHECKING, Any, NamedTuple

from fleet.drivers.shim_api import ShimApi
from fleet.drivers.unprompted import UnpromptedTurn
from fleet.wire import Json

if TYPE_CHECKING:  # Importing the types would slow the start of every shim.
    from fleet.wire_types import Cause, Plan, TurnEnded, Used


class Interactive(NamedTuple):
    """Says how to open a conversation in the harness's own interface."""

    arguments: list[str]
    # The keys to set in each JSON file of the state folder, so that the harness asks nothing that is already decided.
    settings: dict[str, Json] = {}


class Image(NamedTuple):
    """Holds an image that is attached to a message, and the path of the worker's copy."""

    path: str
    media_type: str
    base64: str


class Driver(abc.ABC):
    """Translates between a harness and the daemon. It talks to both only through `shim`.

    A driver reports that it is ready once, after the handshake. Each delivered message is named by exactly one
    `turnEnded` event, and before that by a `seen` event if the model was shown it. No request of the harness goes
    unanswered. Work that the harness does without a message is reported through `unprompted`.
    """

    def __init__(self, plan: Plan, shim: ShimApi) -> None:
        self.plan = plan
        self.shim = shim
        self.unprompted = UnpromptedTurn(shim, self.interrupt)
        # The role's MCP servers that failed the shim's probe. The user has been warned of each.
        self.failed_servers: set[str] = set()
        # A driver sets this if its `deliver` can send images. `images` has them by message id, until the turn ends.
        self.takes_images = False
        self.images: dict[str, list[Image]] = {}

    @abc.abstractmethod
    def arguments(self) -> list[str]:
        """Return the arguments that follow the launch profile's command."""

    @abc.abstractmethod
    def start(self) -> None:
        """Begin the handshake."""

    @abc.abstractmethod
    def receive(self, message: Json) -> None:
        """Handle one JSON message from the harness. Kinds that the driver doesn't know are ignored."""

    @abc.abstractmethod
    def deliver(self, message_id: str, text: str) -> None:
        """Start a turn with this text, or steer the turn that is under way."""

    @abc.abstractmethod
    def interrupt(self) -> None:
        """End the turn that is under way, and the commands that it is running."""

    @abc.abstractmethod
    def list_models(self, request_id: str) -> None:
        """Find out the harness's models without calling one, and pass them to `report_models`."""

    def interactive(self) -> Interactive:
        """Return how to open this conversation in the harness's own interface, for a harness that `opens`."""
        raise ValueError("this harness has no interface to open")

    def should_restart(self, output: str) -> bool:
        """Return whether to start the harness once more, after it has exited with this output."""
        return False

    def seconds_to_save(self, most: float) -> float:
        """Return how long the harness gets to exit after SIGTERM, up to `most`, before it is killed."""
        return most

    def exits_sooner_without_relay(self) -> bool:
        """Return whether the shim should end our MCP relay before it sends the harness SIGTERM."""
        return False

    def receive_text(self, line: str) -> None:  # noqa: B027
        """Handle a line of the harness's output that is not a JSON object."""

    # A driver reports through the methods below.

    def report_models(self, request_id: str, models: dict[str, list[str]], has_login: bool | None) -> None:
        """Answer `list_models`. `models` has each model's efforts, and `has_login` is None if that is unknown."""
        output = json.dumps({"models": models, "has_login": has_login})
        self.shim.emit({"type": "checked", "message": request_id, "exitCode": 0, "output": output})

    def report_ready(
        self, session: str, resumed: bool, *, model: str | None = None, account: str = "", resumable: bool = True
    ) -> None:
        """Report that the handshake has ended, and that the harness can take messages."""
        if model:
            self.report_model(model)
        self.shim.emit(
            {"type": "ready", "sessionId": session, "resumed": resumed, "account": account, "resumable": resumable}
        )
        self.unprompted.on_ready()

    def report_model(self, model: str) -> None:
        """Report which model is in use."""
        self.shim.emit({"type": "model", "text": model})

    def report_seen(self, message_id: str) -> None:
        """Report that a message has been shown to the model."""
        self.shim.emit({"type": "seen", "message": message_id})

    def report_text(self, text: str) -> None:
        """Report something that the model has said, unless it is empty."""
        if text:
            self.shim.emit({"type": "text", "text": text})

    def report_tool_start(self, call_id: str, name: str, tool_input: Any) -> None:
        """Report that a tool call has begun. If its input has a command or a path, only that is shown."""
        if isinstance(tool_input, dict):
            main_values = (
                tool_input[key] for key in ("command", "file_path", "filePath", "path") if tool_input.get(key)
            )
            tool_input = next(main_values, tool_input)
        self.shim.emit({"type": "toolStarted", "id": call_id, "name": name, "input": as_text(tool_input)})

    def report_tool_end(self, call_id: str, failed: bool, output: Any) -> None:
        """Report the result of a tool call."""
        self.shim.emit({"type": "toolEnded", "id": call_id, "failed": failed, "output": as_text(output)})

    def report_usage(
        self,
        tokens_in: int,
        cached: int,
        tokens_out: int,
        *,
        cache_write: int = 0,
        cost: float | None = None,
        model: str = "",
        assumes_vendor: bool = False,
        subagent_calls: int = 0,
    ) -> None:
        """Report what has been used since the last report. `wire_types.Used` explains the arguments."""
        event: Used = {
            "type": "used",
            "inputTokens": tokens_in,
            "cachedTokens": cached,
            "cacheWriteTokens": cache_write,
            "outputTokens": tokens_out,
            "costUsd": cost,
            "model": model,
            "assumesVendor": assumes_vendor,
            "subagentCalls": subagent_calls,
        }
        self.shim.emit(event)

    def report_server_failure(self, name: str, cause: str) -> None:
        """Warn, once for each server, that the worker lacks an MCP server's tools."""
        if name not in self.failed_servers:
            self.failed_servers.add(name)
            self.report_warning(f"the MCP server {name} did not start, so its tools may be missing: {cause}")

    def report_warning(self, text: str) -> None:
        """Send a warning to whoever manages the worker."""
        self.shim.emit({"type": "warning", "text": text})

    def report_crash(self, what_it_did: str) -> None:
        """End the run as a crash. `what_it_did` completes a sentence that begins with the harness's name."""
        self.shim.emit({"type": "ended", "why": "crash", "text": what_it_did, "output": ""})

    def report_notice(self, text: str) -> None:
        """Add a remark of the harness's own to the transcript."""
        self.shim.emit({"type": "notice", "text": text})

    def report_start_failure(self, reason: str, *, needs_login: bool = False) -> None:
        """End the run because the harness cannot get ready."""
        self.shim.emit({"type": "ended", "why": "auth" if needs_login else "start", "text": reason, "output": ""})

    def report_answer(self, messages: list[str], reply: str) -> None:
        """End the turn of these messages with a reply. An empty reply is a failure."""
        if reply.strip():
            self._end_messages(
                {"type": "turnEnded", "messages": messages, "outcome": "answered", "text": reply, "cause": None}
            )
        else:
            self.report_failure(messages, "empty", "the turn ended without a reply")

    def report_interrupt(self, messages: list[str]) -> None:
        """End the turn of these messages as interrupted."""
        self._end_messages(
            {"type": "turnEnded", "messages": messages, "outcome": "interrupted", "text": "", "cause": None}
        )

    def report_cut_reply(self, messages: list[str], partial_reply: str) -> None:
        """Fail a turn whose reply reached the model's token limit, and keep what there is of the reply."""
        self.report_failure(
            messages, "cut", "the reply was cut at the model's token limit", partial_reply=partial_reply
        )

    def report_blocked_prompt(self, messages: list[str], blocker: str, reason: str) -> None:
        """Fail messages that a hook, a plugin or an extension kept from the model."""
        text = f"{blocker} stopped the message, and the model never saw it"
        self.report_failure(messages, "prompt_blocked", f"{text}: {reason}" if reason else text)

    def report_failure(
        self, messages: list[str], cause: Cause, text: str, *, evidence: str = "", partial_reply: str = ""
    ) -> None:
        """End the turn of these messages as a failure. `evidence` is other text that may say when a limit resets."""
        ended: TurnEnded = {
            "type": "turnEnded",
            "messages": messages,
            "outcome": "failed",
            "text": text,
            "cause": cause,
        }
        if cause == "rate_limit":
            # This is imported late, because most shims never need it.
            from fleet.drivers.resets import reset_in

            ended["resetsAt"] = reset_in(f"{evidence} {text}", time.time())
        if cause in ("cut", "refusal") and partial_reply.strip():
            ended["output"] = partial_reply
        self._end_messages(ended)

    def _end_messages(self, ended: TurnEnded) -> None:
        """Report the end of a turn. If it answers no message, the result belongs to the unprompted turn."""
        for message_id in ended["messages"]:
            self.images.pop(message_id, None)
        if ended["messages"]:
            self.shim.emit(ended)
        else:
            self.unprompted.keep_result(ended)


def as_text(value: Any) -> str:
    """Return a tool's input or output as text. It may be a string, a list of content blocks, or any JSON."""
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return "\n".join(as_text(part.get("text", part) if isinstance(part, dict) else part) for part in value)
    return "" if value is None else json.dumps(value, ensure_ascii=False)
