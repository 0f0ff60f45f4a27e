"""Runs turns over Codex's app-server protocol, once handshake.py has opened the thread."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fleet.drivers.base import Interactive
from fleet.drivers.codex.errors import cause_of_error
from fleet.drivers.codex.handshake import Handshake, add_to_history
from fleet.drivers.jsonrpc import RpcDriver
from fleet.drivers.shim_api import ShimApi
from fleet.wire import Json

if TYPE_CHECKING:  # Importing the types would slow the start of every shim.
    from fleet.wire_types import Plan

# The sandbox decides what is allowed, so approvals are granted. Questions have nobody to go to.
_ANSWERS: dict[str, Json] = {
    "item/commandExecution/requestApproval": {"decision": "accept"},
    "item/fileChange/requestApproval": {"decision": "accept"},
    "item/permissions/requestApproval": {"permissions": {}},
    "item/tool/requestUserInput": {"answers": {}},
    "mcpServer/elicitation/request": {"action": "decline"},
}
# Codex gives this as its reason when a rule has the decision `prompt`.
_BY_RULE = "` requires approval"
# For each kind of item that is a tool call: the name to show, and the field that holds its input.
_TOOLS = {
    "collabAgentToolCall": ("agent", "prompt"),
    "commandExecution": ("shell", "command"),
    "fileChange": ("edit", "changes"),
    "imageView": ("view", "path"),
    "mcpToolCall": ("mcp", "arguments"),
    "webSearch": ("search", "query"),
}
_TOKEN_KINDS = ("inputTokens", "cachedInputTokens", "outputTokens")
_MAX_INPUT_CHARS = 2**20
# What doesn't fit goes ahead as history. Much more than this would be summarised before the model read it.
_MAX_OVERFLOW_CHARS = 2**18


class Protocol(RpcDriver):
    """Drives `codex app-server`. The conversation is one thread, and each subagent has a thread of its own."""

    def __init__(self, plan: Plan, shim: ShimApi) -> None:
        super().__init__(plan, shim)
        self.takes_images = True
        self._thread = ""
        self._turn: str | None = None
        self._limit_evidence = ""
        # Both are keyed by message id: the text that the model has yet to see, and the turn that accepted the message.
        self._unseen: dict[str, str] = {}
        self._accepted_by: dict[str, str] = {}
        # The messages that the model has seen in this turn.
        self._seen: list[str] = []
        self._reply = ""
        self._hook_objection: str | None = None
        # Both are keyed by thread: the tokens that it has used, and the turn that a subagent is running.
        self._token_totals: dict[str, Json] = {}
        self._subagent_turns: dict[str, str] = {}
        self._interrupted_subagents: set[str] = set()

    def arguments(self) -> list[str]:
        """Return the subcommand that starts the app server."""
        return ["app-server"]

    def interactive(self) -> Interactive:
        """Return the arguments that open this thread in Codex's own interface."""
        # A thread that never had a turn was never saved.
        thread = self.plan["sessionId"] or ""
        resume = ["resume", thread] if self.shim.has_state(f"sessions/*/*/*/*{thread}*") else []
        return Interactive([*resume, "--dangerously-bypass-approvals-and-sandbox"])

    def start(self) -> None:
        """Begin the handshake, which ends with an open thread."""
        Handshake(self, self._on_thread_open).begin()

    def deliver(self, message_id: str, text: str) -> None:
        """Start or steer a turn. The start of a text that is too long for one input is sent ahead as history."""
        overflow, rest = text[:-_MAX_INPUT_CHARS], text[-_MAX_INPUT_CHARS:]
        if len(overflow) > _MAX_OVERFLOW_CHARS:
            limit = _MAX_INPUT_CHARS + _MAX_OVERFLOW_CHARS
            self.report_failure(
                [message_id], "context", f"Codex cannot take a message of more than {limit:,} characters"
            )
            return
        self._unseen[message_id] = rest
        if overflow:
            add_to_history(self, self._thread, role="user", text=overflow, then=lambda: self._send(message_id))
        else:
            self._send(message_id)

    def interrupt(self) -> None:
        """Interrupt the turn, and the turns of its subagents."""
        self.request("turn/interrupt", {"threadId": self._thread, "turnId": self._turn})
        for thread, turn in self._subagent_turns.items():  # A subagent would outlive its parent's turn.
            self._interrupted_subagents.add(thread)
            self.request("turn/interrupt", {"threadId": thread, "turnId": turn})

    def seconds_to_save(self, most: float) -> float:
        """Allow almost no time. Codex saves a turn before it announces its end, and then only waits for its servers."""
        return 0.2 if self._turn else 0

    def list_models(self, request_id: str) -> None:
        """Ask Codex for its models and their efforts."""

        def listed(result: Json) -> None:
            models = {
                model["model"]: [each["reasoningEffort"] for each in model["supportedReasoningEfforts"]]
                for model in result.get("data", [])
            }
            self.report_models(request_id, models, self.plan["options"].get("hasLogin"))

        self.request("model/list", {"limit": 1000}, listed, refused=listed)

    def on_request(self, method: str, params: Json) -> Json | None:
        """Grant an approval, or decline a question. A command that a rule of the user's holds back is declined too."""
        if method == "item/commandExecution/requestApproval" and _BY_RULE in (params.get("reason") or ""):
            self.report_notice(f"a command was refused by your rules: {params['reason']}")
            return {"decision": "decline"}
        return _ANSWERS.get(method)

    def on_notification(self, method: str, params: Json) -> None:
        """Pass a notification to the handler of its method."""
        if params.get("threadId") not in (None, self._thread):
            self._on_subagent_notification(method, params)
            return
        match method:
            case "turn/started":
                self._turn = params["turn"]["id"]
                if not self._unseen:
                    self.unprompted.begin()
            case "item/started":
                self._on_item_started(params["item"])
            case "item/completed":
                self._on_item_completed(params["item"])
            case "thread/tokenUsage/updated":
                self._on_usage(params, self._turn)
            case "model/rerouted":
                self.report_warning(
                    f"the provider used {params['toModel']} in place of {params['fromModel']} ({params['reason']})"
                )
                self.report_model(params["toModel"])
            case "hook/completed":
                self._on_hook_completed(params["run"])
            case "mcpServer/startupStatus/updated" if params["status"] == "failed":
                self.report_server_failure(params["name"], params.get("error") or "Codex gives no cause")
            case "error" if params.get("willRetry"):
                self.report_notice(params["error"]["message"])
            case "account/rateLimits/updated":
                windows = [params["rateLimits"].get(name) or {} for name in ("primary", "secondary")]
                resets = [each.get("resetsAt") or 0 for each in windows if each.get("usedPercent", 0) >= 100]
                self._limit_evidence = f"resetsAt {max(resets, default=None)}"
            case "warning":
                self.report_notice(params["message"])
            case "turn/completed":
                self._on_turn_completed(params["turn"])

    def _on_subagent_notification(self, method: str, params: Json) -> None:
        thread = params["threadId"]
        match method:
            case "turn/started":
                self._subagent_turns[thread] = params["turn"]["id"]
                if not self._turn:
                    self.unprompted.begin()
            case "thread/tokenUsage/updated":
                self._on_usage(params, self._subagent_turns.get(thread))
            case "turn/completed":
                self._subagent_turns.pop(thread, None)
                self._interrupted_subagents.discard(thread)
                if params["turn"]["status"] == "interrupted":
                    self.request("thread/backgroundTerminals/clean", {"threadId": thread})
                self._pause_if_quiet()

    def _pause_if_quiet(self) -> None:
        if not self._turn and not self._subagent_turns:
            self.unprompted.pause()

    def _on_hook_completed(self, run: Json) -> None:
        words = " ".join(entry["text"] for entry in run["entries"])
        if run["eventName"] == "userPromptSubmit" and run["status"] in ("blocked", "stopped"):
            self._hook_objection = words
        elif run["status"] == "failed":
            self.report_warning(f"a {run['eventName']} hook failed: {words}")

    def _on_thread_open(self, result: Json, resumed: bool) -> None:
        self._thread = result["thread"]["id"]
        if not resumed:
            self._token_totals[self._thread] = dict.fromkeys(_TOKEN_KINDS, 0)
        self.report_ready(self._thread, resumed, model=result["model"])

    def _send(self, message_id: str) -> None:
        def accepted(result: Json) -> None:
            self._accepted_by[message_id] = result["turn"]["id"]

        def refused(error: Json) -> None:
            if self._turn:  # This kind of turn can't be steered, so try again when it ends.
                self._accepted_by[message_id] = self._turn
            else:
                del self._unseen[message_id]
                self.report_failure([message_id], "other", error.get("message", "Codex refused the message"))

        # During a turn, `turn/start` steers it. Unlike `turn/steer`, it can't lose a race with the turn's end.
        params: Json = {"threadId": self._thread, "clientUserMessageId": message_id, "effort": self.plan["effort"]}
        params["input"] = [{"type": "text", "text": self._unseen[message_id]}]
        params["input"] += [{"type": "localImage", "path": image.path} for image in self.images.get(message_id, [])]
        self.request("turn/start", params, accepted, refused=refused)

    def _on_item_started(self, item: Json) -> None:
        if item["type"] == "userMessage" and item.get("clientId") in self._unseen:
            del self._unseen[item["clientId"]]
            self._seen.append(item["clientId"])
            self._reply = ""
            self.report_seen(item["clientId"])
        elif item["type"] in _TOOLS:
            name, field = _TOOLS[item["type"]]
            tool_input = " ".join(change["path"] for change in item[field]) if name == "edit" else item.get(field)
            self._reply = ""  # What came before a tool call was commentary, and must not pass for the answer.
            self.report_tool_start(item["id"], item.get("tool") or name, tool_input)

    def _on_item_completed(self, item: Json) -> None:
        if item["type"] == "agentMessage":
            self._reply = item["text"]
            self.report_text(item["text"])
        elif item["type"] == "contextCompaction":
            self.report_notice("the conversation was compacted")
        elif item["type"] in _TOOLS:
            output = item.get("aggregatedOutput") or item.get("error") or item.get("result")
            self.report_tool_end(item["id"], item.get("status") in ("failed", "declined"), output)

    def _on_usage(self, params: Json, running_turn: str | None) -> None:
        """Report the tokens that a thread has used since its last notification."""
        # The total spans earlier runs, and is announced again after a resume and after a failed request.
        thread = params["threadId"]
        usage = params["tokenUsage"]
        before = self._token_totals.get(thread)
        self._token_totals[thread] = usage["total"]
        if before:
            counts = [max(0, usage["total"][kind] - before[kind]) for kind in _TOKEN_KINDS]
        elif params.get("turnId") == running_turn:
            counts = [usage["last"][kind] for kind in _TOKEN_KINDS]
        else:
            return
        if any(counts):
            tokens_in, cached, tokens_out = counts
            self.report_usage(tokens_in, cached, tokens_out, subagent_calls=int(thread != self._thread))

    def _on_turn_completed(self, turn: Json) -> None:
        """Report the turn's outcome, and send again each steer that it accepted but never read."""
        messages, self._seen = self._seen, []
        reply, self._reply = self._reply, ""
        objection, self._hook_objection = self._hook_objection, None
        self._turn = None
        accepted = [message for message, turn_id in self._accepted_by.items() if turn_id == turn["id"]]
        for message in accepted:
            del self._accepted_by[message]
        dropped = [message for message in accepted if message in self._unseen]
        if not messages:  # The turn ended before it read anything, and so would another try.
            messages, dropped = dropped, []
            for message in messages:
                del self._unseen[message]

        def finish(_: Json) -> None:
            if messages and self._subagent_turns.keys() - self._interrupted_subagents:
                self.unprompted.begin()  # This comes first, so that the worker never seems idle while they run.
            error = turn.get("error") or {}
            if turn["status"] == "completed" and objection is not None and not reply:
                self.report_blocked_prompt(messages, "a hook", objection)
            elif turn["status"] == "completed":
                self.report_answer(messages, reply)
            elif turn["status"] == "interrupted":
                self.report_interrupt(messages)
            elif "reason: max_output_tokens" in error.get("message", ""):
                self.report_cut_reply(messages, reply)
            else:
                text = error.get("message") or "the turn failed"
                self.report_failure(
                    messages, cause_of_error(error), text, evidence=self._limit_evidence, partial_reply=reply
                )
            self._pause_if_quiet()
            for message in dropped:  # Codex forgets a steer that the model had not yet seen.
                self._send(message)

        if turn["status"] == "interrupted":  # An interrupt leaves the running command alive.
            self.request("thread/backgroundTerminals/clean", {"threadId": self._thread}, finish, refused=finish)
        else:
            finish({})
