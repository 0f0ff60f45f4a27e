"""Drives a headless browser in the sandbox and prints the findings, as a program for `permissions verify`."""

from __future__ import annotations

import base64
import glob
import json
import os
import select
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from typing import Any

_STEPS = ("a browser can be driven", "it can take a screenshot", "the screenshot can be saved")
_PROGRAM_NAMES = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "microsoft-edge",
    "brave-browser",
)
_DOWNLOADED_PROGRAMS = ("~/.cache/ms-playwright/chromium-*/*/chrome", "~/.cache/puppeteer/chrome/*/*/chrome")
_FLAGS = """--headless --remote-debugging-pipe --disable-gpu --disable-quic --no-first-run --disable-sync
    --disable-background-networking --disable-component-update"""
_CLICK = (
    "document.body.innerHTML = '<button onclick=this.id=42>Go</button>'; b = document.body.lastChild; b.click(); b.id"
)
_ANSWER_SECONDS = 45


class _Browser:
    """Talks to a browser over the DevTools protocol, whose pipes are the descriptors 3 and 4."""

    def __init__(self, command: list[str], log: int) -> None:
        redirected = ["/bin/sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", *command]
        self.process = subprocess.Popen(
            redirected, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, bufsize=0
        )
        self._unread = b""

    def call(self, method: str, session: str | None = None, **params: object) -> Any:
        """Call a DevTools method, and return its result."""
        assert self.process.stdin and self.process.stdout
        request = {"id": 1, "method": method, "params": params}
        if session:
            request["sessionId"] = session
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        while True:
            while b"\0" not in self._unread:
                ready, _, _ = select.select([self.process.stdout], [], [], _ANSWER_SECONDS)
                chunk = self.process.stdout.read(2**16) if ready else b""
                if not chunk:
                    raise ConnectionError(f"it did not answer {method}")
                self._unread += chunk
            message, _, self._unread = self._unread.partition(b"\0")
            answer = json.loads(message)
            if "id" in answer:  # Any other message is an event.
                return answer["result"]


def _steps(browser: _Browser) -> Iterator[None]:
    """Carry out the steps in `_STEPS`, and yield after each one that works."""
    page = browser.call("Target.createTarget", url="about:blank")["targetId"]
    session = browser.call("Target.attachToTarget", targetId=page, flatten=True)["sessionId"]
    if browser.call("Runtime.evaluate", session, expression=_CLICK)["result"]["value"] != "42":
        raise ValueError("a click had no effect")
    yield
    picture = base64.b64decode(browser.call("Page.captureScreenshot", session)["data"])
    if not picture.startswith(b"\x89PNG"):
        raise ValueError("it is not a PNG")
    yield
    with open(os.path.join(os.environ["AGENT_FLEET_ARTIFACTS"], "screenshot.png"), "wb") as file:
        file.write(picture)
    yield


def _try_browser(program: str, *flags: str) -> tuple[int, str]:
    """Return how many steps worked with this browser, and what stopped the next one."""
    done = 0
    with tempfile.TemporaryFile() as log:
        browser = _Browser([program, *_FLAGS.split(), f"--user-data-dir={tempfile.mkdtemp()}", *flags], log.fileno())
        try:
            for _ in _steps(browser):
                done += 1
            return done, ""
        except (OSError, ValueError, KeyError) as error:
            log.seek(0)
            return done, f"{error}: {log.read(300).decode(errors='replace').strip()}"
        finally:
            browser.process.kill()


def findings() -> list[dict[str, str]]:
    """Return a finding for each step. A browser that cannot start is tried again without its own sandbox."""
    program = _find_browser()
    if program is None:
        return _as_findings(0, problem="neither Chromium nor Chrome is installed", browser="")
    done, problem = _try_browser(program)
    if done:
        return _as_findings(done, problem=problem, browser=program)
    done, problem = _try_browser(program, "--no-sandbox")
    return _as_findings(done, problem=problem, browser=f"{program}, but only with --no-sandbox")


def _find_browser() -> str | None:
    installed = filter(None, map(shutil.which, _PROGRAM_NAMES))
    downloaded = (path for pattern in _DOWNLOADED_PROGRAMS for path in glob.glob(os.path.expanduser(pattern)))
    return next(installed, None) or next(downloaded, None)


def _as_findings(done: int, *, problem: str, browser: str) -> list[dict[str, str]]:
    """Describe the first `done` steps as held. The first step names the browser, and the one that failed says why."""
    found = []
    for number, step in enumerate(_STEPS):
        if number < done:
            found.append({"promise": step, "status": "held", "detail": browser if number == 0 else ""})
        else:
            found.append({"promise": step, "status": "unavailable", "detail": problem if number == done else ""})
    return found


if __name__ == "__main__":
    print(json.dumps(findings()))
