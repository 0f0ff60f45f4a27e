"""Claude Code's stream-json protocol."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from fleet.drivers.base import Driver, Interactive, Port, as_text, cause_of
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.wire_types import Cause, Plan

_CAUSES: dict[str, Cause] = {
    "authentication_failed": "auth",
    "billing_error": "billing",
    "max_output_tokens": "cut",
    "model_not_found": "model",
    "overloaded": "server",
    "rate_limit": "rate_limit",
    "server_error": "server",
}
# Left alone, it retries a rejected key for three minutes. One retry lets a key helper run again.
_AUTH_ATTEMPTS = 2


class Protocol(Driver):
    def __init__(self, plan: Plan, port: Port) -> None:
        super().__init__(plan, port)
        self._session = plan["sessionId"] or _new_uuid()
        # A session has a transcript only after its first turn, and each flag fails on the wrong kind.
        self._resumes = port.has_state(f"projects/*/{self._session}.jsonl")
        self._open: dict[str, str] = {}
        self._has_started_message = False
        # Messages that it finished with before the turn ended, and the words of the last hook that blocked one.
        self._completed_early: list[str] = []
        self._hook_objection = ""
        # The text since the last tool call. It asks the model to go on after a cut, and reports only the last part.
        self._reply_parts: list[str] = []
        self._was_cut = False
        self._subagent_calls: set[str] = set()
        self._cause: Cause | None = None
        self._gave_up = False
        self._greeting: Json = {}
        self._limit = ""
        # The session's usage when this turn began, and how much of this turn's has been reported.
        self._before: list[float] | None = None
        self._reported = [0.0] * 4
        self._is_asking_usage = self._must_ask_usage_again = False

    def arguments(self) -> list[str]:
        arguments = ["-p", "--input-format=stream-json", "--output-format=stream-json", "--verbose"]
        return [*arguments, "--permission-prompts=none", *self._session_arguments()]

    def interactive(self) -> Interactive:
        key, instructions = self.plan["env"].get("ANTHROPIC_API_KEY", ""), self.plan["instructions"]
        settled = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": [key[-20:]], "rejected": []},
            "projects": {self.plan["cwd"]: {"hasTrustDialogAccepted": True}},
        }
        told = [f"--append-system-prompt={instructions}"] if 0 < len(instructions.encode()) < 100_000 else []
        return Interactive([*self._session_arguments(), *told], {".claude.json": settled})

    def _session_arguments(self) -> list[str]:
        # The sandbox decides what is allowed, so nothing may wait for a person.
        arguments = ["--permission-mode=bypassPermissions"]
        # Or a resumed session would replay its first instructions.
        arguments.append("--system-prompt-snapshot=off")
        arguments.append(f"--resume={self._session}" if self._resumes else f"--session-id={self._session}")
        chosen = {"model": self.plan["model"], "effort": self.plan["effort"]}
        chosen["mcp-config"] = self.plan["options"].get("mcpConfig")
        arguments += [f"--{flag}={value}" for flag, value in self.plan["options"]["flags"].items()]
        return arguments + [f"--{flag}={value}" for flag, value in chosen.items() if value]

    def starts_again(self, output: str) -> bool:
        """A crash can leave a transcript that neither flag takes."""
        if is_lost := self._resumes and not self._greeting and "No conversation found" in output:
            self._session, self._resumes = _new_uuid(), False
        return is_lost

    def start(self) -> None:
        instructions = self.plan["instructions"]
        self._control("initialize", **({"appendSystemPrompt": instructions} if instructions else {}))

    def deliver(self, message_id: str, text: str) -> None:
        uuid = _new_uuid()
        self._open[uuid] = message_id
        self.port.write({"type": "user", "uuid": uuid, "message": {"role": "user", "content": text}})

    def interrupt(self) -> None:
        self._control("interrupt")

    def describe(self, errand: str) -> None:
        models = {each["value"]: each.get("supportedEffortLevels", []) for each in self._greeting.get("models", [])}
        account = self._greeting.get("account", {})
        sources = [account.get(key) for key in ("apiKeySource", "tokenSource", "subscriptionType")]
        is_elsewhere = account.get("apiProvider", "firstParty") != "firstParty"
        self.described(errand, models, None if is_elsewhere else any(each not in (None, "none") for each in sources))

    def receive(self, message: Json) -> None:
        match message.get("type"):
            case "control_response":
                self._on_control_response(message["response"])
            case "control_request":
                refusal = {"subtype": "error", "request_id": message["request_id"], "error": "nobody is here"}
                self.port.write({"type": "control_response", "response": refusal})
            case "command_lifecycle":
                self._on_lifecycle(message["command_uuid"], message["state"])
            case "system":
                self._on_system(message)
            case "assistant" if message.get("error"):
                if not message.get("parent_tool_use_id"):
                    is_refusal = message["message"].get("stop_reason") == "refusal"
                    self._cause = "refusal" if is_refusal else _CAUSES.get(message["error"])
            case "assistant" | "user":
                self._on_content(message)
            case "rate_limit_event" if message["rate_limit_info"]["status"] == "rejected":
                self._limit = f"resetsAt {message['rate_limit_info'].get('resetsAt')}"
            case "result":
                self._on_result(message)

    def _control(self, subtype: str, *, name: str = "", **fields: str) -> None:
        request = {"subtype": subtype, **fields}
        self.port.write({"type": "control_request", "request_id": name or subtype, "request": request})

    def _on_control_response(self, response: Json) -> None:
        effort = self.plan["effort"]
        if response["request_id"] == "initialize":
            self._greeting = response.get("response") or {}
            self._check_permission_mode(self._greeting.get("current_permission_mode"))
            if self.plan["metered"]:
                self._control("get_usage", name="usage-before")
        elif response["request_id"] == "get_usage":
            self._is_asking_usage = False
            if self._must_ask_usage_again:
                self._ask_usage()
        match response["request_id"], response["subtype"]:
            case "usage-before", "success":
                self._before = _totals(response["response"]["session"]["model_usage"])
            case "get_usage", "success" if self._before:
                now = _totals(response["response"]["session"]["model_usage"])
                self._report([later - earlier for later, earlier in zip(now, self._before, strict=True)])
            case "initialize", "error":
                self.cannot_start(as_text(response.get("error")))
            case "initialize", _ if effort:
                self._control("get_settings")
            case "initialize" | "get_settings", _:
                # It lowers or drops an effort that the model lacks, and says so nowhere else.
                applied = (response.get("response") or {}).get("applied")
                if applied and applied["effort"] != effort:
                    self.warn(
                        f"{applied['model']} has no effort {effort}, so it runs with {applied['effort'] or 'none'}"
                    )
                self.ready(self._session, self._resumes)

    def _check_permission_mode(self, mode: str | None) -> None:
        if mode not in (None, "bypassPermissions"):
            self.warn(
                f"Claude Code runs in the permission mode {mode}, so it is denied every edit and command that your "
                "allow rules don't cover. Remove permissions.disableBypassPermissionsMode from its settings, or add "
                "rules to permissions.allow"
            )

    def _ask_usage(self) -> None:
        """Ask for the usage so far, with one request at a time. A budget can't wait for the end of the turn."""
        self._must_ask_usage_again = self._is_asking_usage
        if self._before and not self._is_asking_usage:
            self._is_asking_usage = True
            self._control("get_usage")

    def _on_lifecycle(self, uuid: str, state: str) -> None:
        if uuid not in self._open:
            return
        if state == "started":
            self._has_started_message = True
            self.seen(self._open[uuid])
        elif state == "completed":
            self._completed_early.append(uuid)
        elif state == "cancelled":
            self.interrupted([self._open.pop(uuid)])

    def _on_system(self, message: Json) -> None:
        match message.get("subtype"):
            case "init":
                self._on_turn_started(message)
            case "task_progress":
                self._ask_usage()
            case "informational":
                text = _without_prompt(message["content"])
                self.notice(text)
                if message.get("prevent_continuation"):
                    self._hook_objection = text
            case "api_retry":
                attempt, error = message["attempt"], message.get("error")
                self.notice(f"the model request failed ({error}); retry {attempt} of {message['max_retries']}")
                if error == "authentication_failed" and attempt >= _AUTH_ATTEMPTS and not self._gave_up:
                    self._gave_up = True
                    self.interrupt()
            case "model_fallback" | "model_refusal_fallback":
                self.warn(f"fell back from {message.get('original_model')} to {message.get('fallback_model')}")
                self.uses_model(message["fallback_model"])
            case "compact_boundary":
                self.notice("the conversation was compacted")
                self._ask_usage()

    def _on_turn_started(self, init: Json) -> None:
        if not self._has_started_message:
            self.unprompted.begin()
        self.uses_model(init["model"])
        self._check_permission_mode(init.get("permissionMode"))
        for server in init.get("mcp_servers", []):
            if server["status"] in ("failed", "needs-auth"):
                self.server_failed(server["name"], f"Claude Code gives its status as {server['status']}")

    def _on_content(self, message: Json) -> None:
        content, is_assistant = message["message"]["content"], message["type"] == "assistant"
        is_own = not message.get("parent_tool_use_id")
        if is_assistant and not is_own and message["message"]["id"] not in self._subagent_calls:
            self._subagent_calls.add(message["message"]["id"])
            self.used(0, 0, 0, None, subagent_calls=1)
        if is_own and not is_assistant:
            self._was_cut = bool(message.get("isSynthetic")) and as_text(content).startswith("Output token limit hit")
            if not self._was_cut:
                self._reply_parts = []
        for block in content if isinstance(content, list) else []:
            if block["type"] == "text" and is_own and is_assistant:
                self._reply_parts.append(block["text"])
                self.said(block["text"])
            elif block["type"] == "tool_use":
                self.tool_started(block["id"], block["name"], block["input"])
                self._ask_usage()
            elif block["type"] == "tool_result":
                self.tool_ended(block["tool_use_id"], bool(block.get("is_error")), block.get("content"))
        if not is_assistant:  # Another call to the model follows.
            self._ask_usage()

    def _report(self, in_this_turn: list[float]) -> None:
        tokens_in, cached, out, cost = more = [max(0, a - b) for a, b in zip(in_this_turn, self._reported, strict=True)]
        self._reported = [a + b for a, b in zip(self._reported, more, strict=True)]
        if any(more):
            self.used(int(tokens_in), int(cached), int(out), cost or None)

    def _on_result(self, result: Json) -> None:
        # The plain totals are cumulative, and restart from zero after a kill.
        self._report(_totals(result.get("model_usage_since_last_result") or {}))
        evidence, self._limit, self._reported = self._limit, "", [0.0] * 4
        if self._before and result.get("modelUsage"):
            self._before = _totals(result["modelUsage"])
        reply, was_cut = "".join(self._reply_parts), self._was_cut
        self._reply_parts, self._was_cut, self._has_started_message, self._subagent_calls = [], False, False, set()
        for denial in result.get("permission_denials") or []:
            self.notice(f"a call to {denial.get('tool_name')} was refused")
        cause, gave_up, self._cause, self._gave_up = self._cause, self._gave_up, None, False
        # A turn may answer several messages, or none if the harness began it by itself.
        uuids = result.get("user_message_uuids") or []
        messages = [self._open.pop(uuid) for uuid in uuids if uuid in self._open]
        # A steer that a hook blocked is named by no result.
        if blocked := [self._open.pop(uuid) for uuid in self._completed_early if uuid in self._open]:
            self.prompt_blocked(blocked, "a hook", self._hook_objection)
        self._completed_early, self._hook_objection = [], ""
        ending = result.get("terminal_reason") or ""
        text = as_text(result.get("result") or result.get("errors"))
        if gave_up:
            self.failed(messages, "auth", "the provider rejected the credentials")
        elif ending.startswith("aborted"):
            self.interrupted(messages)
        elif ending == "prompt_too_long":
            self.failed(messages, "context", text)
        elif cause == "cut" and result.get("is_error"):
            self.cut(messages, reply)
        elif result.get("is_error"):  # `subtype` says "success" even then.
            cause = cause or cause_of(result.get("api_error_status"), text)
            self.failed(messages, cause, text or ending, evidence, partial_reply=reply)
        elif result.get("num_turns") == 0:  # It calls this a success, with the hook's words as the reply.
            self.prompt_blocked(messages, "a hook", _without_prompt(text))
        elif result.get("stop_reason") in ("max_tokens", "model_context_window_exceeded"):
            self.cut(messages, reply)
        else:
            self.answered(messages, reply if was_cut else text)
        self.unprompted.pause()


def _without_prompt(hook_report: str) -> str:
    """Remove the copy of our message that follows a blocking hook's words."""
    return hook_report.partition("\n\nOriginal prompt:")[0].strip()


def _totals(by_model: Json) -> list[float]:
    """Input, the cached part of that, output and cost."""
    keys = ("inputTokens", "cacheCreationInputTokens", "cacheReadInputTokens", "outputTokens", "costUSD")
    fresh, written, cached, output, cost = (sum(used.get(key) or 0 for used in by_model.values()) for key in keys)
    return [fresh + written + cached, cached, output, cost]


def _new_uuid() -> str:
    """Version 4. The `uuid` module would cost each shim memory and several milliseconds."""
    digits = os.urandom(16).hex()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-8{digits[17:20]}-{digits[20:]}"
