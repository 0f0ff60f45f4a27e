"""Starts a user's web server, and talks to it as a program or as a real browser does."""

import contextlib
import http.client
import json
import shutil
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

# These only keep a broken test from hanging.
expect.set_options(timeout=30_000)
_BROWSER_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]


class WebServer:
    """`agent_fleet web` in a process of its own."""

    def __init__(self, user, *flags):
        self.user = user
        self.process = user.start("web", "--no-open", "--json", *flags)
        started = json.loads(self.process.stdout.readline())
        assert "url" in started, started
        self.url, self.login_url = started["url"], started["loginUrl"]
        self.port = urlsplit(self.url).port

    def stop(self):
        self.process.terminate()
        _, complaints = self.process.communicate(timeout=60)
        assert b"Traceback" not in complaints, complaints.decode()

    def token(self, name, *flags):
        return self.user.ok("web", "token", "create", name, *flags)["token"]

    def open(self, method, path, token=None, body=None, **headers):
        """Send a request, and return the response before its body is read."""
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        if token:
            headers["Authorization"] = f"Bearer {token}"
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        connection.request(method, path, body if isinstance(body, bytes | None) else json.dumps(body), headers)
        return connection.getresponse()

    def call(self, token, command, /, **arguments):
        """Call the API, and return the status and the JSON."""
        response = self.open("POST", f"/api/v1/{command}", token, arguments)
        return response.status, json.load(response)

    def ok(self, token, command, /, **arguments):
        status, document = self.call(token, command, **arguments)
        assert status == 200, document
        return document


@contextlib.contextmanager
def browser_page(**options):
    """Yield a page of the system's Chromium. A script error or a breach of the content policy fails the block."""
    program = shutil.which("chromium")
    assert program, "scripts/install-tools installs Chromium"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_BROWSER_FLAGS)
        page = browser.new_context(**{"viewport": {"width": 1440, "height": 900}, **options}).new_page()
        page.set_default_timeout(60_000)
        faults = []
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("dialog", lambda dialog: dialog.accept() if dialog.type == "confirm" else faults.append(dialog.message))
        yield page
        browser.close()
    assert not faults
