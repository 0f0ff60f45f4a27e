"""Calls GitHub's API through `gh api`, with ETags, pagination and rate limits. Every call blocks."""

from __future__ import annotations

import contextlib
import email.parser
import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from email.message import Message
from typing import IO, Any, NamedTuple
from urllib.parse import urlencode

from fleet.errors import ErrorCode, FleetError
from fleet.launch.caller_setup import find_program
from fleet.wire import Json
from fleet.workspaces.hosting import untrusted

_SECONDS = 120
_PAGE_SIZE = 100
_MOST_PAGES = 100
_MOST_CACHED = 500
# GitHub asks for at least this wait after a rate limit that names no time.
_UNNAMED_WAIT_SECONDS = 60
_LONGEST_WAIT_SECONDS = 3700
# gh exits with this status when it has no login.
_NO_LOGIN = 4
_NEXT_QUERY = re.compile(r'<[^>?]*\?([^>]*)>; *rel="next"')

# The time until which a login must make no request. All jobs share this, since they share the login's quota.
_limited_until: dict[tuple[str, int], float] = {}


class RefusedError(FleetError):
    """Says that GitHub has refused a request, and would refuse it again."""

    def __init__(self, status: int, message: str, hint: str) -> None:
        super().__init__(ErrorCode.HOSTING, message, hint)
        self.http_status = status


class UnavailableError(FleetError):
    """Says that a request has failed for a reason that may pass, such as an outage. It may still have taken effect."""

    def __init__(self, message: str, hint: str, code: ErrorCode = ErrorCode.HOSTING) -> None:
        super().__init__(code, message, hint)


class RateLimitedError(UnavailableError):
    """Says that GitHub takes no request from this login before the time `until`."""

    def __init__(self, until: float) -> None:
        clock = time.strftime("%H:%M:%S", time.localtime(until))
        super().__init__(f"GitHub's rate limit is reached until {clock}", "try again after that time")
        self.until = until


class _Response(NamedTuple):
    status: int
    headers: Message
    # The file with the body, positioned at its start.
    body: IO[bytes]


class _Page(NamedTuple):
    etag: str | None
    content: Any
    # The query string of the next page. It is put on our own path, so a link cannot send the token elsewhere.
    next_query: str | None


