"""A scripted model on loopback, for the APIs in apis.py.

`model.script(Shell("ls"), Say("done"))` returns a tag. A request whose newest tag is that one gets the
script's next step, and the last step repeats.
"""

import contextlib
import itertools
import json
import re
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import zstandard

from tests.support.apis import BY_ENDING, ChatCompletions, Fail, Hold, Messages, Ours, Reject, Responses, Say, Stall

LIMIT_HEADERS = {
    "anthropic-ratelimit-unified-status": "rejected",
    "anthropic-ratelimit-unified-representative-claim": "five_hour",
    "anthropic-ratelimit-unified-reset": "{}",
    "x-codex-primary-used-percent": 100,
    "x-codex-primary-reset-at": "{}",
}
TAG = re.compile(r"script-\d+-tag")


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
        return self.body.get("messages") or self.body.get("contents") or self.body["input"]

    @property
    def key(self):
        key = self.headers.get("x-api-key") or self.headers.get("x-goog-api-key")
        return key or self.headers.get("authorization", "").removeprefix("Bearer ")

    @property
    def model(self):
        return self.body.get("model") or re.search(r"models/([^:]+)", self.path)[1]

    @property
    def tools(self):
        added = [tool for item in self.conversation if item.get("type") == "additional_tools" for tool in item["tools"]]
        return {tool.get("function", tool).get("name") for tool in (*self.body.get("tools", []), *added)}

    @property
    def effort(self):
        setting = self.body.get("output_config") or self.body.get("reasoning") or {}
        return setting.get("effort") or self.body.get("reasoning_effort")

    @property
    def tool_output(self):
        """What the latest tool call printed."""
        outputs = []
        for entry in self.conversation:
            content = entry.get("content") or entry.get("parts")
            for part in content if isinstance(content, list) and entry.get("role") != "tool" else [entry]:
                if part.get("type") == "tool_result" or part.get("role") == "tool":
                    outputs.append(part["content"])
                elif "functionResponse" in part:
                    outputs.append("\n".join(strings(part["functionResponse"]["response"])))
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


def as_event(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


class ScriptedModel(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, handler=None):
        super().__init__(("127.0.0.1", 0), handler or Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        # While this names a cause, every request fails with it, a harness's own side requests too.
        self.failing = None
        # The requests that got a reply, and so used tokens. A harness's own side requests are among them.
        self.billed = []
        self.reply_headers = {}
        self.scripts_by_first_tag = False
        self.unscripted = lambda _: Say("no script")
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
            steps = self._scripts[tags[0 if self.scripts_by_first_tag else -1]] if tags else [self.unscripted(request)]
            return steps.pop(0) if len(steps) > 1 else steps[0]

    def close(self):
        self.shutdown()
        self.socket.close()


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True
    more_headers = {}

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.respond(404, "{}")

    def do_CONNECT(self):
        """As a proxy: take the tunnel, and serve what comes through it."""
        self.send_response(200)
        self.end_headers()
        with contextlib.suppress(OSError):
            type(self)(self.tunnel(), self.client_address, self.server)
        self.close_connection = True

    def tunnel(self):
        return self.connection

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["content-length"]))
        if self.headers["content-encoding"] == "zstd":
            raw = zstandard.ZstdDecompressor().decompressobj().decompress(raw)
        self.answer(raw)

    def answer(self, raw):
        api = next((api for ending, api in BY_ENDING.items() if self.path.partition("?")[0].endswith(ending)), None)
        if api is None:
            return self.respond(404, "{}")
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.path, headers, json.loads(raw), time.perf_counter())
        # A request without tools is the harness's own, for a title or a summary.
        is_aside = api is ChatCompletions and not request.tools and not self.server.failing
        step = Say("A title") if is_aside else self.server.next_step(request)
        if isinstance(step, Stall):
            return self.stall(step, list(map(as_event, api.events(step.step, request, next(self.server.numbers)))))
        if isinstance(step, Hold):
            step.reached.set()
            step.release.wait(120)
            step = step.step
        if isinstance(step, Ours):
            step = step.call(request, namespaced=api is Responses and "bash" not in request.tools)
        if isinstance(step, Reject):
            return self.respond(step.status, json.dumps(step.body))
        if isinstance(step, Fail):
            status, error = api.errors[step.cause]
            if step.resets_at:
                error = {**error, "resets_at": step.resets_at} if api is not Messages else error
                self.more_headers = {name: str(value).format(step.resets_at) for name, value in LIMIT_HEADERS.items()}
            return self.respond(status, json.dumps({"type": "error", "error": error}))
        if isinstance(step, Say) and callable(step.text):
            step = Say(step.text(request), step.stop)
        self.server.billed.append(request)
        self.more_headers = self.server.reply_headers
        events = api.events(step, request, next(self.server.numbers))
        stream = "".join(map(as_event, events)) + ("data: [DONE]\n\n" if api is ChatCompletions else "")
        return self.respond(200, stream, "text/event-stream")

    def stall(self, step, events):
        with contextlib.suppress(ConnectionError):
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            self.wfile.write(events[0].encode())
            step.reached.set()
            step.release.wait(120)
            self.wfile.write("".join(events[1:]).encode())

    def respond(self, status, text, kind="application/json"):
        with contextlib.suppress(ConnectionError):  # An interrupted harness hangs up.
            self.send_response(status)
            self.send_header("content-type", kind)
            for name, value in (self.more_headers or {"retry-after-ms": "1"}).items():
                self.send_header(name, value)
            self.send_header("content-length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())
