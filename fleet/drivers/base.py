"""What every driver is: a translator between one machine protocol and our events. It does no I/O."""

from __future__ import annotations

import abc
import json
import re
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from fleet.drivers.unprompted import UnpromptedTurn
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.wire_types import Cause, Event, Plan, TurnEnded, Used

_STATUSES: dict[int | None, Cause] = {
    401: "auth",
    402: "billing",
    403: "auth",
    404: "model",
    413: "context",
    429: "rate_limit",
}
_WORDS: dict[Cause, str] = {
    "billing": r"insufficient.(quota|credit|balance|funds)|credit balance|credits exhausted|payment required"
    # Google words its rate limits like this too, and then links to the page on those.
    r"|plan and billing(?![\s\S]*rate.limit)",
    "context": r"context.?(length|window|overflow|size)|(prompt|input) (is )?too long|maximum number of tokens"
    r"|max(imum)?( allowed)?.(model|prompt|input).len|reduce the length of the messages|range of input length"
    r"|prompt token count of \d+ exceeds|exceeded model token limit",
    "refusal": r"content.?(filter|policy|management policy)|guardrail.intervened",
    "auth": r"api.?key|auth(entication|orized|Error)|not logged in|token refresh|sign.?in|token.* expired",
    "rate_limit": r"rate.?limit|usage.limit|too many requests",
    "model": r"model.* not.found|unknown model",
    "empty": r"no reply|empty (content|response)",
    "server": r"connect|fetch failed|timed? ?out|overloaded|server error",
}


class Interactive(NamedTuple):
    arguments: list[str]
    # By a JSON file in its state folder: the keys to set there, so that it asks nothing that is settled already.
    settings: dict[str, Json] = {}


class Port(Protocol):
    """What the shim does for a driver."""

    def write(self, message: Json) -> None:
        """Send one message to the harness."""

    def emit(self, event: Event) -> None:
        """Report an event to the daemon."""

    def has_state(self, pattern: str) -> bool:
        """Whether a file in the harness's private state folder matches this glob."""

    def after(self, seconds: float, callback: Callable[[], None]) -> None:
        """Call back once, later."""

    def harness_output(self) -> str:
        """Return the last that the harness printed outside its protocol."""

    def restart(self) -> None:
        """Kill the harness, start it again, and call the driver's `start`."""

    def http(
        self,
        port: int,
        head: str,
        body: Json | None,
        done: Callable[[int, bytes], None],
        on_line: Callable[[bytes], None] | None,
    ) -> None:
        """Make a request on loopback. `head` is its first line and headers. With `on_line`, the answer is a stream."""


