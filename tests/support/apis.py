"""The steps of a script, and how each provider's API says them."""

import json
import threading
from dataclasses import dataclass, field

from fleet.manifest import COMMANDS

INPUT_TOKENS, OUTPUT_TOKENS = 100, 10


@dataclass
class Say:
    """Reply with this text, or with what this function makes of the request."""

    text: object
    # Why the reply ends early, if it does: "length" for the token limit, or "filter" for a content filter.
    stop: str = ""


@dataclass
class Shell:
    command: str


@dataclass
class Call:
    """Any one tool, by the harness's own name for it. A string is the input of a free-form tool."""

    name: str
    arguments: object
    namespace: str = ""


@dataclass
class Ours:
    """One of agent-fleet's tools, under whatever name the harness gives it.

    As a model would, the step uses the general tool if the request offers that and no tool with this name.
    """

    name: str
    arguments: dict = field(default_factory=dict)

    def call(self, request, *, namespaced=False):
        if namespaced:
            return Call(self.name, self.arguments, "mcp__fleet")
        offered = [name for name in request.tools if name and name.endswith(self.name)]
        general = [name for name in request.tools if name and name.endswith("_agent_fleet")]
        is_command = self.name.removeprefix("agent_fleet_").replace("_", " ") in COMMANDS
        if general and is_command and not offered:
            return Call(general[0], {"action": self.name, "arguments": self.arguments})
        return Call(offered[0] if offered else f"mcp__fleet__{self.name}", self.arguments)


@dataclass
class Fail:
    cause: str
    resets_at: int | None = None


@dataclass
class Reject:
    """Fail with this status and body, as one particular server words it."""

    status: int
    body: object


@dataclass
class Hold:
    """Keep the request open until `release` is set, then take the step."""

    step: object
    reached: threading.Event = field(default_factory=threading.Event)
    release: threading.Event = field(default_factory=threading.Event)


class Stall(Hold):
    """Send the first event of the step's reply, and the rest once `release` is set."""


class Messages:
    errors = {
        "auth": (401, {"type": "authentication_error", "message": "invalid x-api-key"}),
        "rate_limit": (429, {"type": "rate_limit_error", "message": "Too many requests"}),
        "plan_limit": (429, {"type": "rate_limit_error", "message": "The usage limit has been reached"}),
        "billing": (400, {"type": "invalid_request_error", "message": "Your credit balance is too low"}),
        "model": (404, {"type": "not_found_error", "message": "model: unknown"}),
        "context": (400, {"type": "invalid_request_error", "message": "prompt is too long: 9 tokens > 1 maximum"}),
        "server": (500, {"type": "api_error", "message": "Internal server error"}),
    }

    @staticmethod
    def events(step, request, number):
        if isinstance(step, Shell):
            step = Call("Bash", {"command": step.command})
        if isinstance(step, Call):
            blocks = [
                (
                    {"type": "tool_use", "id": f"toolu_{number}", "name": step.name, "input": {}},
                    {"type": "input_json_delta", "partial_json": json.dumps(step.arguments)},
                )
            ]
        else:
            texts = step.text if isinstance(step.text, list) else [step.text]
            blocks = [({"type": "text", "text": ""}, {"type": "text_delta", "text": text}) for text in texts]
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": 1}
        message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "content": [], "usage": usage}
        yield {"type": "message_start", "message": {**message, "model": request.body["model"]}}
        for index, (block, delta) in enumerate(blocks):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        reasons = {"": "end_turn", "length": "max_tokens", "filter": "refusal"}
        stop = {"stop_reason": "tool_use" if isinstance(step, Call) else reasons[step.stop]}
        yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": OUTPUT_TOKENS}}
        yield {"type": "message_stop"}


