"""Photograph the web pages of a real run. By default, make the README's picture of the review page."""

import argparse
import itertools
from pathlib import Path

from playwright.sync_api import expect

from tests.support.isolate import CHECKOUT
from tests.support.user import User
from tests.support.web import WebServer, browser_page
from tools.web_scene import SceneModel, start_fleet

PAGES = [
    "overview",
    "worker?id=paging",
    "review?id=paging",
    "review?id=paging&view=split",
    "new",
    "board",
    "run?id=vat",
    "task?id=2",
    "usage",
]
SIZES = {"desktop": {"width": 1440, "height": 900}, "phone": {"width": 390, "height": 844}}


def show(page, url, address):
    page.goto(f"{url}/ui#/{address}")
    page.reload()
    expect(page.locator("h1")).to_be_visible()
    expect(page.locator(".loading")).to_have_count(0)
    page.wait_for_timeout(1500)


def main():
    parser = argparse.ArgumentParser(prog="scripts/screenshot --web", description=__doc__)
    parser.add_argument("--all", type=Path, metavar="FOLDER", help="save every page, in both themes and at both widths")
    options, user = parser.parse_args(), User(SceneModel())
    start_fleet(user)
    server = WebServer(user, "--allow-grants")
    with browser_page() as page:
        page.goto(server.login_url)
        expect(page.get_by_role("heading", name="Needs you")).to_be_visible()
        show(page, server.url, "review?id=paging")
        page.get_by_role("button", name="Comment on new line 11").first.click()
        page.get_by_label("Comment", exact=True).fill("A malformed cursor should give a 400, and not a 500.")
        page.get_by_role("button", name="Add comment").click()
        expect(page.locator(".comment-row")).to_be_visible()
        show(page, server.url, "review?id=paging")
        page.screenshot(path=CHECKOUT / "docs/web.png")
        for (number, address), size in itertools.product(enumerate(PAGES if options.all else []), SIZES):
            page.set_viewport_size(SIZES[size])
            show(page, server.url, address)
            for theme in ("light", "dark"):
                page.emulate_media(color_scheme=theme)
                page.screenshot(path=options.all / f"{size}-{theme}-{number}.png")
    server.stop()
    user.leave()


if __name__ == "__main__":
    main()
