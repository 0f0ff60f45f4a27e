"""Starts one MCP server, or connects to it, and checks that it answers its handshake.

The shim runs this file in the sandbox, with the server's definition on stdin. If the server does not work, it prints
the cause and exits with status 1. Harnesses either hide such a failure or leave out the server's own error message.
"""

import contextlib
import http.client
import json
import os
import signal
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from typing import IO, Any

_ANSWER_SECONDS = 20
_EXIT_SECONDS = 1
_ERROR_BYTES = 1000
_CLIENT = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "agent-fleet", "version": "1"}}
_INITIALIZE = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": _CLIENT}).encode()


class NoAnswer(Exception):
    """Reports that the server has not answered its handshake in time."""


def main() -> None:
    """Probe the server that stdin describes."""
    server = json.load(sys.stdin)
    signal.signal(signal.SIGALRM, _give_up)
    signal.alarm(_ANSWER_SECONDS)
    try:
        problem = _probe_url(server) if "url" in server else _probe_command(server)
    except (NoAnswer, OSError, ValueError, http.client.HTTPException) as error:
        problem = str(error)
    if problem:
        sys.exit(problem)


def _give_up(*_: object) -> None:
    raise NoAnswer(f"it did not answer in {_ANSWER_SECONDS} s")


def _probe_url(server: dict[str, Any]) -> str:
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    headers |= {"User-Agent": "agent-fleet", **server.get("headers", {})}
    try:
        urllib.request.urlopen(urllib.request.Request(server["url"], _INITIALIZE, headers)).close()
    except urllib.error.HTTPError as error:
        # A harness follows redirects, and a server with the older SSE transport refuses a POST with 405.
        if error.code >= http.HTTPStatus.BAD_REQUEST and error.code != http.HTTPStatus.METHOD_NOT_ALLOWED:
            body = error.read(_ERROR_BYTES).decode(errors="replace")
            return f"it answered HTTP {error.code} {body}"
    except urllib.error.URLError as error:
        return f"cannot connect: {error.reason}"
    return ""


def _probe_command(server: dict[str, Any]) -> str:
    with tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            [server["command"], *server.get("args", [])],
            env={**os.environ, **server.get("env", {})},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            bufsize=0,
            start_new_session=True,
        )
        try:
            problem = _shake_hands(process)
        except NoAnswer as error:
            problem = str(error)
        finally:
            signal.alarm(0)
            _stop(process)
        last_words = _tail(errors)
        return f"{problem}: {last_words}" if problem and last_words else problem


def _shake_hands(process: subprocess.Popen[bytes]) -> str:
    """Return what went wrong, or an empty string if the server accepted the handshake."""
    assert process.stdin and process.stdout
    with contextlib.suppress(BrokenPipeError):  # It has exited already, which is reported below.
        process.stdin.write(_INITIALIZE + b"\n")
    for line in process.stdout:
        try:
            answer = json.loads(line)
        except ValueError:
            continue  # Harnesses skip a server's stray output too.
        if isinstance(answer, dict) and answer.get("id") == 1 and "method" not in answer:
            return f"it refused the handshake with {json.dumps(answer['error'])}" if "error" in answer else ""
    return f"it exited with status {process.wait()}"


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Let the server exit and release its locks, then kill what is left of its process group."""
    assert process.stdin
    process.stdin.close()
    for number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_EXIT_SECONDS)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, number)


def _tail(file: IO[bytes]) -> str:
    """Return the file's last whole lines. Part of a line could be part of a secret, which can't be redacted."""
    start = max(0, file.seek(0, os.SEEK_END) - _ERROR_BYTES)
    file.seek(start)
    text = file.read().decode(errors="replace")
    return (text.partition("\n")[2] if start else text).strip()


if __name__ == "__main__":
    main()
