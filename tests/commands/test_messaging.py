import json

from tests.support.apis import Fail, Hold, Say
from tests.support.user import eventually, finish


def spawn(user, worker_id, *steps):
    user.ok("spawn", "--harness=claude", f"--id={worker_id}", *([user.model.script(*steps)] if steps else []))


def test_wait_any_all_and_timeout(user):
    slow = Hold(Say("slow reply"))
    spawn(user, "slow", slow)
    spawn(user, "quick", Say("quick reply"))
    assert [(w["id"], w["reply"]) for w in user.ok("wait", "slow", "quick", "--any")["workers"]] == [
        ("quick", "quick reply")
    ]
    late = user.fails("wait", "slow", "quick", "--timeout=0.2", status=124)
    assert [w["state"] for w in late["workers"]] == ["working", "idle"]
    assert user.ok("wait", "quick", "--timeout=0")["workers"][0]["reply"] == "quick reply"
    slow.release.set()
    assert user.cli("wait", "slow", "quick").stdout == "slow: idle\nslow reply\n\nquick: idle\nquick reply\n"


def test_wait_fails_for_one_failed_worker_and_still_prints_the_other(user):
    spawn(user, "good", Say("good reply"))
    spawn(user, "bad", Fail("billing"))
    done = user.cli("wait", "good", "bad")
    assert done.returncode == 1 and "good reply" in done.stdout and "bad did not answer (billing)" in done.stderr


def test_an_ask_that_times_out_leaves_its_message_standing(user, model):
    hold = Hold(Say("late reply"))
    spawn(user, "api")
    user.fails("ask", "api", model.script(hold), "--timeout=0.2", status=124)
    hold.release.set()
    assert user.cli("wait", "api").stdout == "late reply\n"


def test_racing_askers_each_get_their_own_reply(user, model):
    spawn(user, "api")
    asking = [user.start("ask", "api", model.script(Say(f"reply {n}"))) for n in range(6)]
    assert [finish(process).stdout for process in asking] == [f"reply {n}\n" for n in range(6)]


def test_texts_come_from_files_and_name_their_sender(user, model):
    user.ok("spawn", "--id=api", "--harness=claude", "--manager=lead")
    user.ok("send", "api", "--manager=lead", f"--text-file={user.write('note', 'from a file')}")
    user.ok("ask", "api", "--text-file=-", stdin="from standard input")
    assert "[Message from lead]\n\nfrom a file" in model.requests[0].text
    assert "[Message from operator]\n\nfrom standard input" in model.requests[1].text


def test_stop_fails_the_messages_that_it_races_and_tells_their_senders(user, model):
    hold = Hold(Say("never"))
    spawn(user, "api", hold)
    hold.reached.wait()
    asking = user.start("ask", "--json", "api", "queued behind")
    eventually(lambda: user.status("api")["queuedMessages"] == 1)
    user.ok("stop", "api")
    result = json.loads(finish(asking).stdout)
    assert (result["error"]["code"], result["message"]["state"]) == ("stopped", "failed")
    error = user.fails("send", "api", "too late")["error"]
    assert error["code"] == "not_running" and "spawn --id api" in error["hint"]
    hold.release.set()


def test_an_unknown_id_gets_the_near_matches(bare_services):
    spawn(bare_services, "api-builder")
    for command in (
        ["send", "api-bulder", "x"],
        ["ask", "api", "x"],
        *([name, "api-bilder"] for name in ("wait", "status", "logs", "stop", "interrupt")),
    ):
        error = bare_services.fails(*command)["error"]
        assert (error["code"], error["hint"]) == ("unknown_worker", "did you mean api-builder?")


def test_an_interrupt_says_whether_there_was_a_turn_and_a_pipe_gets_a_reply_unchanged(tiny):
    tiny.ok("spawn", "--id=api", "hang")
    assert tiny.ok("interrupt", "api")["interrupted"] is True
    assert tiny.ok("interrupt", "api")["interrupted"] is False
    assert tiny.cli("ask", "api", "\x1b[1mbold").stdout == "\x1b[1mbold\n"
    assert "\x1b" not in tiny.cli("logs", "api").stdout
