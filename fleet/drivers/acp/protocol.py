"""The Agent Client Protocol, version 1."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from fleet.drivers.base import Port, cause_of
from fleet.drivers.jsonrpc import RpcDriver, describe
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.wire_types import Cause, Plan

_AUTH_REQUIRED = -32000
_CANCEL_SECONDS = 5
_STOP_CAUSES: dict[str, Cause] = {"max_turn_requests": "other", "refusal": "refusal"}


class Protocol(RpcDriver):
    """One prompt is in flight at a time: on a second one, agents steer, queue or cancel, each as it likes."""

    def __init__(self, plan: Plan, port: Port) -> None:
        super().__init__(plan, port)
        self._session = plan["sessionId"] or ""
        self._owes_instructions = plan["instructionsChanged"]
        self._replayed = False
        self._message: str | None = None
        self._cancelling = self._can_load = False
        self._chunks: list[str] = []
        self._tools: set[str] = set()
        self._counted: Json = {}
        self._models: list[str] = []
        # Interrupted, and reported as such once the agent has been restarted.
        self._cut_short: list[str] = []

    def arguments(self) -> list[str]:
        flag = self.plan["options"].get("modelFlag")
        return [flag, self.plan["model"]] if flag and self.plan["model"] else []

    def start(self) -> None:
        self._counted, self._replayed = {}, False
        # With no capabilities of ours, the agent runs its commands itself, in the sandbox.
        self.request("initialize", {"protocolVersion": 1, "clientCapabilities": {}}, self._open, self.refuse_start)

    def deliver(self, message_id: str, text: str) -> None:
        self._message, self._chunks = message_id, []
        if self._owes_instructions and self.plan["instructions"]:  # The protocol has no system prompt.
            text = f"[Standing instructions, in place of any earlier ones]\n\n{self.plan['instructions']}\n\n{text}"
        if self.plan["options"].get("trimsPrompts") and text != text.rstrip():
            text += "\n[End of message]"
        prompt = {"sessionId": self._session, "prompt": [{"type": "text", "text": text}]}
        self.request("session/prompt", prompt, self._on_answer, self._on_error)
        self.seen(message_id)

    def interrupt(self) -> None:
        message = self._message
        self._cancelling = True
        self.notify("session/cancel", {"sessionId": self._session})
        self.port.after(_CANCEL_SECONDS, lambda: self._restart() if self._message == message else None)

    def describe(self, errand: str) -> None:
        self.described(errand, {model: [] for model in self._models}, None)

    def on_request(self, method: str, params: Json) -> Json | None:
        if method != "session/request_permission":
            return None
        self._on_tool(params["toolCall"])
        allowing = sorted((o for o in params["options"] if o["kind"].startswith("allow")), key=lambda o: o["kind"])
        if self._cancelling or not allowing:
            return {"outcome": {"outcome": "cancelled"}}
        return {"outcome": {"outcome": "selected", "optionId": allowing[-1]["optionId"]}}  # "allow_once" sorts last.

    def on_notification(self, method: str, params: Json) -> None:
        if method != "session/update" or params["sessionId"] != self._session:
            return
        update = params["update"]
        if self._message is None:  # Loading a session replays its history.
            self._replayed |= update["sessionUpdate"].endswith("message_chunk")
        elif update["sessionUpdate"] == "agent_message_chunk":
            self._chunks.append(update["content"].get("text", ""))
        elif update["sessionUpdate"] in ("tool_call", "tool_call_update"):
            self._on_tool(update)

    # Starting.

    def _open(self, agent: Json) -> None:
        if self.plan["metered"] and self.plan["options"].get("omitsSubagentUsage"):
            self.warn("the agent does not report what its subagents use, so the budget cannot count them")
        servers = [_server(name, server) for name, server in self.plan["servers"].items()]
        place = {"cwd": self.plan["cwd"], "mcpServers": servers}

        def create(_: Json) -> None:
            self._owes_instructions = True
            self.request("session/new", place, lambda session: self._configure(session, False), self.refuse_start)

        def loaded(session: Json) -> None:
            # Some agents answer the load of an unknown session with an empty success.
            if session or self._replayed:
                self._configure(session, True)
            else:
                create(session)

        self._can_load = bool(agent.get("agentCapabilities", {}).get("loadSession"))
        if self._session and self._can_load:
            self.request("session/load", {**place, "sessionId": self._session}, loaded, create)
        else:
            create({})

    def _configure(self, session: Json, resumed: bool) -> None:
        """Set the model and the effort, in whichever way this agent offers."""
        self._session = session.get("sessionId", self._session)
        options = {option.get("category"): option for option in session.get("configOptions") or []}
        listed = session.get("models") or {}
        model, effort = self.plan["model"], self.plan["effort"]
        calls: list[tuple[str, Json]] = []
        for category, value in (("model", model), ("thought_level", effort)):
            if not value or (category == "model" and self.plan["options"].get("modelFlag")):
                continue
            if category in options:
                calls.append(("session/set_config_option", {"configId": options[category]["id"], "value": value}))
            elif category == "model" and listed:
                calls.append(("session/set_model", {"modelId": value}))
            else:
                self.cannot_start(f"it offers no way to choose {value}")
                return
        known = [each["modelId"] for each in listed.get("availableModels", [])]
        choices = options.get("model", {}).get("options", [])
        self._models = known or [choice["value"] for choice in choices if "value" in choice]
        if model and known and not any(name == model or name.endswith(f":{model}") for name in known):
            self.warn(f"the agent does not list the model {model}, and may use another")
        model = model or listed.get("currentModelId") or options.get("model", {}).get("currentValue")

        def next_call(_: Json) -> None:
            if calls:
                method, params = calls.pop(0)
                self.request(method, {"sessionId": self._session, **params}, next_call, self.refuse_start)
            else:
                self.ready(self._session, resumed, model=model, resumable=self._can_load)
                if self._cut_short:
                    self.interrupted(self._cut_short)
                    self._cut_short = []

        next_call({})

    # A turn.

    def _on_tool(self, call: Json) -> None:
        tool = call["toolCallId"]
        if tool not in self._tools:
            self._tools.add(tool)
            self.said("".join(self._chunks))  # Commentary: the reply is what follows the last tool call.
            self._chunks = []
            self.tool_started(tool, call.get("kind") or "tool", call.get("rawInput") or call.get("title"))
        if call.get("status") in ("completed", "failed"):
            output = [part.get("content", part) for part in call.get("content") or []]
            self.tool_ended(tool, call["status"] == "failed", output or call.get("rawOutput"))

    def _on_answer(self, answer: Json) -> None:
        self._count(answer.get("usage") or {})
        stop, reply = answer.get("stopReason", ""), "".join(self._chunks)
        if self._tools:
            reply = reply.removeprefix(self.plan["options"].get("addedAfterTools", ""))
        pattern = self.plan["options"].get("failurePattern")
        interrupted = self._cancelling or stop == "cancelled"
        messages = self._end_turn()
        if interrupted:
            self.interrupted(messages)
        elif pattern and re.match(pattern, reply):
            self.failed(messages, cause_of(None, reply), reply)
        elif stop == "max_tokens" and not reply.strip():  # Gemini CLI says this of a prompt that would not fit.
            self.failed(messages, "context", f"the agent stopped early: {stop}")
        elif stop == "max_tokens":
            self.said(reply)
            self.cut(messages, reply)
        elif stop in _STOP_CAUSES:
            self.said(reply)
            self.failed(messages, _STOP_CAUSES[stop], f"the agent stopped early: {stop}", partial_reply=reply)
        elif self.plan["options"].get("omitsUsageIfCut") and not answer.get("usage") and reply.strip():
            self.said(reply)
            self.failed(messages, "cut", "the agent gave up before its reply was complete", partial_reply=reply)
        else:
            self._owes_instructions = False
            self.said(reply)
            self.answered(messages, reply)

    def _on_error(self, error: Json) -> None:
        if self._cancelling:
            self._restart()
            return
        # Some put an HTTP status in the code, and 500 where they have none.
        code, text = error.get("code", 0), describe(error)
        cause = cause_of(code if 400 <= code < 500 else None, text)
        if cause == "other":
            cause = "auth" if code == _AUTH_REQUIRED else cause_of(code)
        self.failed(self._end_turn(), cause, text)

    def _restart(self) -> None:
        """An agent that fumbles a cancel may never run another prompt."""
        self._cut_short = self._end_turn()
        self.notice("the agent did not end its turn cleanly, so it is being restarted")
        self.forget_requests()
        self.port.restart()

    def _end_turn(self) -> list[str]:
        messages = [self._message] if self._message else []
        self._message, self._cancelling, self._tools = None, False, set()
        return messages

    def _count(self, usage: Json) -> None:
        keys = ("inputTokens", "cachedReadTokens", "outputTokens", "thoughtTokens")
        fresh, cached, output, thought = (max(0, (usage.get(key) or 0) - (self._counted.get(key) or 0)) for key in keys)
        if self.plan["options"].get("countsThoughtsApart"):
            output += thought
        self.used(fresh, cached, output, None)
        if usage and self.plan["options"].get("usageIsCumulative"):
            self._counted = usage


def _server(name: str, server: Json) -> Json:
    def pairs(key: str) -> list[Json]:
        return [{"name": each, "value": value} for each, value in server.get(key, {}).items()]

    if "url" in server:
        return {"type": "http", "name": name, "url": server["url"], "headers": pairs("headers")}
    return {"name": name, "command": server["command"], "args": server.get("args", []), "env": pairs("env")}
