"""Uses the web pages in a browser on the home machine, for `test_commands.py`, which cuts a host off when asked."""

import sys

from tests.support.web import browser_page


def main(login_url):
    with browser_page() as page:
        page.goto(login_url)
        page.locator("#worker-painter", has_text="on host1").wait_for()
        pages = login_url.partition("#")[0]
        page.goto(f"{pages}#/new")
        page.fill("[name=task]", "Write the changelog.")
        page.fill("[name=id]", "from-the-form")
        page.select_option("[name=host]", "host2")
        page.fill("[name=hostLabel]", "linux")
        page.locator("#hosts", has_text="host2").wait_for(state="attached")
        page.get_by_text("Start the worker").click()
        page.locator("#title", has_text="from-the-form").wait_for()

        page.goto(f"{pages}#/worker?id=painter")
        page.locator("#servers a").wait_for()
        page.get_by_role("button", name="notes.txt").wait_for()
        print("cut host1", flush=True)
        page.locator("#unreachable", has_text="host1 has been unreachable since").wait_for()
        page.reload()
        with page.expect_download() as download:
            page.get_by_role("button", name="notes.txt").click()
        assert download.value.path().read_text() == "kept\n"
        page.goto(f"{pages}#/")
        page.locator("#worker-painter", has_text="unreachable since").wait_for()


if __name__ == "__main__":
    main(sys.argv[1])
