"""Speaks version 1 of the Agent Client Protocol."""

from __future__ import annotations

import functools
import re
from typing import TYPE_CHECKING

from fleet.drivers.causes import cause_of
from fleet.drivers.jsonrpc import RpcDriver, error_text
from fleet.drivers.shim_api import ShimApi
from fleet.wire import Json

if TYPE_CHECKING:  # Importing the types would slow the start of every shim.
    from fleet.wire_types import Cause, Plan

_VERSION = 1
_AUTH_REQUIRED = -32000
_CANCEL_SECONDS = 5
_STOP_CAUSES: dict[str, Cause] = {"max_turn_requests": "other", "refusal": "refusal"}


class Protocol(RpcDriver):
    """Drives an ACP agent with one prompt at a time, because agents differ in what they do with a second one."""

    def __init__(self, plan: Plan, shim: ShimApi) -> None:
        super().__init__(plan, shim)
        self._options = plan["options"]
        self._session = plan["sessionId"] or ""
        self._must_send_instructions = plan["instructionsChanged"]
        self._has_replayed = False
        self._message_id: str | None = None
        self._is_cancelling = False
        self._can_resume = False
        self._reply_chunks: list[str] = []
        self._tool_calls: set[str] = set()
        self._usage_so_far: Json = {}
        self._gives_costs = False
        self._cost_so_far = plan.get("costSoFar", 0.0)
        self._other_currency = ""
        self._is_open = False
        self._models: list[str] = []
        # These messages are reported as interrupted once the agent has been restarted.
        self._interrupted_by_restart: list[str] = []

    def arguments(self) -> list[str]:
        """Return the flag that chooses the model, for an agent that cannot be told over the protocol."""
        flag = self._options.get("modelFlag")
        return [flag, self.plan["model"]] if flag and self.plan["model"] else []

    def start(self) -> None:
        """Send `initialize`. This also runs after a restart."""
        self._usage_so_far = {}
        self._has_replayed = False
        self._is_open = False
        # With no capabilities of ours, the agent runs its commands itself, in the sandbox.
        self.request(
            "initialize",
            {"protocolVersion": _VERSION, "clientCapabilities": {}},
            self._open_session,
            refused=self.on_start_error,
        )

    def deliver(self, message_id: str, text: str) -> None:
        """Start a turn, with the standing instructions in front if the agent does not have them yet."""
        self._message_id = message_id
        self._reply_chunks = []
        if self._must_send_instructions and self.plan["instructions"]:  # The protocol has no system prompt.
            text = f"[Standing instructions, in place of any earlier ones]\n\n{self.plan['instructions']}\n\n{text}"
        if self._options.get("trimsPrompts") and text != text.rstrip():
            text += "\n[End of message]"
        images = [
            {"type": "image", "mimeType": image.media_type, "data": image.base64}
            for image in self.images.get(message_id, [])
        ]
        prompt = {"sessionId": self._session, "prompt": [{"type": "text", "text": text}, *images]}
        self.request("session/prompt", prompt, self._on_answer, refused=self._on_error)
        self.report_seen(message_id)

    def interrupt(self) -> None:
        """Cancel the prompt, and restart the agent if it has not ended the turn in time."""
        message_id = self._message_id

        def restart_if_stuck() -> None:
            if self._message_id == message_id:
                self._restart()

        self._is_cancelling = True
        self.notify("session/cancel", {"sessionId": self._session})
        self.shim.after(_CANCEL_SECONDS, restart_if_stuck)

    def list_models(self, request_id: str) -> None:
        """Report the models that the agent listed when its session opened."""
        self.report_models(request_id, {model: [] for model in self._models}, None)

    def on_request(self, method: str, params: Json) -> Json | None:
        """Grant a tool call's request for permission, since the sandbox decides what is allowed."""
        if method != "session/request_permission":
            return None
        self._on_tool(params["toolCall"])
        allowing = [option for option in params["options"] if option["kind"].startswith("allow")]
        if self._is_cancelling or not allowing:
            return {"outcome": {"outcome": "cancelled"}}
        allowing.sort(key=lambda option: option["kind"])  # This puts "allow_once" last.
        return {"outcome": {"outcome": "selected", "optionId": allowing[-1]["optionId"]}}

    def on_notification(self, method: str, params: Json) -> None:
        """Collect the reply, the tool calls and the cost from the session's updates."""
        if method != "session/update" or params["sessionId"] != self._session:
            return
        update = params["update"]
        if update["sessionUpdate"] == "usage_update":
            self._count_cost(update.get("cost"))
        elif self._message_id is None:  # Loading a session replays its history.
            self._has_replayed |= update["sessionUpdate"].endswith("message_chunk")
        elif update["sessionUpdate"] == "agent_message_chunk":
            self._on_chunk(update)
        elif update["sessionUpdate"] in ("tool_call", "tool_call_update"):
            self._on_tool(update)

    # Starting.

    def _open_session(self, agent: Json) -> None:
        """Take up the earlier session if the agent can, and otherwise create a new one."""
        version = agent.get("protocolVersion", _VERSION)
        if version != _VERSION:
            self.report_start_failure(
                f"it speaks version {version} of the Agent Client Protocol, and agent-fleet speaks version {_VERSION}."
                f" Install a release of the agent that speaks version {_VERSION}"
            )
            return
        capabilities = agent.get("agentCapabilities") or {}
        self.takes_images = bool((capabilities.get("promptCapabilities") or {}).get("image"))
        if self.plan["metered"] and self._options.get("omitsSubagentUsage"):
            self.report_warning("the agent does not report what its subagents use, so the budget cannot count them")
        settings = {"cwd": self.plan["cwd"], "mcpServers": self._usable_servers(capabilities)}

        def create(_: Json) -> None:
            self._must_send_instructions = True
            self._cost_so_far = 0.0
            self.request(
                "session/new",
                settings,
                lambda session: self._configure(session, resumed=False),
                refused=self.on_start_error,
            )

        def loaded(session: Json) -> None:
            # Some agents answer the load of an unknown session with an empty success.
            if session or self._has_replayed:
                self._configure(session, resumed=True)
            else:
                create(session)

        can_load = bool(capabilities.get("loadSession"))
        # An empty object declares this capability.
        has_resume = (capabilities.get("sessionCapabilities") or {}).get("resume") is not None
        self._can_resume = can_load or has_resume
        earlier = {**settings, "sessionId": self._session}
        if self._session and can_load:  # Loading comes first, because its replay shows that the history is there.
            self.request("session/load", earlier, loaded, refused=create)
        elif self._session and has_resume:
            self.request("session/resume", earlier, functools.partial(self._configure, resumed=True), refused=create)
        else:
            create({})

    def _usable_servers(self, capabilities: Json) -> list[Json]:
        """Return the MCP servers whose transport the agent supports, and warn of the others."""
        transports = {"stdio", *(name for name, has in (capabilities.get("mcpCapabilities") or {}).items() if has)}
        if self._options.get("takesHttpServers"):
            transports.add("http")
        usable = []
        for name, server in self.plan["servers"].items():
            if name in self._options.get("serversInSettings", []):
                continue
            settings = _server_settings(name, server)
            transport = settings.get("type", "stdio")
            if transport in transports:
                usable.append(settings)
            else:
                cause = f"the agent does not support MCP over {transport.upper()}. Give the server a command instead"
                self.report_server_failure(name, f"{cause}, or choose another harness")
        return usable

    def _configure(self, session: Json, *, resumed: bool) -> None:
        """Set the model and the effort in whichever way this agent offers, and then report that it is ready."""
        self._session = session.get("sessionId", self._session)
        options = {option.get("category"): option for option in session.get("configOptions") or []}
        listed = session.get("models") or {}
        model = self.plan["model"]
        calls: list[tuple[str, Json]] = []
        for category, value in (("model", model), ("thought_level", self.plan["effort"])):
            if not value or (category == "model" and self._options.get("modelFlag")):
                continue
            if category in options:
                calls.append(("session/set_config_option", {"configId": options[category]["id"], "value": value}))
            elif category == "model" and listed:
                calls.append(("session/set_model", {"modelId": value}))
            elif resumed and not options:  # The protocol lets an agent leave its options out of this answer.
                self.report_warning(f"the agent resumed without offering a way to choose {value}, and may use another")
            else:
                self.report_start_failure(f"it offers no way to choose {value}")
                return
        known = [each["modelId"] for each in listed.get("availableModels", [])]
        choices = options.get("model", {}).get("options", [])
        # A choice may be a group of choices.
        self._models = known or [each["value"] for choice in choices for each in choice.get("options", [choice])]
        # An agent may list a model with its provider, as PROVIDER:MODEL or as MODEL(PROVIDER).
        listed_form = rf"(.*:)?{re.escape(model or '')}(\(.*\))?"
        if model and known and not any(re.fullmatch(listed_form, name) for name in known):
            self.report_warning(f"the agent does not list the model {model}, and may use another")
        model = model or listed.get("currentModelId") or options.get("model", {}).get("currentValue")

        def next_call(_: Json) -> None:
            if calls:
                method, params = calls.pop(0)
                self.request(method, {"sessionId": self._session, **params}, next_call, refused=self.on_start_error)
            else:
                self._is_open = True
                self.report_ready(self._session, resumed, model=model, resumable=self._can_resume)
                if self._interrupted_by_restart:
                    self.report_interrupt(self._interrupted_by_restart)
                    self._interrupted_by_restart = []

        next_call({})

    # A turn.

    def _on_chunk(self, update: Json) -> None:
        """Add a chunk to the reply, unless it is one of the agent's own notices. Count the usage that it carries."""
        text = update["content"].get("text", "")
        pattern = self._options.get("noticePattern")
        if pattern and re.fullmatch(pattern, text):
            self.report_notice(text)
        else:
            self._reply_chunks.append(text)
        if self._options.get("usageInChunks") and (usage := (update.get("_meta") or {}).get("usage")):
            self._count_usage(usage)

    def _on_tool(self, call: Json) -> None:
        tool = call["toolCallId"]
        if call.get("rawInput") == {} and call.get("status") == "pending":
            return  # The model is still writing the call's input, which a later update brings.
        if tool not in self._tool_calls:
            self._tool_calls.add(tool)
            # The text so far was commentary. The reply is what follows the last tool call.
            self.report_text("".join(self._reply_chunks))
            self._reply_chunks = []
            self.report_tool_start(tool, call.get("kind") or "tool", call.get("rawInput") or call.get("title"))
        if call.get("status") in ("completed", "failed"):
            output = [part.get("content", part) for part in call.get("content") or []]
            self.report_tool_end(tool, call["status"] == "failed", output or call.get("rawOutput"))

    def _on_answer(self, answer: Json) -> None:
        """End the turn, and tell a real reply from a failure that the agent presents as one."""
        self._count_usage(answer.get("usage") or {})
        stop = answer.get("stopReason", "")
        reply = "".join(self._reply_chunks)
        if self._tool_calls:
            reply = reply.removeprefix(self._options.get("addedAfterTools", ""))
        pattern = self._options.get("failurePattern")
        interrupted = self._is_cancelling or stop == "cancelled"
        messages = self._end_turn()
        if interrupted:
            self.report_interrupt(messages)
        elif pattern and re.match(pattern, reply):
            self.report_failure(messages, cause_of(None, reply), reply)
        elif stop == "max_tokens" and not reply.strip():  # Some agents say this of a prompt that would not fit.
            self.report_failure(messages, "context", f"the agent stopped early: {stop}")
        elif stop == "max_tokens":
            self.report_text(reply)
            self.report_cut_reply(messages, reply)
        elif stop in _STOP_CAUSES:
            self.report_text(reply)
            self.report_failure(messages, _STOP_CAUSES[stop], f"the agent stopped early: {stop}", partial_reply=reply)
        elif self._options.get("omitsUsageIfCut") and not answer.get("usage") and reply.strip():
            self.report_text(reply)
            self.report_failure(messages, "cut", "the agent gave up before its reply was complete", partial_reply=reply)
        else:
            self._must_send_instructions = False
            self.report_text(reply)
            self.report_answer(messages, reply)

    def _on_error(self, error: Json) -> None:
        if self._is_cancelling:
            self._restart()
            return
        text = error_text(error)
        # Some agents put an HTTP status in the code, and 500 where they have none.
        code = error.get("code", 0)
        if in_details := re.search(r'"details": "([45]\d\d) ', text):  # Others begin the error's details with it.
            code = int(in_details[1])
        cause = cause_of(code if 400 <= code < 500 else None, text)
        if cause == "other":
            cause = "auth" if code == _AUTH_REQUIRED else cause_of(code)
        self.report_failure(self._end_turn(), cause, text)

    def _restart(self) -> None:
        """Restart an agent that has mishandled a cancellation, since it may never run another prompt."""
        self._interrupted_by_restart = self._end_turn()
        self.report_notice("the agent did not end its turn cleanly, so it is being restarted")
        self.forget_requests()
        self.shim.restart()

    def _end_turn(self) -> list[str]:
        """Forget the turn, and return the id of its message as a list."""
        messages = [self._message_id] if self._message_id else []
        self._message_id = None
        self._is_cancelling = False
        self._tool_calls = set()
        return messages

    def _count_usage(self, usage: Json) -> None:
        """Report a turn's usage. If the agent gives running totals, the earlier turns are subtracted."""

        def added(key: str) -> int:
            return max(0, (usage.get(key) or 0) - (self._usage_so_far.get(key) or 0))

        tokens_out = added("outputTokens")
        if self._options.get("countsThoughtsApart"):
            tokens_out += added("thoughtTokens")
        # An agent that gives costs reports them apart from the tokens, which must then not be priced a second time.
        cost = 0.0 if self._gives_costs else None
        cache_write = added("cachedWriteTokens")
        self.report_usage(
            added("inputTokens"), added("cachedReadTokens"), tokens_out, cache_write=cache_write, cost=cost
        )
        if usage and self._options.get("usageIsCumulative"):
            self._usage_so_far = usage

    def _count_cost(self, cost: Json | None) -> None:
        """Report how much the session's total cost has grown."""
        if not cost:
            return
        if cost["currency"].upper() != "USD":
            if cost["currency"] != self._other_currency:
                self._other_currency = cost["currency"]
                self.report_warning(f"the agent reports its cost in {cost['currency']}, and only dollars are counted")
            return
        total = cost["amount"]
        # A total that falls is from an agent that counts anew in each process.
        added = total - self._cost_so_far if total >= self._cost_so_far else total
        self._cost_so_far = total
        self._gives_costs = total > 0
        if added and self._is_open:  # A total that arrives while the session loads is from earlier runs.
            self.report_usage(0, 0, 0, cost=added)


def _server_settings(name: str, server: Json) -> Json:
    """Return an MCP server in the form that `session/new` takes."""

    def pairs(key: str) -> list[Json]:
        return [{"name": each, "value": value} for each, value in server.get(key, {}).items()]

    if "url" in server:
        transport = "sse" if server.get("type") == "sse" else "http"
        return {"type": transport, "name": name, "url": server["url"], "headers": pairs("headers")}
    return {"name": name, "command": server["command"], "args": server.get("args", []), "env": pairs("env")}
