"""What all of GitHub's endpoints share: the token, pages, ETags and rate limits."""

import hashlib
import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit


class Answer(NamedTuple):
    status: int
    # JSON, or the bytes of a log.
    content: object
    headers: dict | None = None
    # The key of the list that is split into pages, unless the content is itself a list.
    listed: str | None = None


class Request(NamedTuple):
    method: str
    path: str
    status: int
    at: float


class Server(ThreadingHTTPServer):
    """Answers one request at a time with `answer`, and keeps each in `requests`."""

    def __init__(self, token):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.token, self.requests, self.lock = token, [], threading.RLock()
        self.largest_page = 100
        # Answers that the next requests get, whatever they ask for.
        self.faults = []
        # Called with each request once it has taken effect. If it returns an answer, that is sent instead.
        self.afterwards = lambda request: None

    def limit_rate(self, seconds, *, secondary=False):
        """Refuse the next request, in either of the ways in which GitHub says how long to wait."""
        if secondary:
            message, headers = "You have exceeded a secondary rate limit.", {"retry-after": str(seconds)}
        else:
            message = "API rate limit exceeded for user ID 1."
            headers = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(time.time() + seconds))}
        self.faults.append(Answer(429 if secondary else 403, {"message": message}, headers))

    def handle_error(self, request, client_address):
        """Stay quiet about a client that was killed, and report anything else."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        raw = self.rfile.read(int(self.headers["content-length"] or 0))
        while self.headers["transfer-encoding"] and (chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]):
            raw += chunk
        server, url = self.server, urlsplit(self.path)
        with server.lock:
            answer = self._answer(url, json.loads(raw or "{}"))
            server.requests.append(Request(self.command, url.path, answer.status, time.time()))
            answer = server.afterwards(server.requests[-1]) or answer
            is_log = isinstance(answer.content, bytes)
            content = answer.content if is_log else json.dumps(answer.content).encode()
        self.send_response(answer.status)
        headers = {"content-type": "text/plain" if is_log else "application/json; charset=utf-8"}
        for name, value in (headers | {"content-length": str(len(content))} | (answer.headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_PUT = do_GET

    def _answer(self, url, body):
        server, query, token = self.server, dict(parse_qsl(url.query)), self.headers["authorization"] or ""
        if url.hostname == "storage.invalid":
            assert not token, "the token was sent to the host that stores the logs"
        elif not token.endswith(f" {server.token}"):
            return Answer(401, {"message": "Bad credentials"})
        elif server.faults:
            return server.faults.pop(0)
        answer = server.answer(self.command, unquote(url.path), query, body)
        if (self.command, answer.status) != ("GET", 200) or isinstance(answer.content, bytes):
            return answer
        content, headers = self._page(answer, url, query)
        # The tag covers only the page's content, so a full page stays unchanged when another page is added.
        headers["etag"] = f'W/"{hashlib.sha256(json.dumps(content).encode()).hexdigest()}"'
        if self.headers["if-none-match"] == headers["etag"]:
            return Answer(304, b"", {"etag": headers["etag"]})
        return Answer(200, content, headers)

    def _page(self, answer, url, query):
        items = answer.content[answer.listed] if answer.listed else answer.content
        if not isinstance(items, list):
            return items, {}
        size, page = min(int(query.get("per_page", 30)), self.server.largest_page), int(query.get("page", 1))
        part, headers = items[(page - 1) * size : page * size], {}
        if page * size < len(items):
            headers["link"] = f'<{url._replace(query=urlencode(query | {"page": page + 1})).geturl()}>; rel="next"'
        return answer.content | {answer.listed: part} if answer.listed else part, headers
