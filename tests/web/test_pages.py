"""The pages, in a real Chromium and against real workers."""

import http.server
import threading

import pytest
from playwright.sync_api import expect

from tests.support.steps import configure, fleet_command
from tests.support.user import eventually
from tests.support.web import WebServer, browser_page
from tests.support.work import PASS, build, commit, project, run_in, stages, subjects

MARKUP = "<img src=x onerror=alert(1)>"


def sign_in(page, server, address="overview"):
    page.goto(server.login_url)
    expect(page.get_by_role("heading", name="Needs you")).to_be_visible()
    page.goto(f"{server.url}/ui#/{address}")


def test_work_is_reviewed_commented_on_and_landed(tiny, server):
    project(tiny, integration={"checks": ["test -e app.py"]})
    build(tiny, "api", f"{commit('notes')} && echo 'x = \"{MARKUP}\"' >app.py && git add . && git commit -qm App")
    with browser_page() as page:
        sign_in(page, server)
        page.get_by_role("link", name="Review", exact=True).click()
        app, notes = page.locator('[data-path="app.py"].file'), page.locator('[data-path="notes"].file')
        expect(app).to_contain_text(MARKUP)
        app.get_by_role("button", name="Comment on new line 1").press("Enter")
        page.keyboard.type("Use a constant")
        page.keyboard.press("Control+Enter")
        expect(app.locator(".comment-row")).to_have_text("Use a constant")
        for file in (app, notes):
            file.get_by_label("Reviewed").check()
        expect(page.get_by_text("2 of 2 reviewed")).to_be_visible()

        page.reload()
        page.get_by_role("button", name="Send 1 comment").click()
        expect(page.locator("#no-comments")).to_be_visible()
        assert tiny.ok("wait", "api")["workers"][0]["reply"] == "Use a constant"
        assert f'app.py:1\n> x = "{MARKUP}"\nUse a constant' in tiny.ok("logs", "api")["entries"][-2]["text"]
        run_in(tiny, "api", commit("app.py", "changed"))
        expect(page.get_by_text("1 of 2 reviewed")).to_be_visible()
        expect(app.get_by_label("Reviewed")).not_to_be_checked()

        page.get_by_role("button", name="Land", exact=True).click()
        expect(page.locator("#landing")).to_contain_text("merged")
        expect(page.locator("#checks")).to_contain_text("Passed")
    assert len(subjects(tiny)) == 2 and (tiny.repo / "app.py").read_text() == "changed\n"


@pytest.mark.full
def test_an_unsent_comment_comes_back_and_unseen_work_does_not_land(tiny, server):
    build(tiny, "api", commit("seen"))
    with browser_page() as page:
        sign_in(page, server, "review?id=api")
        page.get_by_role("button", name="Comment on new line 1").click()
        page.keyboard.type("Half a thought")
        page.reload()
        expect(page.get_by_label("Comment", exact=True)).to_have_value("Half a thought")
        run_in(tiny, "api", commit("unseen"))
        expect(page.locator("[data-stale]")).to_be_visible()
        page.get_by_role("button", name="Land", exact=True).click()
        expect(page.locator(".toast")).to_contain_text("the work has changed")
        assert subjects(tiny) == ["Start"]
        page.get_by_role("button", name="Cancel").click()
        expect(page.locator(".file")).to_have_count(2)

        page.get_by_label("How to land").select_option("artifact_only")
        page.get_by_label("Which changes").select_option("1")
        expect(page.locator(".file")).to_have_count(1)
        expect(page.get_by_label("How to land")).to_have_value("artifact_only")
        page.get_by_role("button", name="Land", exact=True).click()
        expect(page.locator(".toast").last).to_contain_text("Nothing was landed")


@pytest.mark.full
def test_a_worker_is_started_answered_and_granted_a_folder(tiny):
    server = WebServer(tiny, "--allow-grants")
    data = tiny.write("data/sample", "rows").parent
    with browser_page(viewport={"width": 390, "height": 844}) as page:
        sign_in(page, server, "new")
        page.get_by_label("Task").fill(fleet_command("intercom", "ask", "manager", f"Which **colour**? {MARKUP}"))
        page.get_by_label("Name").fill("paint")
        page.get_by_label("Permissions").select_option("builder-sealed")
        page.reload()  # Each setting stays, since the defaults have wider rights.
        expect(page.locator(".side")).to_contain_text("allowlist")
        page.get_by_role("button", name="Start the worker").click()
        expect(page.locator("h1")).to_contain_text("paint")

        page.get_by_role("link", name="Overview").click()
        answer = page.get_by_label("Answer to paint")
        answer.fill("bl")
        tiny.ok("spawn", "--id=reader", fleet_command("intercom", "request", "read", data, "For a sample"))
        expect(page.get_by_text("Grant request")).to_be_visible()
        expect(page).to_have_title("(2) agent-fleet")
        page.keyboard.type("ue")  # The update has left the text and the focus where they were.
        page.get_by_role("button", name="Answer").click()
        assert '"blue"' in tiny.ok("wait", "paint")["workers"][0]["reply"]
        page.get_by_role("button", name="Approve").click()
        expect(page.get_by_text("Nothing needs you")).to_be_visible()
        assert tiny.status("reader")["grants"]["read"] == [str(data)]
        assert page.evaluate("document.documentElement.scrollWidth") == 390
    server.stop()


