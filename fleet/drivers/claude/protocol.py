"""Speaks Claude Code's stream-json protocol."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from fleet.drivers.base import Driver, Interactive, as_text
from fleet.drivers.causes import cause_of
from fleet.drivers.shim_api import ShimApi
from fleet.wire import Json

if TYPE_CHECKING:  # Importing the types would slow the start of every shim.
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
_USAGE_KEYS = ("inputTokens", "cacheCreationInputTokens", "cacheReadInputTokens", "outputTokens", "costUSD")
# Left alone, Claude Code retries a rejected key for three minutes. One retry lets a key helper run again.
_AUTH_ATTEMPTS = 2
# Linux refuses a single argument of more than 128 KiB.
_MAX_ARGUMENT_BYTES = 100_000


class Protocol(Driver):
    """Drives `claude -p`, which takes messages and control requests on its standard input."""

    def __init__(self, plan: Plan, shim: ShimApi) -> None:
        super().__init__(plan, shim)
        self.takes_images = True
        self._session = plan["sessionId"] or _new_uuid()
        # A session has a transcript only after its first turn, and each flag fails on the wrong kind.
        self._resumes = shim.has_state(f"projects/*/{self._session}.jsonl")
        # Our messages that have no result yet, by the UUIDs that Claude Code knows them by.
        self._pending: dict[str, str] = {}
        self._has_started_message = False
        # Messages that were completed before the turn ended, and the words of the last hook that blocked one.
        self._completed_early: list[str] = []
        self._hook_objection = ""
        # The text since the last tool call. Claude Code continues a cut reply, but reports only its end.
        self._reply_parts: list[str] = []
        self._was_cut = False
        self._subagent_calls: set[str] = set()
        self._cause: Cause | None = None
        self._gave_up_on_auth = False
        self._handshake: Json = {}
        self._limit_evidence = ""
        # Both are keyed by model: the session's usage when this turn began, and the usage reported in this turn.
        self._usage_before_turn: Json | None = None
        self._usage_reported: dict[str, list[float]] = {}
        self._is_asking_usage = False
        self._must_ask_usage_again = False

    def arguments(self) -> list[str]:
        """Return the flags for a headless session that reads and writes JSON."""
        arguments = ["-p", "--input-format=stream-json", "--output-format=stream-json", "--verbose"]
        arguments.append("--include-hook-events")  # Otherwise nothing would tell us that a hook has failed.
        return [*arguments, "--permission-prompts=none", *self._session_arguments()]

    def interactive(self) -> Interactive:
        """Return the flags that open this session, and the answers to Claude Code's first-run questions."""
        key = self.plan["env"].get("ANTHROPIC_API_KEY", "")
        answers = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": [key[-20:]], "rejected": []},
            "projects": {self.plan["cwd"]: {"hasTrustDialogAccepted": True}},
        }
        arguments = self._session_arguments()
        instructions = self.plan["instructions"]
        if 0 < len(instructions.encode()) < _MAX_ARGUMENT_BYTES:
            arguments.append(f"--append-system-prompt={instructions}")
        return Interactive(arguments, {".claude.json": answers})

    def _session_arguments(self) -> list[str]:
        # The sandbox decides what is allowed, so nothing may wait for a person.
        arguments = ["--permission-mode=bypassPermissions"]
        # Otherwise a resumed session would replay its first instructions.
        arguments.append("--system-prompt-snapshot=off")
        arguments.append(f"--resume={self._session}" if self._resumes else f"--session-id={self._session}")
        arguments += [f"--{flag}={value}" for flag, value in self.plan["options"]["flags"].items()]
        optional = {
            "model": self.plan["model"],
            "effort": self.plan["effort"],
            "mcp-config": self.plan["options"].get("mcpConfig"),
        }
        return arguments + [f"--{flag}={value}" for flag, value in optional.items() if value]

    def should_restart(self, output: str) -> bool:
        """Start a new session if a crash has left a transcript that neither `--resume` nor `--session-id` takes."""
        is_lost = self._resumes and not self._handshake and "No conversation found" in output
        if is_lost:
            self._session = _new_uuid()
            self._resumes = False
        return is_lost

    def start(self) -> None:
        """Send the `initialize` request, which carries the standing instructions."""
        instructions = self.plan["instructions"]
        self._send_control("initialize", **({"appendSystemPrompt": instructions} if instructions else {}))

    def deliver(self, message_id: str, text: str) -> None:
        """Send a user message. During a turn, Claude Code takes it as a steer."""
        uuid = _new_uuid()
        self._pending[uuid] = message_id
        images = [
            {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.base64}}
            for image in self.images.get(message_id, [])
        ]
        content = [*images, {"type": "text", "text": text}] if images else text
        self.shim.write({"type": "user", "uuid": uuid, "message": {"role": "user", "content": content}})

    def interrupt(self) -> None:
        """Send the `interrupt` request."""
        self._send_control("interrupt")

    def exits_sooner_without_relay(self) -> bool:
        """Return True, because Claude Code waits at least 50 ms for each MCP server that it has to stop itself."""
        return True

    def list_models(self, request_id: str) -> None:
        """Report the models and the login that the answer to `initialize` described."""
        models = {each["value"]: each.get("supportedEffortLevels", []) for each in self._handshake.get("models", [])}
        account = self._handshake.get("account", {})
        sources = [account.get(key) for key in ("apiKeySource", "tokenSource", "subscriptionType")]
        has_login = None  # A cloud's login is not reported.
        if account.get("apiProvider", "firstParty") == "firstParty":
            has_login = any(source not in (None, "none") for source in sources)
        self.report_models(request_id, models, has_login)

    def receive(self, message: Json) -> None:
        """Pass a message from Claude Code to the handler of its type."""
        match message.get("type"):
            case "control_response":
                self._on_control_response(message["response"])
            case "control_request":
                refusal = {"subtype": "error", "request_id": message["request_id"], "error": "nobody is here"}
                self.shim.write({"type": "control_response", "response": refusal})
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
                self._limit_evidence = f"resetsAt {message['rate_limit_info'].get('resetsAt')}"
            case "result":
                self._on_result(message)

    def _send_control(self, subtype: str, *, name: str = "", **fields: str) -> None:
        """Send a control request. Its answer comes back under `name`, or else under the subtype."""
        request = {"subtype": subtype, **fields}
        self.shim.write({"type": "control_request", "request_id": name or subtype, "request": request})

    def _on_control_response(self, response: Json) -> None:
        """Take the next step of the handshake, or count the usage that we asked for."""
        effort = self.plan["effort"]
        if response["request_id"] == "initialize":
            self._handshake = response.get("response") or {}
            self._check_permission_mode(self._handshake.get("current_permission_mode"))
            if self.plan["metered"]:
                self._send_control("get_usage", name="usage-before")
        elif response["request_id"] == "get_usage":
            self._is_asking_usage = False
            if self._must_ask_usage_again:
                self._ask_usage()
        match response["request_id"], response["subtype"]:
            case "usage-before", "success":
                self._usage_before_turn = response["response"]["session"]["model_usage"]
            case "get_usage", "success" if self._usage_before_turn is not None:
                self._report_turn_usage(response["response"]["session"]["model_usage"], self._usage_before_turn)
            case "initialize", "error":
                self.report_start_failure(as_text(response.get("error")))
            case "initialize", _ if effort:
                self._send_control("get_settings")
            case "initialize" | "get_settings", _:
                # Claude Code lowers or drops an effort that the model lacks, and says so nowhere else.
                applied = (response.get("response") or {}).get("applied")
                if applied and applied["effort"] != effort:
                    self.report_warning(
                        f"{applied['model']} has no effort {effort}, so it runs with {applied['effort'] or 'none'}"
                    )
                self.report_ready(self._session, self._resumes)

    def _check_permission_mode(self, mode: str | None) -> None:
        if mode not in (None, "bypassPermissions"):
            self.report_warning(
                f"Claude Code runs in the permission mode {mode}, so it is denied every edit and command that your "
                "allow rules don't cover. Remove permissions.disableBypassPermissionsMode from its settings, or add "
                "rules to permissions.allow"
            )

    def _ask_usage(self) -> None:
        """Ask for the usage so far, with one request at a time. A budget can't wait for the end of the turn."""
        self._must_ask_usage_again = self._is_asking_usage
        if self._usage_before_turn is not None and not self._is_asking_usage:
            self._is_asking_usage = True
            self._send_control("get_usage")

    def _on_lifecycle(self, uuid: str, state: str) -> None:
        """Follow one of our messages as Claude Code starts, completes or cancels it."""
        if uuid not in self._pending:
            return
        if state == "started":
            self._has_started_message = True
            self.report_seen(self._pending[uuid])
        elif state == "completed":
            self._completed_early.append(uuid)
        elif state == "cancelled":
            self.report_interrupt([self._pending.pop(uuid)])

    def _on_system(self, message: Json) -> None:
        match message.get("subtype"):
            case "init":
                self._on_turn_started(message)
            case "task_progress":
                self._ask_usage()
            case "informational":
                text = _without_prompt(message["content"])
                self.report_notice(text)
                if message.get("prevent_continuation"):
                    self._hook_objection = text
            # Status 2 is how a hook refuses. After any other failure, Claude Code goes on as if there were no hook.
            case "hook_response" if message.get("outcome") == "error" and message.get("exit_code") != 2:
                cause = as_text(message.get("output")).strip() or f"exit status {message.get('exit_code')}"
                self.report_warning(f"a {message.get('hook_event')} hook failed, and was ignored: {cause}")
            case "api_retry":
                attempt, error = message["attempt"], message.get("error")
                self.report_notice(f"the model request failed ({error}); retry {attempt} of {message['max_retries']}")
                if error == "authentication_failed" and attempt >= _AUTH_ATTEMPTS and not self._gave_up_on_auth:
                    self._gave_up_on_auth = True
                    self.interrupt()
            case "model_fallback" | "model_refusal_fallback":
                self.report_warning(
                    f"fell back from {message.get('original_model')} to {message.get('fallback_model')}"
                )
                self.report_model(message["fallback_model"])
            case "compact_boundary":
                self.report_notice("the conversation was compacted")
                self._ask_usage()

    def _on_turn_started(self, init: Json) -> None:
        if not self._has_started_message:
            self.unprompted.begin()
        self.report_model(init["model"])
        self._check_permission_mode(init.get("permissionMode"))
        for server in init.get("mcp_servers", []):
            if server["status"] in ("failed", "needs-auth"):
                self.report_server_failure(server["name"], f"Claude Code gives its status as {server['status']}")

    def _on_content(self, message: Json) -> None:
        """Report the text and the tool calls in a message of the main agent or of a subagent."""
        content = message["message"]["content"]
        is_assistant = message["type"] == "assistant"
        is_main_agent = not message.get("parent_tool_use_id")
        if is_assistant and not is_main_agent and message["message"]["id"] not in self._subagent_calls:
            self._subagent_calls.add(message["message"]["id"])
            self.report_usage(0, 0, 0, subagent_calls=1)
        if is_main_agent and not is_assistant:
            self._was_cut = bool(message.get("isSynthetic")) and as_text(content).startswith("Output token limit hit")
            if not self._was_cut:
                self._reply_parts = []
        for block in content if isinstance(content, list) else []:
            if block["type"] == "text" and is_main_agent and is_assistant:
                self._reply_parts.append(block["text"])
                self.report_text(block["text"])
            elif block["type"] == "tool_use":
                self.report_tool_start(block["id"], block["name"], block["input"])
                self._ask_usage()
            elif block["type"] == "tool_result":
                self.report_tool_end(block["tool_use_id"], bool(block.get("is_error")), block.get("content"))
        if not is_assistant:  # Another call to the model follows.
            self._ask_usage()

    def _report_turn_usage(self, by_model: Json, before_turn: Json) -> None:
        """Report the part of this turn's usage that has not been reported yet, for each model."""
        for model, used in by_model.items():
            before = before_turn.get(model, {})
            in_turn = [(used.get(key) or 0) - (before.get(key) or 0) for key in _USAGE_KEYS]
            reported = self._usage_reported.get(model, [0.0] * len(_USAGE_KEYS))
            self._usage_reported[model] = list(map(max, in_turn, reported))
            new = [max(0, total - earlier) for total, earlier in zip(in_turn, reported, strict=True)]
            if any(new):
                fresh, written, cached, output = map(int, new[:-1])
                self.report_usage(
                    fresh + written + cached,
                    cached,
                    output,
                    cache_write=written,
                    cost=new[-1] or None,
                    model=model,
                    assumes_vendor=True,
                )

    def _on_result(self, result: Json) -> None:
        """End the turn: report its usage and its outcome, and reset what was kept for it."""
        # The plain totals are cumulative, and restart from zero after a kill.
        self._report_turn_usage(result.get("model_usage_since_last_result") or {}, before_turn={})
        self._usage_reported = {}
        evidence, self._limit_evidence = self._limit_evidence, ""
        if self._usage_before_turn is not None and result.get("modelUsage"):
            self._usage_before_turn = result["modelUsage"]
        reply = "".join(self._reply_parts)
        was_cut = self._was_cut
        self._reply_parts = []
        self._was_cut = False
        self._has_started_message = False
        self._subagent_calls = set()
        for denial in result.get("permission_denials") or []:
            self.report_notice(f"a call to {denial.get('tool_name')} was refused")
        cause, self._cause = self._cause, None
        gave_up, self._gave_up_on_auth = self._gave_up_on_auth, False
        # A turn may answer several messages, or none if the harness began it by itself.
        uuids = result.get("user_message_uuids") or []
        messages = [self._pending.pop(uuid) for uuid in uuids if uuid in self._pending]
        # A steer that a hook blocked is named by no result.
        if blocked := [self._pending.pop(uuid) for uuid in self._completed_early if uuid in self._pending]:
            self.report_blocked_prompt(blocked, "a hook", self._hook_objection)
        self._completed_early = []
        self._hook_objection = ""
        ending = result.get("terminal_reason") or ""
        text = as_text(result.get("result") or result.get("errors"))
        if gave_up:
            self.report_failure(messages, "auth", "the provider rejected the credentials")
        elif ending.startswith("aborted"):
            self.report_interrupt(messages)
        elif ending == "prompt_too_long":
            self.report_failure(messages, "context", text)
        elif cause == "cut" and result.get("is_error"):
            self.report_cut_reply(messages, reply)
        elif result.get("is_error"):  # `subtype` says "success" even then.
            cause = cause or cause_of(result.get("api_error_status"), text)
            self.report_failure(messages, cause, text or ending, evidence=evidence, partial_reply=reply)
        elif result.get("num_turns") == 0:  # Claude Code calls this a success, with the hook's words as the reply.
            self.report_blocked_prompt(messages, "a hook", _without_prompt(text))
        elif result.get("stop_reason") in ("max_tokens", "model_context_window_exceeded"):
            self.report_cut_reply(messages, reply)
        else:
            self.report_answer(messages, reply if was_cut else text)
        self.unprompted.pause()


def _without_prompt(hook_report: str) -> str:
    """Remove the copy of our message that follows a blocking hook's words."""
    return hook_report.partition("\n\nOriginal prompt:")[0].strip()


def _new_uuid() -> str:
    """Return a random UUID of version 4. The `uuid` module would cost each shim memory and several milliseconds."""
    digits = os.urandom(16).hex()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-8{digits[17:20]}-{digits[20:]}"
