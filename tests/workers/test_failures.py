"""What has gone wrong for users of other tools, where no other test covers it."""

import json
import shutil
import subprocess

import psutil
import pytest

from fleet.client import Client
from fleet.errors import FleetError
from fleet.store.database import KEPT_EACH, Store
from tests.support.apis import Say
from tests.support.marks import only_in_full
from tests.support.steps import configure, fake_claude
from tests.support.user import finish, is_gone

NO_RETENTION = {"stoppedWorkerRetentionDays": 1e-9, "dirtyStoppedWorkerRetentionDays": 1e-9}


def test_a_process_leaked_in_every_turn_is_shown_and_stopped(tiny):
    tiny.ok("spawn", "--id=one")
    for _ in range(20):
        tiny.ok("ask", "one", "shell (setsid sleep 600 >/dev/null 2>&1 &); echo leaked")
    status = tiny.status("one")
    leaked = [each["pid"] for each in status["processes"] if each["name"] == "sleep"]
    assert len(leaked) == 20 and status["rssBytes"] == sum(each["rssBytes"] for each in status["processes"])
    tiny.ok("stop", "one")
    assert all(map(is_gone, leaked))


def test_cleanup_spares_the_user_s_own_agent_and_a_live_worker_s_mail(tiny):
    own = subprocess.Popen([shutil.copy("/bin/sleep", tiny.home / "claude"), "600"], cwd=tiny.repo)
    configure(tiny, **NO_RETENTION, orphanRuntimeRetentionMinutes=1e-9)
    tiny.ok("spawn", "--id=one")
    tiny.ok("cleanup", "--execute")
    assert tiny.ok("ask", "one", "still here")["reply"] == "still here"
    for text in ("hang", "dead mail"):
        tiny.ok("send", "one", text)
    tiny.ok("cleanup", "--execute")
    tiny.ok("stop", "--all")
    mail = tiny.ok("inbox")["messages"]
    assert any(each["kind"] == "failure" and "dead mail" in each["text"] for each in mail), mail
    assert own.poll() is None
    own.kill()
    own.wait()


def test_a_harness_that_answers_and_never_exits_has_succeeded(user):
    deaf = "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN)"
    fake_claude(user, f"{deaf}\nhandshake(); answer(take(), str(os.getpid())); time.sleep(600)")
    assert not psutil.pid_exists(int(user.ok("run", "--harness=claude", "a task")["reply"]))


def test_a_pipeline_does_not_advance_past_a_harness_that_exits_well_with_no_answer(user):
    fake_claude(user, "handshake(); take(); print('permission refused', file=sys.stderr)")
    failed = user.fails("pipeline", "run", "trivial", "a task", "--harness=claude")
    assert "permission refused" in failed["error"]["message"] and len(failed["run"]["stages"]) == 1


@pytest.mark.parametrize("name", ["pi", "opencode"])
@pytest.mark.full
def test_parallel_starts_share_no_lock_and_no_database(user, model, name):
    started = [user.start("run", "--json", f"--harness={name}", model.script(Say("done"))) for _ in range(4)]
    assert [json.loads(finish(process).stdout).get("reply") for process in started] == ["done"] * 4


@pytest.mark.parametrize(
    ("name", "files"), [("claude", "projects/*/*"), *only_in_full(("codex", "sessions/**/*"), ("pi", "**/*"))]
)
def test_a_session_that_a_crash_left_empty_starts_anew_and_says_so(user, model, name, files):
    user.ok("run", f"--harness={name}", "--id=one", model.script(Say("first")))
    [transcript] = user.paths.state.glob(f"workers/one/*/harness/{files}.jsonl")
    transcript.write_text("")
    done = user.ok("run", "--id=one", model.script(Say("second")))
    assert done["reply"] == "second" and "this is a new one" in str(done["warnings"])


def test_queues_transcripts_and_logs_are_bounded(tiny):
    tiny.ok("spawn", "--id=one", "hang")
    call = Client(tiny.env, lambda _: None).call
    with pytest.raises(FleetError, match="200 messages are waiting"):
        for _ in range(200):
            call("send", {"id": "one", "text": "more"})
    store = Store(tiny.paths.database)
    with store.transaction():
        for number in range(KEPT_EACH + 5):
            store.add_entry(conversation := store.worker("one").conversation.id, 0, "text", "", str(number))
    tiny.paths.daemon_log.write_text("noise\n" * 2**18)
    tiny.ok("cleanup", "--execute")
    assert store.entries_after(conversation, 0)[0].text == "5" and tiny.paths.daemon_log.stat().st_size < 1000
    assert tiny.status("one")["queuedMessages"] == 199
