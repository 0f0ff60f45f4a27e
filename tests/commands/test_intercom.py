import json

import pytest

from tests.support.apis import Ours, Say, Shell
from tests.support.marks import only_in_full
from tests.support.steps import REPORT, fleet_command, inside
from tests.support.user import eventually, finish

LEAD = ["--manager=lead"]


def letters(user, *flags):
    return [(each["from"], each["kind"], each["text"]) for each in user.ok("inbox", *LEAD, *flags)["messages"]]


def spawn(user, *names):
    for name in names:
        user.ok("spawn", f"--id={name}", *LEAD)


def test_each_harness_has_the_brief_and_our_tools_and_asks_its_manager(user, model, harness):
    ask = Ours("agent_fleet_intercom_ask", {"to": "manager", "message": "which port?"})
    task = model.script(Shell("agent_fleet intercom status 'reading\nthe code'"), ask, REPORT)
    user.ok("spawn", "--id=api", f"--harness={harness}", "--permission-profile=review-offline", *LEAD, task)
    [worker] = user.ok("wait", "api", *LEAD)["workers"]
    assert (worker["state"], worker["question"]["text"]) == ("waiting", "which port?"), user.cli("logs", "api").stdout
    assert worker["statusLine"] == "reading the code"
    user.daemon().kill()
    user.ok("intercom", "reply", "port 8123", *LEAD)
    assert "port 8123" in user.ok("wait", "api", *LEAD)["workers"][0]["reply"]
    assert letters(user) == []
    for words in ("Your manager is lead.", "workspace is read-only", "There is no network", "Never claim a check"):
        assert words in model.requests[0].text
    offered = json.dumps(model.requests[0].body)
    assert "agent_fleet_spawn" not in offered and (harness == "codex" or "agent_fleet_intercom_send" in offered)


@pytest.mark.parametrize("profile", ["claude-minimal", *only_in_full("codex-minimal")])
def test_a_minimal_worker_has_no_tools_and_its_final_reply_is_relayed(tiny, model, profile):
    task = model.script(Shell("command -v agent_fleet || echo no command"), REPORT)
    tiny.ok("spawn", "--id=small", f"--profile={profile}", *LEAD, task)
    [(_, kind, text)] = letters(tiny, "--wait")
    assert kind == "reply" and "no command" in text and "intercom" not in json.dumps(model.requests[0].body)
    spawn(tiny, "peer")
    inside(tiny, "peer", "intercom", "send", "small", model.script(Say("relayed")), manager=LEAD)
    assert letters(tiny, "--wait") == [("peer", "reply", "relayed")]
    assert tiny.fails("spawn", f"--profile={profile}", "--scope=project_controller")["error"]["code"] == "unsupported"


def test_the_inbox_holds_replies_messages_and_failures_until_each_is_read_once(tiny):
    spawn(tiny, "api", "web")
    tiny.ok("spawn", "--id=other", "--manager=rival")
    assert tiny.fails("inbox", "--wait", "--timeout=0.1", *LEAD, status=124)["unread"] == 0
    assert tiny.ok("broadcast", "hello", "--steer", *LEAD)["sent"] == ["api", "web"]
    eventually(lambda: tiny.ok("list", *LEAD)["unread"] == 2)
    assert "2 unread" in tiny.cli("status", "api", *LEAD).stderr
    assert sorted(letters(tiny)) == [("api", "reply", "hello"), ("web", "reply", "hello")]
    assert letters(tiny) == [] and len(letters(tiny, "--all")) == 2

    inside(tiny, "api", "intercom", "send", "manager", "half way", manager=LEAD)
    tiny.ok("send", "web", "crash", *LEAD)
    eventually(lambda: tiny.status("web")["state"] == "failed")
    tiny.daemon().kill()
    message, failure = letters(tiny)
    assert message == ("api", "message", "half way") and failure[1] == "failure" and "crashed as asked" in failure[2]
    assert tiny.ok("wait", "--any", *LEAD)["workers"] == [] and tiny.status("other")["lastMessage"] is None


