"""Measures how long the web pages take to show a large fleet, a long transcript and a large diff, in Chromium."""

import sqlite3
import time

from playwright.sync_api import expect

from tests.support.steps import configure, use_tiny
from tests.support.user import User
from tests.support.web import WebServer, browser_page
from tests.support.work import build
from tools.bench.measure import spread

WORKERS, ENTRIES, FILES, LINES_EACH = 300, 20_000, 20, 250


def fill(user):
    """Start real workers, and hibernate them. The transcript's entries are written to the database directly."""
    line = 'value_& = compute("text", &)  # A comment'
    build(user, "large", f"for n in $(seq {FILES}); do seq {LINES_EACH} | sed 's/.*/{line}/' >file$n.py; done")
    for number in range(WORKERS - 1):
        user.ok("spawn", f"--id=w{number}")
        user.ok("hibernate", f"w{number}")
    with sqlite3.connect(user.paths.database) as database:
        query = "SELECT conversation FROM transcript WHERE text LIKE 'shell %' LIMIT 1"
        [[conversation]] = database.execute(query)
        kinds = ("text", "tool", "output")
        rows = [(conversation, time.time(), kinds[n % 3], "", f"Entry **{n}**. " * 20) for n in range(ENTRIES)]
        database.executemany("INSERT INTO transcript VALUES (NULL, ?, ?, ?, ?, ?)", rows)


def rows(model, rounds):
    user = User(model, saves_processes=True)
    use_tiny(user)
    configure(user, maxWorkers=WORKERS)
    fill(user)
    server = WebServer(user)
    pages = (
        (f"The overview of {WORKERS} workers", "overview", f'[id="worker-w{WORKERS - 2}"]'),
        (f"A transcript of {ENTRIES:,} entries", "worker?id=large", ".transcript > li:last-child[data-seq]"),
        (f"A diff of {FILES * LINES_EACH:,} lines", "review?id=large", ".file:last-child tr:last-child"),
    )
    with browser_page() as page:
        page.goto(server.login_url)
        expect(page.get_by_role("heading", name="Needs you")).to_be_visible()
        for name, address, last_element in pages:
            took = []
            for _ in range(rounds):
                page.goto(f"{server.url}/ui#/new")
                expect(page.get_by_text("Why this harness")).to_be_visible()
                began = time.monotonic()
                page.goto(f"{server.url}/ui#/{address}")
                page.evaluate(_UNTIL_DRAWN, last_element)
                took.append(time.monotonic() - began)
            yield f"{name}, in the browser (s)", "", "", spread(took), "", "", None
    server.stop()
    user.leave()


_UNTIL_DRAWN = """async (selector) => {
  while (!document.querySelector(selector)) await new Promise(requestAnimationFrame);
  await new Promise(requestAnimationFrame);
}"""
