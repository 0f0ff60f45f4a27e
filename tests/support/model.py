"""A scripted model on loopback, for the Anthropic Messages and OpenAI Responses APIs.

`model.script(Shell("ls"), Say("done"))` returns a tag. A request whose newest tag is that one gets the
script's next step, and the last step repeats.
"""

import contextlib
import itertools
import json
import re
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TAG = re.compile(r"script-\d+-tag")
INPUT_TOKENS, OUTPUT_TOKENS = 100, 10


@dataclass
class Say:
    """Reply with this text, or with what this function makes of the request."""

    text: object


@dataclass
class Shell:
    command: str


@dataclass
class Call:
    """Any one tool, by the harness's own name for it. A string is the input of a free-form tool."""

    name: str
    arguments: object


@dataclass
class Fail:
    cause: str


@dataclass
class Hold:
    """Keep the request open until `release` is set, then take the step."""

    step: object
    reached: threading.Event = field(default_factory=threading.Event)
    release: threading.Event = field(default_factory=threading.Event)


@dataclass
class Request:
    path: str
    headers: dict
    body: dict
    at: float

    @property
    def text(self):
        """Every string in the request, in order."""
        return "\n".join(strings(self.body))

    @property
    def conversation(self):
        return self.body.get("messages") or self.body["input"]

    @property
    def key(self):
        return self.headers.get("x-api-key") or self.headers.get("authorization", "").removeprefix("Bearer ")

    @property
    def effort(self):
        return (self.body.get("output_config") or self.body.get("reasoning") or {}).get("effort")

    @property
    def tool_output(self):
        """What the latest tool call printed."""
        outputs = []
        for entry in self.conversation:
            content = entry.get("content")
            for part in content if isinstance(content, list) else [entry]:
                if part.get("type") == "tool_result":
                    outputs.append(part["content"])
                elif part.get("type", "").endswith("call_output"):
                    outputs.append(part["output"])
        latest = outputs[-1]
        return latest if isinstance(latest, str) else "".join(part.get("text", "") for part in latest)


def strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings(item)


class ScriptedModel(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        # While this names a cause, every request fails with it, a harness's own side requests too.
        self.failing = None
        self.numbers = itertools.count(1)
        self._scripts = {}
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def script(self, *steps):
        tag = f"script-{next(self.numbers)}-tag"
        self._scripts[tag] = list(steps)
        return tag

    def next_step(self, request):
        tags = TAG.findall("\n".join(strings(request.conversation)))
        with self._lock:
            self.requests.append(request)
            if self.failing:
                return Fail(self.failing)
            steps = self._scripts[tags[-1]] if tags else [Say("no script")]
            return steps.pop(0) if len(steps) > 1 else steps[0]

    def close(self):
        self.shutdown()
        self.socket.close()


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.respond(404, "{}")

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["content-length"]))
        api = APIS.get(self.path.partition("?")[0].rpartition("/")[2])
        if api is None:
            return self.respond(404, "{}")
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.path, headers, json.loads(raw), time.perf_counter())
        step = self.server.next_step(request)
        if isinstance(step, Hold):
            step.reached.set()
            step.release.wait(120)
            step = step.step
        if isinstance(step, Fail):
            status, error = api.errors[step.cause]
            return self.respond(status, json.dumps({"type": "error", "error": error}))
        if isinstance(step, Say) and callable(step.text):
            step = Say(step.text(request))
        events = api.events(step, request, next(self.server.numbers))
        stream = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
        return self.respond(200, stream, "text/event-stream")

    def respond(self, status, text, kind="application/json"):
        with contextlib.suppress(ConnectionError):  # An interrupted harness hangs up.
            self.send_response(status)
            self.send_header("content-type", kind)
            self.send_header("content-length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())


class Messages:
    errors = {  # noqa: RUF012
        "auth": (401, {"type": "authentication_error", "message": "invalid x-api-key"}),
        "rate_limit": (429, {"type": "rate_limit_error", "message": "Too many requests"}),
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
        stop = {"stop_reason": "tool_use" if isinstance(step, Call) else "end_turn"}
        yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": OUTPUT_TOKENS}}
        yield {"type": "message_stop"}


class Responses:
    errors = {  # noqa: RUF012
        "auth": (401, {"code": "invalid_api_key", "message": "Incorrect API key"}),
        "rate_limit": (429, {"code": "rate_limit_exceeded", "message": "Too many requests"}),
        "billing": (429, {"type": "insufficient_quota", "code": "insufficient_quota", "message": "No quota"}),
        "plan_limit": (429, {"type": "usage_limit_reached", "message": "The usage limit has been reached"}),
        "model": (404, {"code": "model_not_found", "message": "The model does not exist"}),
        "context": (400, {"code": "context_length_exceeded", "message": "Too long for the context window"}),
        "server": (500, {"code": "server_error", "message": "Internal server error"}),
    }

    @staticmethod
    def events(step, request, number):
        if isinstance(step, Shell):
            step = Call("exec_command", {"cmd": step.command, "yield_time_ms": 30_000})
        if isinstance(step, Say):
            content = [{"type": "output_text", "text": "".join(step.text)}]
            item = {"type": "message", "role": "assistant", "id": f"msg_{number}", "content": content}
        else:
            item = {"call_id": f"call_{number}", "name": step.name}
            if isinstance(step.arguments, str):
                item |= {"type": "custom_tool_call", "input": step.arguments}
            else:
                item |= {"type": "function_call", "arguments": json.dumps(step.arguments)}
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
        usage["total_tokens"] = INPUT_TOKENS + OUTPUT_TOKENS
        yield {"type": "response.output_item.done", "item": item}
        yield {"type": "response.completed", "response": {"id": f"resp_{number}", "usage": usage}}


APIS = {"messages": Messages, "responses": Responses}
