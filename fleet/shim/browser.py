"""A program for `permissions verify`: it drives a headless browser in the sandbox, and prints its findings."""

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
_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "microsoft-edge", "brave-browser")
_DOWNLOADED = ("~/.cache/ms-playwright/chromium-*/*/chrome", "~/.cache/puppeteer/chrome/*/*/chrome")
_FLAGS = """--headless --remote-debugging-pipe --disable-gpu --disable-quic --no-first-run --disable-sync
    --disable-background-networking --disable-component-update"""
_CLICK = (
    "document.body.innerHTML = '<button onclick=this.id=42>Go</button>'; b = document.body.lastChild; b.click(); b.id"
)
_PATIENCE_SECONDS = 45


class _Browser:
    """Over the DevTools protocol, whose pipes are the descriptors 3 and 4."""

    def __init__(self, command: list[str], log: int) -> None:
        redirected = ["/bin/sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", *command]
        self.process = subprocess.Popen(
            redirected, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, bufsize=0
        )
        self._unread = b""

    def call(self, method: str, session: str | None = None, **params: object) -> Any:
        assert self.process.stdin and self.process.stdout
        request = {"id": 1, "method": method, "params": params, **({"sessionId": session} if session else {})}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        while True:
            while b"\0" not in self._unread:
                ready = select.select([self.process.stdout], [], [], _PATIENCE_SECONDS)[0]
                if not (chunk := ready and self.process.stdout.read(2**16)):
                    raise ConnectionError(f"it did not answer {method}")
                self._unread += chunk
            message, _, self._unread = self._unread.partition(b"\0")
            if "id" in (answer := json.loads(message)):
                return answer["result"]


def _steps(browser: _Browser) -> Iterator[None]:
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


def _try(program: str, *flags: str) -> tuple[int, str]:
    """How many steps worked, and what stopped the next."""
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
    downloaded = (path for pattern in _DOWNLOADED for path in glob.glob(os.path.expanduser(pattern)))
    program = next(filter(None, map(shutil.which, _NAMES)), None) or next(downloaded, None)
    done, problem = _try(program) if program else (0, "neither Chromium nor Chrome is installed")
    how = program or ""
    if program and not done:
        (done, problem), how = _try(program, "--no-sandbox"), f"{program}, but only with --no-sandbox"
    return [
        {"promise": step, "status": "held", "detail": "" if number else how}
        if number < done
        else {"promise": step, "status": "unavailable", "detail": problem if number == done else ""}
        for number, step in enumerate(_STEPS)
    ]


if __name__ == "__main__":
    print(json.dumps(findings()))
