"""Speaks Pi's RPC protocol."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fleet.drivers.base import Driver, Interactive
from fleet.drivers.causes import cause_of
from fleet.drivers.pi import moved_session
from fleet.drivers.shim_api import ShimApi
from fleet.wire import Json

if TYPE_CHECKING:  # Importing the types would slow the start of every shim.
    from fleet.wire_types import Plan

UPGRADE = "npm uninstall -g @mariozechner/pi-coding-agent; npm install -g @earendil-works/pi-coding-agent@latest"
# Pi would move a session file from the top of its folder at the next start.
_SESSION_FILE = "sessions/worker/session.jsonl"
# The stop reasons of Anthropic's and Google's APIs. The others say "content filter" in their error.
_REFUSALS = ("refusal", "SAFETY", "PROHIBITED_CONTENT", "RECITATION")


class Protocol(Driver):
    """Drives `pi --mode rpc`, which takes commands on its standard input."""

    def __init__(self, plan: Plan, shim: ShimApi) -> None:
        super().__init__(plan, shim)
        self._resumes = shim.has_state(_SESSION_FILE)
        if self._resumes:
            moved_session.set_folder(f"{plan['stateFolder']}/{_SESSION_FILE}", plan["cwd"])
        # The text of each message that the model has yet to see, and the ids of those seen in this turn.
        self._unseen: dict[str, str] = {}
        self._seen: list[str] = []
        # The turn's latest assistant message, which holds its outcome.
        self._last_reply: Json = {}
        # The texts of the steers that `clear_queue` has removed, which must be sent again.
        self._taken_back: list[str] = []
        self._is_running = False
        # What an extension last told the user. If it takes a message, this is usually its reason.
        self._notification = ""

    def arguments(self) -> list[str]:
        """Return the flags of an interactive session, with the RPC mode added."""
        return ["--mode", "rpc", *self.interactive().arguments]

    def interactive(self) -> Interactive:
        """Return the flags that open this session with the worker's model, tools and instructions."""
        # Pi looks up a session id by the working folder, and would start an empty session in another folder.
        arguments = ["--session", f"{self.plan['stateFolder']}/{_SESSION_FILE}"]
        options = self.plan["options"]
        optional = {
            "--model": self.plan["model"],
            "--thinking": self.plan["effort"],
            "--extension": options.get("hooks"),
            "--tools": options.get("tools"),
        }
        for flag, value in optional.items():
            if value:
                arguments += [flag, value]
        for file in options["instructionFiles"]:
            arguments += ["--append-system-prompt", file]
        return Interactive(arguments)

    def start(self) -> None:
        """Ask for Pi's state, which names the session and the model."""
        self.shim.write({"type": "get_state"})

    def deliver(self, message_id: str, text: str) -> None:
        """Send a prompt, which starts a turn or steers the one that is under way."""
        self._unseen[message_id] = text
        self._notification = ""
        # This one form starts a turn when Pi is idle, and steers when it is not.
        prompt: Json = {"id": message_id, "type": "prompt", "message": text, "streamingBehavior": "steer"}
        if images := self.images.get(message_id):
            prompt["images"] = [{"type": "image", "data": each.base64, "mimeType": each.media_type} for each in images]
        self.shim.write(prompt)

    def interrupt(self) -> None:
        """Take back the queued steers, so that they can be sent again, and abort the turn."""
        self.shim.write({"type": "clear_queue", "id": "before-abort"})
        self.shim.write({"type": "abort"})

    def list_models(self, request_id: str) -> None:
        """Ask Pi for its models. The answer comes back under the request's id."""
        self.shim.write({"id": request_id, "type": "get_available_models"})

    def receive(self, message: Json) -> None:
        """Pass a message from Pi to the handler of its type."""
        match message.get("type"):
            case "response":
                self._on_response(message)
            case "agent_start" if not self._is_running:
                self._is_running = True
                if not self._unseen:
                    self.unprompted.begin()
            case "message_start" if message["message"]["role"] == "user":
                self._on_user_message(_user_text(message["message"]))
            case "message_end" if message["message"]["role"] == "assistant":
                self._on_assistant_message(message["message"])
            case "message_end" if message["message"]["role"] == "toolResult":
                self._count_side_usage(message["message"])
            case "entry_appended" if message["entry"]["type"] in ("usage", "compaction", "branch_summary"):
                self._count_side_usage(message["entry"])
            case "compaction_end" if message.get("result"):
                self.report_notice("the conversation was compacted")
                self._count_side_usage(message["result"])
            case "extension_error":
                self.report_warning(
                    f"the extension {message['extensionPath']} failed at {message['event']}: {message['error']}"
                )
            case "extension_ui_request" if message["method"] == "notify":
                self._notification = message["message"]
                self.report_notice(self._notification)
            case "tool_execution_start":
                self.report_tool_start(message["toolCallId"], message["toolName"], message["args"])
            case "tool_execution_end":
                self.report_tool_end(message["toolCallId"], message["isError"], message["result"].get("content"))
            case "auto_retry_start":
                self.report_notice(f"{message['errorMessage']}; retry {message['attempt']} of {message['maxAttempts']}")
            case "extension_ui_request" if message["method"] in ("select", "confirm", "input", "editor"):
                self.shim.write({"type": "extension_ui_response", "id": message["id"], "cancelled": True})
                self.report_notice(f"an extension's question was declined: {message.get('title')}")
            case "agent_settled":
                self._on_settled(bool(message.get("aborted")))

    def _on_response(self, response: Json) -> None:
        data = response.get("data") or {}
        match response["command"]:
            case "get_state":
                self._on_state(data)
            case "prompt" if not response["success"]:
                del self._unseen[response["id"]]
                self.report_failure([response["id"]], cause_of(None, response["error"]), response["error"])
            case "prompt" if "disposition" not in data:
                # This is an old Pi whose version we could not read. It would never say that the turn has ended.
                self.report_crash(f"is too old for agent-fleet. Upgrade it: {UPGRADE}")
            case "prompt" if data["disposition"] == "handled":
                del self._unseen[response["id"]]
                self.report_blocked_prompt([response["id"]], "an extension", self._notification)
            case "clear_queue":
                self._taken_back += data["steering"]
                if response.get("id") != "before-abort":
                    self._send_again()
            case "get_available_models":  # Pi lists only the providers that it has a key for.
                models = {f"{model['provider']}/{model['id']}": _efforts(model) for model in data.get("models", [])}
                self.report_models(response["id"], models, bool(models))
            case "abort":
                self._send_again()

    def _on_state(self, state: Json) -> None:
        """Warn if Pi has chosen another model or effort than was asked for, and report that it is ready."""
        model = state.get("model") or {}
        self.takes_images = "image" in model.get("input", [])
        wanted = self.plan["model"]
        effort = self.plan["effort"]
        name = f"{model.get('provider')}/{model.get('id')}"
        if wanted and wanted not in (name, model.get("id")):
            self.report_warning(f"Pi took the model {wanted} to mean {name}")
        default = None if wanted or self._resumes else self.plan["options"]["defaultModel"]
        if default and default not in (name, model.get("id")):
            self.report_warning(f"Pi cannot use your default model {default}, and took {name}")
        if effort and state["thinkingLevel"] != effort:
            self.report_warning(f"{name} has no effort {effort}, so Pi uses {state['thinkingLevel']}")
        resumed = self._resumes and state.get("messageCount") != 0
        self.report_ready(state["sessionId"], resumed, model=name if model else None, account=model.get("provider", ""))

    def _on_user_message(self, text: str) -> None:
        """Mark the message with this text as seen. If Pi has changed the text, it is taken to be the oldest one."""
        oldest = next(iter(self._unseen), "")
        message_id = next((key for key, sent in self._unseen.items() if sent == text), oldest)
        if message_id:
            del self._unseen[message_id]
            self._seen.append(message_id)
            self.report_seen(message_id)

    def _on_assistant_message(self, message: Json) -> None:
        self._last_reply = message
        self.report_text(_text_of(message))
        model = f"{message['provider']}/{message['model']}" if message.get("provider") and message.get("model") else ""
        self._count_usage(message["usage"], model=model, subagent_calls=0)

    def _count_side_usage(self, entry: Json) -> None:
        """Count the model calls of a tool, an extension or a compaction, if the entry reports any."""
        if not entry.get("usage"):
            return
        if not self._is_running and not self._unseen:
            self.unprompted.begin()
            self.unprompted.pause()
        self._count_usage(entry["usage"], model="", subagent_calls=1)

    def _count_usage(self, usage: Json, *, model: str, subagent_calls: int) -> None:
        tokens = usage["input"] + usage["cacheRead"] + usage["cacheWrite"]
        # A model without a price in its catalogue shows a cost of zero.
        cost = usage["cost"]["total"] or None
        self.report_usage(
            tokens,
            usage["cacheRead"],
            usage["output"],
            cache_write=usage["cacheWrite"],
            cost=cost,
            model=model,
            subagent_calls=subagent_calls,
        )

    def _on_settled(self, aborted: bool) -> None:
        """Report the outcome of the turn that has ended."""
        messages, self._seen = self._seen, []
        last, self._last_reply = self._last_reply, {}
        self._is_running = False
        if aborted or last.get("stopReason") == "aborted":
            self.report_interrupt(messages)
        elif last.get("stopReason") == "error":
            is_refusal = last.get("rawStopReason") in _REFUSALS
            cause = "refusal" if is_refusal else cause_of(None, last["errorMessage"])
            self.report_failure(messages, cause, last["errorMessage"], partial_reply=_text_of(last))
        elif last.get("stopReason") == "length":
            self.report_cut_reply(messages, _text_of(last))
        else:
            self.report_answer(messages, _text_of(last))
        self.unprompted.pause()
        if self._unseen:  # A steer that is still queued would wait there for the next turn.
            self.shim.write({"type": "clear_queue"})

    def _send_again(self) -> None:
        """Deliver again each message that was taken out of Pi's queue."""
        for message_id, text in list(self._unseen.items()):
            if text in self._taken_back:
                self._taken_back.remove(text)
                self.deliver(message_id, text)


def _efforts(model: Json) -> list[str]:
    """Return a model's efforts. A null in its map hides a level, and the top two exist only if it names them."""
    if not model.get("reasoning"):
        return ["off"]
    levels = dict.fromkeys(("off", "minimal", "low", "medium", "high"), "") | (model.get("thinkingLevelMap") or {})
    return [level for level, sent in levels.items() if sent is not None]


def _user_text(message: Json) -> str:
    """Return the text of a user's message, without its images."""
    content = message["content"]
    return content if isinstance(content, str) else _text_of(message)


def _text_of(message: Json) -> str:
    return "".join(part["text"] for part in message.get("content", []) if part["type"] == "text")