def test_teammates_talk_without_burying_the_manager_s_reply_and_strangers_do_not(tiny):
    spawn(tiny, "api", "web")
    tiny.ok("spawn", "--id=other", "--manager=rival")
    tiny.ok("ask", "web", "the report", *LEAD)
    assert inside(tiny, "api", "intercom", "list", manager=LEAD)["targets"] == ["manager", "web"]
    assert inside(tiny, "api", "intercom", "ask", "web", "an answer", manager=LEAD)["reply"] == "an answer"
    early = fleet_command("intercom", "reply", "early") + "; echo final"
    assert inside(tiny, "api", "intercom", "ask", "web", early, manager=LEAD)["reply"] == "early"
    assert tiny.ok("wait", "web", *LEAD)["workers"][0]["reply"] == "the report" and letters(tiny) == []
    assert "[Message from your teammate api, who waits" in tiny.ok("ask", "web", "recall", *LEAD)["reply"]
    refused = inside(tiny, "api", "intercom", "send", "other", "hello", manager=LEAD)
    assert refused["error"]["code"] == "unknown_teammate"


def test_two_that_ask_each_other_both_get_their_answers(tiny):
    spawn(tiny, "api", "web")
    for me, other in (("api", "web"), ("web", "api")):
        meet = f"shell touch {me}; until [ -e {other} ]; do sleep 0.05; done; "
        tiny.ok("send", me, meet + fleet_command("intercom", "ask", other, f"for {me}").removeprefix("shell "), *LEAD)
    eventually(lambda: tiny.ok("list", *LEAD)["unread"] == 3)
    replies = letters(tiny)
    [refused] = [sender for sender, _, text in replies if '"deadlock"' in text]
    [answered] = {"api", "web"} - {refused}
    assert any(f'"reply": "for {answered}"' in text for *_, text in replies)
    assert (refused, "reply", f"for {refused}") in replies  # The answer came as a message, which it repeats.


@pytest.mark.full
def test_two_that_answer_each_other_for_ever_hit_the_rate_limit(tiny):
    tiny.write(
        "project/volley", 'agent_fleet intercom send $1 "shell sh volley $AGENT_FLEET_WORKER" 2>>refusals; echo ok'
    )
    spawn(tiny, "api", "web")
    tiny.ok("ask", "api", "shell sh volley web", *LEAD)
    [(_, kind, text)] = letters(tiny, "--wait")
    assert kind == "notice" and "30 messages" in text
    tiny.ok("wait", "api", "web", *LEAD)
    assert (tiny.repo / "refusals").read_text().count("rate limit") == 1


def test_a_teammate_is_refused_past_the_rate_limit_and_its_manager_is_told(services):
    spawn(services, "api", "web")
    for _ in range(30):
        services.ok("intercom", "send", "web", "again", worker="api")
    assert "rate limit" in services.cli("intercom", "send", "web", "again", worker="api").stderr
    [(_, kind, text)] = letters(services)
    assert kind == "notice" and "30 messages" in text


def test_a_manager_s_ask_gives_way_to_its_worker_s_question(tiny):
    spawn(tiny, "api")
    task = fleet_command("intercom", "ask", "manager", "which port?")
    assert "which port?" in tiny.fails("ask", "api", task, *LEAD)["error"]["message"]
    tiny.ok("intercom", "reply", "8123", *LEAD)
    assert json.loads(tiny.ok("ask", "api", task, *LEAD)["reply"])["reply"] == "8123"

    tiny.fails("ask", "api", task, *LEAD)
    assert tiny.ok("ask", "api", "use 80", *LEAD)["reply"] == "use 80"
    assert '"superseded"' in letters(tiny)[0][2]
    assert json.loads(tiny.ok("run", task)["reply"])["error"]["code"] == "unsupported"


def test_a_person_answers_a_choice_in_time_or_later(tiny):
    asking = tiny.start("run", "--id=api", fleet_command("choices", "present", "Which?", "red", "blue"))
    [question] = eventually(lambda: tiny.ok("choices", "list")["questions"])
    assert (question["worker"], question["choices"]) == ("api", ["red", "blue"])
    assert "waiting" in tiny.cli("list").stdout
    assert tiny.fails("choices", "answer", "api", "green")["error"]["code"] == "unknown_choice"
    tiny.ok("choices", "answer", question["id"], "2")
    assert json.loads(finish(asking).stdout) == {"choice": "blue", "answeredBy": "operator", "unread": 0}

    spawn(tiny, "web")
    tiny.ok("send", "web", fleet_command("choices", "present", "Which?", "red", "blue", "--timeout=0.1"), *LEAD)
    eventually(lambda: '"timeout"' in (tiny.status("web")["reply"] or ""))
    tiny.ok("choices", "answer", "web", "red")
    assert tiny.ok("wait", "web", *LEAD)["workers"][0]["reply"] == "red"
