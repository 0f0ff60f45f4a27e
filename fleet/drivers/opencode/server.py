"""Makes HTTP requests to the server that `opencode serve` runs on loopback."""

from __future__ import annotations

import binascii
import json
from collections.abc import Callable
from typing import Any

from fleet.drivers.base import Driver
from fleet.wire import Json


class Server:
    """Sends requests to one OpenCode server, and reports to the driver when the server stops answering."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        # This is 0 until OpenCode has printed the port that it listens on.
        self.port = 0

    def call(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        done: Callable[[Any], None] | None = None,
        refused: Callable[[int, str], None] | None = None,
    ) -> None:
        """Make a request, and pass the JSON of its answer to `done`.

        If the request fails, `refused` gets the status and the body. Without `refused`, a failure that keeps `done`
        from being called ends the run.
        """

        def answered(status: int, content: bytes) -> None:
            text = content.decode(errors="replace")
            if 200 <= status < 300:
                if done:
                    done(json.loads(text))
            elif status and refused:
                refused(status, text[:2000])
            elif done:
                self._driver.report_crash(f"did not answer {method} {path} (HTTP {status}) {text[:2000]}")

        self._driver.shim.http(self.port, self._request_head(method, path), body, done=answered, on_line=None)

    def follow(self, path: str, on_line: Callable[[bytes], None]) -> None:
        """Open a stream of events, and pass each of its lines to `on_line`. The end of the stream ends the run."""

        def ended(status: int, body: bytes) -> None:
            text = body[:500].decode(errors="replace")
            self._driver.report_crash(f"closed its stream of events (HTTP {status}) {text}")

        self._driver.shim.http(self.port, self._request_head("GET", path), None, done=ended, on_line=on_line)

    def _request_head(self, method: str, path: str) -> str:
        login = f"opencode:{self._driver.plan['env']['OPENCODE_SERVER_PASSWORD']}".encode()
        encoded = binascii.b2a_base64(login, newline=False).decode()
        return f"{method} {path} HTTP/1.1\r\nAuthorization: Basic {encoded}"