class Driver(abc.ABC):
    """The contract: `ready` once, after a handshake. Each delivered message is named by exactly one
    `turnEnded`, and by a `seen` before that if the model was shown it. No request goes unanswered.
    Work that the harness does without a message is reported through `unprompted`."""

    def __init__(self, plan: Plan, port: Port) -> None:
        self.plan = plan
        self.port = port
        self.unprompted = UnpromptedTurn(port, self.interrupt)
        # The role's MCP servers that failed the shim's probe. The user has been warned of each.
        self.failed_servers: set[str] = set()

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

    @abc.abstractmethod
    def describe(self, errand: str) -> None:
        """Find out the harness's models without calling one, and pass them to `described`."""

    def interactive(self) -> Interactive:
        """How to take up this session in the harness's own interface, if its file says that it `opens`."""
        raise ValueError("this harness has no interface to open")

    def starts_again(self, output: str) -> bool:
        """The harness has exited, with these last words. Whether it is worth one more start."""
        return False

    def seconds_to_save(self, most: float) -> float:
        """How long the harness gets to exit after SIGTERM, before it is killed."""
        return most

    def described(self, errand: str, models: dict[str, list[str]], has_login: bool | None) -> None:
        """`models` has each model's efforts."""
        output = json.dumps({"models": models, "has_login": has_login})
        self.port.emit({"type": "checked", "message": errand, "exitCode": 0, "output": output})

    def receive_text(self, line: str) -> None:  # noqa: B027
        """Take a line of its output that is not a JSON object."""

    def ready(
        self, session: str, resumed: bool, *, model: str | None = None, account: str = "", resumable: bool = True
    ) -> None:
        if model:
            self.uses_model(model)
        self.port.emit(
            {"type": "ready", "sessionId": session, "resumed": resumed, "account": account, "resumable": resumable}
        )
        self.unprompted.on_ready()

    def uses_model(self, model: str) -> None:
        self.port.emit({"type": "model", "text": model})

    def seen(self, message_id: str) -> None:
        self.port.emit({"type": "seen", "message": message_id})

    def said(self, text: str) -> None:
        if text:
            self.port.emit({"type": "text", "text": text})

    def tool_started(self, call_id: str, name: str, given: Any) -> None:
        if isinstance(given, dict):
            given = next(filter(None, map(given.get, ("command", "file_path", "filePath", "path"))), given)
        self.port.emit({"type": "toolStarted", "id": call_id, "name": name, "input": as_text(given)})

    def tool_ended(self, call_id: str, failed: bool, output: Any) -> None:
        self.port.emit({"type": "toolEnded", "id": call_id, "failed": failed, "output": as_text(output)})

    def used(
        self, tokens_in: int, cached: int, tokens_out: int, cost: float | None, *, subagent_calls: int = 0
    ) -> None:
        event: Used = {
            "type": "used",
            "inputTokens": tokens_in,
            "cachedTokens": cached,
            "outputTokens": tokens_out,
            "costUsd": cost,
            "subagentCalls": subagent_calls,
        }
        self.port.emit(event)

    def server_failed(self, name: str, cause: str) -> None:
        """Warn, once for each server, that the worker lacks an MCP server's tools."""
        if name not in self.failed_servers:
            self.failed_servers.add(name)
            self.warn(f"the MCP server {name} did not start, so its tools may be missing: {cause}")

    def warn(self, text: str) -> None:
        self.port.emit({"type": "warning", "text": text})

    def crashed(self, what_it_did: str) -> None:
        self.port.emit({"type": "ended", "why": "crash", "text": what_it_did, "output": ""})

    def notice(self, text: str) -> None:
        self.port.emit({"type": "notice", "text": text})

    def cannot_start(self, reason: str, *, needs_login: bool = False) -> None:
        self.port.emit({"type": "ended", "why": "auth" if needs_login else "start", "text": reason, "output": ""})

    def answered(self, messages: list[str], reply: str) -> None:
        if reply.strip():
            self._end_messages(
                {"type": "turnEnded", "messages": messages, "outcome": "answered", "text": reply, "cause": None}
            )
        else:
            self.failed(messages, "empty", "the turn ended without a reply")

    def interrupted(self, messages: list[str]) -> None:
        self._end_messages(
            {"type": "turnEnded", "messages": messages, "outcome": "interrupted", "text": "", "cause": None}
        )

    def cut(self, messages: list[str], partial_reply: str) -> None:
        """Fail a turn whose reply reached the model's token limit, and keep what there is of the reply."""
        self.failed(messages, "cut", "the reply was cut at the model's token limit", partial_reply=partial_reply)

    def prompt_blocked(self, messages: list[str], blocker: str, reason: str) -> None:
        """Fail messages that a hook, a plugin or an extension kept from the model."""
        text = f"{blocker} stopped the message, and the model never saw it"
        self.failed(messages, "prompt_blocked", f"{text}: {reason}" if reason else text)

    def failed(
        self, messages: list[str], cause: Cause, text: str, evidence: str = "", *, partial_reply: str = ""
    ) -> None:
        """End a turn as a failure. `evidence` is whatever else may say when a limit resets."""
        ended: TurnEnded = {
            "type": "turnEnded",
            "messages": messages,
            "outcome": "failed",
            "text": text,
            "cause": cause,
        }
        if cause == "rate_limit":
            from fleet.drivers.resets import reset_in

            ended["resetsAt"] = reset_in(f"{evidence} {text}", time.time())
        if cause in ("cut", "refusal") and partial_reply.strip():
            ended["output"] = partial_reply
        self._end_messages(ended)

    def _end_messages(self, ended: TurnEnded) -> None:
        if ended["messages"]:
            self.port.emit(ended)
        else:
            self.unprompted.keep_result(ended)


def cause_of(status: int | None, text: str = "") -> Cause:
    """The cause behind an HTTP status and an error's words, for when the harness names none."""
    if status is None and (found := re.search(r"(?:^|HTTP |status |code: )([45]\d\d)\b", text)):
        status = int(found[1])
    by_words = (cause for cause, words in _WORDS.items() if re.search(words, text, re.IGNORECASE))
    worded = next(by_words, None)
    if worded in ("billing", "context", "refusal"):  # These hide behind statuses that usually mean something else.
        return worded
    return _STATUSES.get(status) or ("server" if status and status >= 500 else worded or "other")


def as_text(value: Any) -> str:
    """A tool's input or output, which may be a string, a list of content blocks, or any JSON."""
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return "\n".join(as_text(part.get("text", part) if isinstance(part, dict) else part) for part in value)
    return "" if value is None else json.dumps(value, ensure_ascii=False)