class Api:
    """Calls the API of one host with the user's login. It remembers ETags for as long as it exists."""

    def __init__(self, host: str, env: Mapping[str, str]) -> None:
        program = find_program("gh", env)
        if program is None:
            hint = "install the GitHub CLI, and log in with `gh auth login`"
            raise FleetError(ErrorCode.NO_REMOTE, "cannot reach GitHub: there is no `gh` on your PATH", hint)
        self._command = [program, "api", f"--hostname={host}", "--include"]
        self._env = {name: value for name, value in env.items() if name not in ("GH_FORCE_TTY", "GH_DEBUG", "DEBUG")}
        self._env |= {"GH_PROMPT_DISABLED": "1", "GH_NO_UPDATE_NOTIFIER": "1", "CLICOLOR_FORCE": "0"}
        login_variables = sorted(item for item in env.items() if re.fullmatch(r"G\w+_TOKEN|GH_CONFIG_DIR", item[0]))
        self._login = (host, hash((env.get("HOME"), *login_variables)))
        self._login_hint = f"see `gh auth status --hostname {host}`"
        self._cache: dict[str, _Page] = {}
        # The least time between two polls that GitHub has asked for.
        self.poll_seconds = 0.0

    def get(self, path: str) -> Any:
        """Return one resource. An unchanged one comes from the cache, and does not count against the rate limit."""
        return self._page(path).content

    def get_all(self, path: str, *, key: str | None = None, **query: str) -> list[Json]:
        """Return the items of every page of a list. `key` names the list if it is inside an object."""
        items: list[Json] = []
        next_query = urlencode({**query, "per_page": _PAGE_SIZE})
        for _ in range(_MOST_PAGES):
            url = f"{path}?{next_query}"
            page = self._page(url)
            listed = page.content[key] if key else page.content
            items += listed
            if page.next_query is None:
                if len(listed) >= _PAGE_SIZE:  # A full page keeps its ETag when another page is added after it.
                    self._cache.pop(url, None)
                return items
            next_query = page.next_query
        problem = f"GitHub lists more than {_MOST_PAGES * _PAGE_SIZE:,} items at {path}"
        raise FleetError(ErrorCode.TOO_LARGE, problem, "ask for fewer")

    def send(self, method: str, path: str, body: Json) -> Any:
        """Make a request that changes something, and return its answer. It is never repeated here."""
        with self._request(path, f"--method={method}", "--input=-", body=body) as response:
            return _parsed(response)

    def graphql(self, query: str, **variables: object) -> Any:
        """Run a GraphQL query or mutation, and return its data."""
        request = {"query": query, "variables": variables}
        with self._request("graphql", "--method=POST", "--input=-", body=request) as response:
            answer = _parsed(response)
        errors = answer.get("errors") or []
        if any(error.get("type") == "RATE_LIMITED" for error in errors):
            raise self._limited(response.headers)
        if errors:
            raise RefusedError(response.status, f"GitHub refused: {_complaint(answer)}", self._login_hint)
        return answer["data"]

    def end_of_text(self, path: str, most_bytes: int) -> str:
        """Download a text, such as a log, and return its last bytes as they are."""
        try:
            return self._end_of_text(path, most_bytes, "--allow-escape-sequences")
        except UnavailableError as error:
            # A recent gh withholds a coloured log without that flag, and an older gh does not know the flag.
            if "unknown flag" not in error.message:
                raise
        return self._end_of_text(path, most_bytes)

    def _end_of_text(self, path: str, most_bytes: int, *flags: str) -> str:
        with self._request(path, *flags) as response:
            start = response.body.tell()
            response.body.seek(max(start, response.body.seek(0, os.SEEK_END) - most_bytes))
            return response.body.read().decode(errors="replace")

    def _page(self, url: str) -> _Page:
        cached = self._cache.pop(url, None)
        flags = [f"--header=If-None-Match: {cached.etag}"] if cached and cached.etag else []
        with self._request(url, *flags) as response:
            if cached and response.status == 304:
                page = cached
            else:
                link = _NEXT_QUERY.search(response.headers.get("link", ""))
                page = _Page(response.headers["etag"], _parsed(response), link[1] if link else None)
        self._cache[url] = page
        if len(self._cache) > _MOST_CACHED:
            del self._cache[next(iter(self._cache))]
        return page

    @contextlib.contextmanager
    def _request(self, path: str, *flags: str, body: Json | None = None) -> Iterator[_Response]:
        """Run gh once, and yield a response that is not an error. Its body is in a file, since a log can be huge."""
        if (until := _limited_until.get(self._login, 0)) > time.time():
            raise RateLimitedError(until)
        with tempfile.TemporaryFile() as output:
            try:
                done = subprocess.run(
                    [*self._command, *flags, path],
                    input=json.dumps(body).encode(),
                    env=self._env,
                    cwd="/",
                    stdout=output,
                    stderr=subprocess.PIPE,
                    timeout=_SECONDS,
                )
            except subprocess.TimeoutExpired:
                raise UnavailableError(f"GitHub did not answer in {_SECONDS} s", "try again") from None
            except OSError as error:
                raise FleetError(ErrorCode.HOSTING, f"cannot run gh: {error}", "install it again") from None
            output.seek(0)
            status_line = re.match(rb"HTTP/\S+ (\d+)", output.readline())
            if status_line is None:
                problem = f"gh failed: {untrusted.one_line(done.stderr.decode(errors='replace'), 500)}"
                if done.returncode == _NO_LOGIN:
                    raise RefusedError(401, problem, self._login_hint)
                raise UnavailableError(problem, f"check your network, and {self._login_hint}")
            header_lines = b"".join(iter(lambda: output.readline().rstrip(b"\r\n").replace(b"\r", b"") + b"\n", b"\n"))
            response = _Response(int(status_line[1]), email.parser.BytesHeaderParser().parsebytes(header_lines), output)
            self._check(response, path)
            yield response

    def _check(self, response: _Response, path: str) -> None:
        """Take note of the limits that a response names, and raise the error that its status stands for."""
        status, headers = response.status, response.headers
        self.poll_seconds = _number(headers, "x-poll-interval") or self.poll_seconds
        is_used_up = _number(headers, "x-ratelimit-remaining") == 0
        if status < 400:
            if is_used_up:
                self._limited(headers)
            return
        try:
            complaint = _complaint(json.load(response.body))
        except (ValueError, AttributeError):
            complaint = "no reason was given"
        if status == 429 or (status == 403 and (is_used_up or "retry-after" in headers or "rate limit" in complaint)):
            raise self._limited(headers)
        problem = f"GitHub answered {status} for {path.partition('?')[0]}: {complaint}"
        if status >= 500:
            raise UnavailableError(problem, "try again later")
        raise RefusedError(status, problem, self._login_hint if status in (401, 403, 404) else "")

    def _limited(self, headers: Message) -> RateLimitedError:
        """Hold back this login's requests for as long as the headers say, and return the error for that."""
        seconds, reset = _number(headers, "retry-after"), _number(headers, "x-ratelimit-reset")
        if seconds is None and reset and _number(headers, "x-ratelimit-remaining") == 0:
            seconds = reset - time.time() + 1
        seconds = _UNNAMED_WAIT_SECONDS if seconds is None else min(max(seconds, 1), _LONGEST_WAIT_SECONDS)
        _limited_until[self._login] = time.time() + seconds
        return RateLimitedError(_limited_until[self._login])


def _parsed(response: _Response) -> Any:
    try:
        return json.load(response.body)
    except ValueError:
        raise UnavailableError("GitHub's answer is cut off, or is not JSON", "check your network") from None


def _number(headers: Message, name: str) -> float | None:
    value = str(headers.get(name, "")).strip()
    return float(value) if value.isdecimal() else None


def _complaint(answer: Json) -> str:
    """Return the reasons in an error's body as one line. A validation error has its real reason in `errors`."""
    reasons = [answer.get("message")]
    for error in answer.get("errors") or []:
        if isinstance(error, dict):
            reasons.append(error.get("message") or f"{error.get('field')} is {error.get('code')}")
        else:
            reasons.append(error)
    return untrusted.one_line(": ".join(str(reason) for reason in reasons if reason), 500)