class Responses:
    errors = {
        "auth": (401, {"code": "invalid_api_key", "message": "Incorrect API key"}),
        "rate_limit": (429, {"code": "rate_limit_exceeded", "message": "Too many requests"}),
        "billing": (
            429,
            {"type": "insufficient_quota", "code": "insufficient_quota", "message": "Check your plan and billing"},
        ),
        "plan_limit": (429, {"type": "usage_limit_reached", "message": "The usage limit has been reached"}),
        "model": (404, {"code": "model_not_found", "message": "The model does not exist"}),
        "context": (400, {"code": "context_length_exceeded", "message": "Too long for the context window"}),
        "server": (500, {"code": "server_error", "message": "Internal server error"}),
    }

    @staticmethod
    def events(step, request, number):
        if isinstance(step, Shell):
            codex = Call("exec_command", {"cmd": step.command, "yield_time_ms": 30_000})
            step = Call("bash", {"command": step.command}) if "bash" in request.tools else codex
        if isinstance(step, Say):
            content = [{"type": "output_text", "text": "".join(step.text)}]
            item = {"type": "message", "role": "assistant", "id": f"msg_{number}", "content": content}
        else:
            item = {"call_id": f"call_{number}", "name": step.name}
            item |= {"namespace": step.namespace} if step.namespace else {}
            if isinstance(step.arguments, str):
                item |= {"type": "custom_tool_call", "input": step.arguments}
            else:
                item |= {"type": "function_call", "arguments": json.dumps(step.arguments)}
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
        usage["total_tokens"] = INPUT_TOKENS + OUTPUT_TOKENS
        item.setdefault("id", f"fc_{number}")
        yield {"type": "response.output_item.added", "output_index": 0, "item": {**item, "content": []}}
        if isinstance(step, Say):
            place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
            yield {"type": "response.output_text.delta", **place, "delta": "".join(step.text)}
        yield {"type": "response.output_item.done", "output_index": 0, "item": {**item, "status": "completed"}}
        response = {"id": f"resp_{number}", "status": "completed", "usage": usage}
        if isinstance(step, Say) and step.stop:
            reason = {"length": "max_output_tokens", "filter": "content_filter"}[step.stop]
            response |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
        yield {"type": f"response.{response['status']}", "response": response}


class ChatCompletions:
    errors = Responses.errors

    @staticmethod
    def events(step, request, number):
        if isinstance(step, Shell):
            tool = next((name for name in ("bash", "run_shell_command") if name in request.tools), "terminal")
            # Copilot CLI requires a description, and leaves a command running once it has waited this long.
            more = {"description": "A step", "initial_wait": 120} if "read_bash" in request.tools else {}
            step = Call(tool, {"command": step.command, **more})
        if isinstance(step, Call):
            function = {"name": step.name, "arguments": json.dumps(step.arguments)}
            delta = {"tool_calls": [{"index": 0, "id": f"call_{number}", "type": "function", "function": function}]}
        else:
            delta = {"content": "".join(step.text)}
        usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
        usage["total_tokens"] = INPUT_TOKENS + OUTPUT_TOKENS
        reasons = {"": "stop", "length": "length", "filter": "content_filter"}
        finish = "tool_calls" if isinstance(step, Call) else reasons[step.stop]
        yield {"choices": [{"index": 0, "delta": {"role": "assistant", **delta}}]}
        yield {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": usage}


class Gemini:
    errors = {
        "auth": (401, {"code": 401, "message": "API key not valid"}),
        "rate_limit": (429, {"code": 429, "message": "Too many requests"}),
        "billing": (402, {"code": 402, "message": "Payment required"}),
        "model": (404, {"code": 404, "message": "The model is not found"}),
        "context": (400, {"code": 400, "message": "The input exceeds the maximum number of tokens allowed"}),
        "server": (500, {"code": 500, "message": "Internal server error"}),
    }

    @staticmethod
    def events(step, request, number):
        if isinstance(step, Shell):
            part = {"functionCall": {"name": "run_shell_command", "args": {"command": step.command}}}
        elif isinstance(step, Call):
            part = {"functionCall": {"name": step.name.replace("mcp__fleet__", "mcp_fleet_"), "args": step.arguments}}
        else:
            part = {"text": "".join(step.text)}
        usage = {"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": OUTPUT_TOKENS}
        usage["totalTokenCount"] = INPUT_TOKENS + OUTPUT_TOKENS
        reasons = {"": "STOP", "length": "MAX_TOKENS", "filter": "SAFETY"}
        finish = reasons[step.stop if isinstance(step, Say) else ""]
        yield {
            "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": finish}],
            "usageMetadata": usage,
        }


BY_ENDING = {
    "/messages": Messages,
    "/responses": Responses,
    "/completions": ChatCompletions,
    ":streamGenerateContent": Gemini,
}
