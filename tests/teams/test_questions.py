"""A job whose worker has an open question waits, and the answer resumes it."""

import pytest

from tests.support.steps import configure
from tests.support.user import eventually
from tests.support.work import commit, git, stages, subjects

DRAIN = ("task", "drain", "--role=implementer", "--mode=direct", "--workers=1")
ASK = "agent_fleet intercom ask manager 'Which colour?' --timeout 0.1"


def states(user):
    return [task["state"] for task in user.ok("task", "list", "--all")["tasks"]]


def waiting_drain(user):
    """Run a drain whose first task asks and guesses. The tiny agent runs the answer as its next command."""
    user.ok("task", "create", "Paint", f"--body=shell {ASK}; {commit('colour', 'guess')}")
    user.ok("task", "create", "Varnish", f"--body=shell {commit('varnish')}; echo done", "--needs=1")
    user.ok("task", "create", "Sweep", f"--body=shell {commit('swept')}; echo done")
    return user.fails(*DRAIN)


@pytest.mark.full
def test_a_task_waits_for_its_answer_across_a_restart_and_then_the_drain_goes_on(tiny):
    waiting = waiting_drain(tiny)
    assert (
        waiting["error"]["code"] == "question" and "1 done, 0 failed, 1 waiting, 1 left" in waiting["error"]["message"]
    )
    assert states(tiny) == ["waiting", "blocked", "closed"] and subjects(tiny) == ["Add swept", "Start"]
    question = waiting["tasks"][0]["question"]
    for words in (["list"], ["show", "1"]):
        shown = tiny.cli("task", *words).stdout
        assert "Which colour?" in shown and f"agent_fleet intercom reply --to {question['worker']}" in shown
    assert tiny.fails(*DRAIN)["run"]["id"] == waiting["run"]["id"]
    with_other_flags = tiny.fails(*DRAIN, "--check=true")
    assert with_other_flags["error"]["code"] == "question" and with_other_flags["tasks"][0]["state"] == "waiting"
    tiny.ok("task", "create", "Added later", f"--body=shell {commit('later')}")

    tiny.ok("hibernate", question["worker"])
    tiny.daemon().kill()
    tiny.ok("intercom", "reply", "--to", question["worker"], f"shell {commit('colour', 'blue')}; echo done")
    assert tiny.ok("pipeline", "status", waiting["run"]["id"], "--wait")["run"]["summary"].endswith("0 failed, 1 left")
    assert states(tiny) == ["closed", "closed", "closed", "ready"] and git(tiny, "show", "HEAD:colour") == "blue"


@pytest.mark.full
def test_a_broadcast_is_no_answer_but_a_message_to_the_worker_is(tiny):
    waiting = waiting_drain(tiny)
    worker = waiting["tasks"][0]["question"]["worker"]
    assert f"intercom reply --to {worker}" in tiny.cli("broadcast", "shell echo noted").stderr
    tiny.ok("wait", worker)
    assert tiny.fails("pipeline", "status", waiting["run"]["id"], "--wait")["error"]["code"] == "question"
    assert states(tiny)[0] == "waiting" and not (tiny.repo / "colour").exists()

    assert "counts as the answer" in tiny.cli("send", worker, f"shell {commit('colour', 'blue')}; echo done").stderr
    tiny.ok("pipeline", "status", waiting["run"]["id"], "--wait")
    assert git(tiny, "show", "HEAD:colour") == "blue"


@pytest.mark.full
def test_a_refusal_to_forget_a_waiting_task_s_worker_says_how_to_end_the_run(tiny):
    worker = waiting_drain(tiny)["tasks"][0]["question"]["worker"]
    tiny.ok("stop", worker)
    assert "pipeline cancel" in tiny.fails("forget", worker, "--acknowledge")["error"]["hint"]
    hint = tiny.fails("forget", worker, "--discard")["error"]["hint"]
    tiny.ok(*hint.partition("agent_fleet ")[2].split())
    tiny.ok("forget", worker, "--discard")