@pytest.mark.full
def test_a_transcript_is_live_keeps_unsent_text_and_catches_up(tiny, server):
    tiny.ok(
        "spawn", "--id=one", "shell echo '<svg onload=alert(1)>' >$AGENT_FLEET_ARTIFACTS/page.svg; echo '**first**'"
    )
    with browser_page() as page:
        sign_in(page, server, "worker?id=one")
        transcript, message = page.get_by_label("Transcript"), page.get_by_label("Message", exact=True)
        expect(transcript.locator("strong").last).to_have_text("first")
        expect(transcript.locator("details").first).not_to_have_attribute("open", "")
        with page.expect_download() as download:
            page.get_by_role("button", name="page.svg").click()
        assert "onload" in download.value.path().read_text()

        message.fill("unsent")
        page.context.set_offline(True)
        tiny.daemon().kill()
        tiny.ok("ask", "one", "said meanwhile")
        page.context.set_offline(False)
        expect(transcript.locator('[data-kind="text"]').last).to_have_text("said meanwhile")
        page.reload()
        expect(message).to_have_value("unsent")

        page.get_by_label("Attach files").set_input_files(tiny.write("design.txt", "blue"))
        page.get_by_role("button", name="Send").click()
        expect(transcript).to_contain_text("design.txt")
        expect(message).to_have_value("")
        tiny.ok("wait", "one")
        page.get_by_role("button", name="Fork").click()
        expect(page.locator("h1")).not_to_have_text("one idle")
        page.get_by_role("button", name="Stop").click()
        expect(page.locator("h1")).to_contain_text("stopped")


@pytest.mark.full
def test_a_dev_server_on_another_port_gets_nothing_of_ours(tiny, server):
    received = []

    class DevServer(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            received.append(str(self.headers))
            self.send_response(200)
            self.end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), DevServer) as dev, browser_page() as page:
        threading.Thread(target=dev.serve_forever, daemon=True).start()
        sign_in(page, server)
        page.goto(f"http://127.0.0.1:{dev.server_port}/ui")
        assert page.evaluate("localStorage.length") == 0 and page.context.cookies() == []
        assert received and "fleet_" not in "".join(received)
        dev.shutdown()


@pytest.mark.full
def test_the_board_drains_and_every_page_opens(tiny, server):
    configure(tiny, dailyBudget={"tokens": 1000})
    with browser_page() as page:
        sign_in(page, server, "board")
        page.get_by_label("A new task's title").fill(MARKUP)
        page.get_by_role("button", name="Add").click()
        expect(page.locator("#column-3")).to_contain_text(MARKUP)
        page.get_by_role("button", name="Drain the board").click()
        eventually(lambda: tiny.ok("task", "show", "1")["task"]["state"] == "failed")
        for address, text in (
            ("task?id=1", "Retry"),
            ("usage?measure=tokens", "The fleet, today"),
            ("usage", "task 1"),
        ):
            page.goto(f"{server.url}/ui#/{address}")
            expect(page.locator("main")).to_contain_text(text)
        page.goto(f"{server.url}/ui#/worker?id=nobody")
        expect(page.get_by_role("alert")).to_contain_text("cannot find worker")
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("heading", name="Sign in with a link")).to_be_visible()


@pytest.mark.full
def test_a_boss_run_s_proof_is_read_by_anyone_and_approved_with_a_note(tiny, server):
    stages(tiny, scout="true", worker="echo line >>lines", manager=PASS, adversary=PASS)
    tiny.ok("boss", "setup", "--apply")
    handle = tiny.ok("boss", "create", "stage", "--mode=direct")["run"]["handle"]
    tiny.ok("boss", "status", handle, "--wait")
    with browser_page() as page:
        page.goto(tiny.ok("web", "--no-open", "--read-only")["loginUrl"])
        page.get_by_role("link", name="Read the proof").click()
        expect(page.locator("#proof-diff")).to_contain_text("+line")
        expect(page.get_by_role("button", name="Approve and land")).to_be_disabled()
        sign_in(page, server, f"run?id={handle}")
        page.get_by_label("What you checked").fill("The lines")
        page.get_by_role("button", name="Approve and land").click()
        expect(page.locator("h1")).to_contain_text("done")
    assert (tiny.repo / "lines").exists()
