"""Pi's RPC protocol."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fleet.drivers.base import Driver, Interactive, Port, as_text, cause_of
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.wire_types import Plan

UPGRADE = "npm uninstall -g @mariozechner/pi-coding-agent; npm install -g @earendil-works/pi-coding-agent@latest"
# Not at the top of its folder, from where it would move the file at the next start.
_SESSION_FILE = "sessions/worker/session.jsonl"
# The stop reasons of Anthropic's and Google's APIs. The others say "content filter" in their error.
_REFUSALS = ("refusal", "SAFETY", "PROHIBITED_CONTENT", "RECITATION")


class Protocol(Driver):
    def __init__(self, plan: Plan, port: Port) -> None:
        super().__init__(plan, port)
        self._resumes = port.has_state(_SESSION_FILE)
        self._unseen: dict[str, str] = {}
        self._seen: list[str] = []
        # The turn's latest assistant message, which holds its outcome.
        self._last: Json = {}
        self._taken_back: list[str] = []
        self._is_running = False
        # What an extension last told the user. If it takes a message, this is usually its reason.
        self._notification = ""

    def arguments(self) -> list[str]:
        return ["--mode", "rpc", *self.interactive().arguments]

    def interactive(self) -> Interactive:
        # By file, since a session id is looked up by folder, and starts an empty session in another.
        arguments = ["--session", f"{self.plan['stateFolder']}/{_SESSION_FILE}"]
        chosen = {"--model": self.plan["model"], "--thinking": self.plan["effort"]}
        chosen["--extension"] = self.plan["options"].get("hooks")
        chosen["--tools"] = self.plan["options"].get("tools")
        chosen["--append-system-prompt"] = self.plan["options"].get("instructionsFile")
        return Interactive(arguments + [word for flag, value in chosen.items() if value for word in (flag, value)])

    def start(self) -> None:
        self.port.write({"type": "get_state"})

    def deliver(self, message_id: str, text: str) -> None:
        self._unseen[message_id], self._notification = text, ""
        # This one form starts a turn when it is idle, and steers when it is not.
        self.port.write({"id": message_id, "type": "prompt", "message": text, "streamingBehavior": "steer"})

    def interrupt(self) -> None:
        self.port.write({"type": "clear_queue", "id": "before-abort"})
        self.port.write({"type": "abort"})

    def describe(self, errand: str) -> None:
        self.port.write({"id": errand, "type": "get_available_models"})

    def receive(self, message: Json) -> None:
        match message.get("type"):
            case "response":
                self._on_response(message)
            case "agent_start" if not self._is_running:
                self._is_running = True
                if not self._unseen:
                    self.unprompted.begin()
            case "message_start" if message["message"]["role"] == "user":
                self._on_user_message(as_text(message["message"]["content"]))
            case "message_end" if message["message"]["role"] == "assistant":
                self._on_assistant_message(message["message"])
            case "message_end" if message["message"]["role"] == "toolResult":
                self._count_side_usage(message["message"])
            case "entry_appended" if message["entry"]["type"] in ("usage", "compaction", "branch_summary"):
                self._count_side_usage(message["entry"])
            case "compaction_end" if message.get("result"):
                self.notice("the conversation was compacted")
                self._count_side_usage(message["result"])
            case "extension_error":
                self.warn(f"the extension {message['extensionPath']} failed at {message['event']}: {message['error']}")
            case "extension_ui_request" if message["method"] == "notify":
                self._notification = message["message"]
                self.notice(self._notification)
            case "tool_execution_start":
                self.tool_started(message["toolCallId"], message["toolName"], message["args"])
            case "tool_execution_end":
                self.tool_ended(message["toolCallId"], message["isError"], message["result"].get("content"))
            case "auto_retry_start":
                self.notice(f"{message['errorMessage']}; retry {message['attempt']} of {message['maxAttempts']}")
            case "extension_ui_request" if message["method"] in ("select", "confirm", "input", "editor"):
                self.port.write({"type": "extension_ui_response", "id": message["id"], "cancelled": True})
                self.notice(f"an extension's question was declined: {message.get('title')}")
            case "agent_settled":
                self._on_settled(bool(message.get("aborted")))

    def _on_response(self, response: Json) -> None:
        data = response.get("data") or {}
        match response["command"]:
            case "get_state":
                self._on_state(data)
            case "prompt" if not response["success"]:
                del self._unseen[response["id"]]
                self.failed([response["id"]], cause_of(None, response["error"]), response["error"])
            case "prompt" if "disposition" not in data:
                # An old Pi whose version we could not read. It would never say that the turn has ended.
                self.crashed(f"is too old for agent-fleet. Upgrade it: {UPGRADE}")
            case "prompt" if data["disposition"] == "handled":
                del self._unseen[response["id"]]
                self.prompt_blocked([response["id"]], "an extension", self._notification)
            case "clear_queue":
                self._taken_back += data["steering"]
                if response.get("id") != "before-abort":
                    self._send_again()
            case "get_available_models":  # Only those of the providers that it has a key for.
                models = {f"{model['provider']}/{model['id']}": _efforts(model) for model in data.get("models", [])}
                self.described(response["id"], models, bool(models))
            case "abort":
                self._send_again()

    def _on_state(self, state: Json) -> None:
        model, wanted, effort = state.get("model") or {}, self.plan["model"], self.plan["effort"]
        name = f"{model.get('provider')}/{model.get('id')}"
        if wanted and wanted not in (name, model.get("id")):
            self.warn(f"Pi took the model {wanted} to mean {name}")
        default = None if wanted or self._resumes else self.plan["options"]["defaultModel"]
        if default and default not in (name, model.get("id")):
            self.warn(f"Pi cannot use your default model {default}, and took {name}")
        if effort and state["thinkingLevel"] != effort:
            self.warn(f"{name} has no effort {effort}, so Pi uses {state['thinkingLevel']}")
        resumed = self._resumes and state.get("messageCount") != 0
        self.ready(state["sessionId"], resumed, model=name if model else None, account=model.get("provider", ""))

    def _on_user_message(self, text: str) -> None:
        if message_id := next(
            (key for key, sent in self._unseen.items() if sent == text), next(iter(self._unseen), "")
        ):
            del self._unseen[message_id]
            self._seen.append(message_id)
            self.seen(message_id)

    def _on_assistant_message(self, message: Json) -> None:
        self._last = message
        self.said(_text(message))
        self._count(message["usage"], subagent_calls=0)

    def _count_side_usage(self, entry: Json) -> None:
        """Count the model calls of a tool, an extension or a compaction, if the entry reports any."""
        if not entry.get("usage"):
            return
        if not self._is_running and not self._unseen:
            self.unprompted.begin()
            self.unprompted.pause()
        self._count(entry["usage"], subagent_calls=1)

    def _count(self, usage: Json, *, subagent_calls: int) -> None:
        tokens = usage["input"] + usage["cacheRead"] + usage["cacheWrite"]
        # A model without a price in its catalogue shows a cost of zero.
        cost = usage["cost"]["total"] or None
        self.used(tokens, usage["cacheRead"], usage["output"], cost, subagent_calls=subagent_calls)

    def _on_settled(self, aborted: bool) -> None:
        messages, last = self._seen, self._last
        self._seen, self._last, self._is_running = [], {}, False
        if aborted or last.get("stopReason") == "aborted":
            self.interrupted(messages)
        elif last.get("stopReason") == "error":
            is_refusal = last.get("rawStopReason") in _REFUSALS
            cause = "refusal" if is_refusal else cause_of(None, last["errorMessage"])
            self.failed(messages, cause, last["errorMessage"], partial_reply=_text(last))
        elif last.get("stopReason") == "length":
            self.cut(messages, _text(last))
        else:
            self.answered(messages, _text(last))
        self.unprompted.pause()
        if self._unseen:  # A steer that is still queued would wait there for the next turn.
            self.port.write({"type": "clear_queue"})

    def _send_again(self) -> None:
        for message_id, text in list(self._unseen.items()):
            if text in self._taken_back:
                self._taken_back.remove(text)
                self.deliver(message_id, text)


def _efforts(model: Json) -> list[str]:
    """A null in a model's map hides a level, and the top two exist only where it names them."""
    levels = dict.fromkeys(("off", "minimal", "low", "medium", "high"), "") | (model.get("thinkingLevelMap") or {})
    return [level for level, sent in levels.items() if sent is not None] if model.get("reasoning") else ["off"]


def _text(message: Json) -> str:
    return "".join(part["text"] for part in message.get("content", []) if part["type"] == "text")