@pytest.mark.full
def test_taking_a_waiting_task_away_ends_its_run_and_lands_nothing(tiny):
    waiting = waiting_drain(tiny)
    assert "is cancelled" in tiny.cli("task", "close", "1").stderr
    tiny.ok("pipeline", "status", waiting["run"]["id"], "--wait")
    assert subjects(tiny) == ["Add varnish", "Add swept", "Start"] and not (tiny.repo / "colour").exists()


@pytest.mark.full
def test_a_stage_takes_a_message_for_the_answer_and_is_resumed_for_one_if_it_has_stopped(tiny):
    choose = "agent_fleet choices present 'How many coats?' one two --timeout 0.1"
    stages(
        tiny,
        one=f"if grep -q blue ~/prompt; then echo blue >colour; else {ASK}; fi",
        two=f"if grep -q 'Answer from' ~/prompt; then tail -1 ~/prompt >coats; else {choose}; fi",
    )
    run = tiny.fails("pipeline", "run", "--stages=one,two", "stage")["run"]
    assert (run["state"], [stage["state"] for stage in run["stages"]]) == ("waiting", ["waiting"])
    tiny.ok("send", run["questions"][0]["worker"], "blue")
    [question] = tiny.fails("pipeline", "status", run["id"], "--wait")["run"]["questions"]
    assert question["choices"] == ["one", "two"] and (tiny.repo / "colour").read_text() == "blue\n"
    tiny.ok("shutdown")
    tiny.ok("choices", "answer", question["worker"], "2")
    assert tiny.ok("pipeline", "status", run["id"], "--wait")["run"]["state"] == "done"
    assert (tiny.repo / "coats").read_text() == "two"


def test_an_answer_that_comes_just_too_late_for_the_turn_still_reaches_the_worker(tiny):
    late = f"shell {ASK}; echo guess >colour; until [ -e opened ]; do sleep 0.05; done"
    run = tiny.ok("pipeline", "run", "--stages=implementer", late, "--detach")["run"]
    eventually((tiny.repo / "colour").exists)
    tiny.ok("intercom", "reply", "shell echo blue | tee colour")
    (tiny.repo / "opened").touch()
    tiny.ok("pipeline", "status", run["id"], "--wait")
    assert (tiny.repo / "colour").read_text() == "blue\n"


@pytest.mark.full
def test_a_question_when_the_work_comes_back_holds_the_landing(tiny):
    mend = f"if grep -q blue ~/prompt; then echo blue >colour; else echo guess >colour; {ASK}; fi"
    stages(tiny, one=f"if [ -e a ]; then {mend}; else {commit('a')}; fi")
    run = tiny.fails("pipeline", "run", "--stages=one", "stage", "--mode=direct", "--check=test -e colour")["run"]
    assert run["state"] == "waiting" and subjects(tiny)[0] == "Script the stages"
    tiny.ok("intercom", "reply", "blue")
    tiny.ok("pipeline", "status", run["id"], "--wait")
    assert git(tiny, "show", "HEAD:colour") == "blue"


@pytest.mark.full
def test_a_landing_that_waits_for_an_answer_can_be_cancelled(tiny):
    stages(tiny, one=f"if [ -e a ]; then {ASK}; else {commit('a')}; fi")
    tiny.ok("run", "--id=one", "--worktree", "stage")
    error = tiny.fails("land", "one", "--check=false")["error"]
    cancel = error["hint"].rpartition("agent_fleet ")[2]
    assert error["code"] == "question" and tiny.fails("land", "one", "--mode=direct")["error"]["hint"].endswith(cancel)
    assert "is cancelled" in tiny.cli(*cancel.split()).stdout
    assert tiny.ok("land", "one")["landing"]["outcome"] == "fetched"


def test_a_stage_waits_for_a_teammate_s_late_answer(tiny):
    configure(tiny, maxWorkers=4)
    tiny.ok("spawn", "--id=expert")
    slow = "shell until [ -e asked ]; do sleep 0.05; done; echo shell mkdir -v told"
    tiny.ok(
        "pipeline",
        "run",
        "--stages=implementer",
        f"shell agent_fleet intercom ask expert '{slow}' --timeout 0.1; touch asked",
    )
    assert (tiny.repo / "told").exists()
