"""Sleeping, waking, queueing and coming back."""

import json

import pytest

from tests.support.apis import Say, Shell
from tests.support.settings import KEY
from tests.support.steps import configure, fleet_command, inside
from tests.support.user import eventually, finish, main_process, systemctl

WAITS = "shell until [ -e opened ]; do sleep 0.05; done; echo late"


def states(user):
    return {worker["id"]: worker["state"] for worker in user.ok("list")["workers"]}


def test_a_worker_sleeps_unless_it_left_a_process_and_wakes_with_its_conversation(user, model, harness):
    server = "setsid -f sh -c 'echo $$ >pid; until [ -e opened ]; do sleep 0.05; done' >/dev/null 2>&1; sleep 0.2"
    user.write("project/serve", server)  # Hermes refuses a command that names setsid.
    task = model.script(Shell("sh serve"), Say("first reply"))
    first = user.ok("spawn", "--id=api", f"--harness={harness}", task)["worker"]
    user.ok("wait", "api")
    assert "left sh" in user.fails("hibernate", "api")["error"]["message"]
    configure(user, defaultHarness="pi", hibernateAfterMinutes=0.005)
    user.ok("renew")
    assert user.fails("inbox", "--wait", "--timeout=1", status=124) and states(user) == {"api": "idle"}
    (user.repo / "opened").touch()
    eventually(lambda: states(user) == {"api": "hibernated"})
    assert user.units() == [] and user.status("api")["reply"] == "first reply"

    user.daemon().kill()
    user.env = {name: value for name, value in user.env.items() if value != KEY}
    woken = user.ok("ask", "api", model.script(Say("second reply")))
    assert (woken["reply"], model.requests[-1].key) == ("second reply", KEY) and "first reply" in model.requests[
        -1
    ].text
    assert woken["worker"]["runId"] != first["runId"] and woken["worker"]["sessionId"] == first["sessionId"]
    user.ok("stop", "api")
    assert list(user.paths.state.glob("spawns/*")) == list(user.paths.state.glob("runs/*")) == []


def test_a_message_that_races_hibernation_wakes_the_worker(tiny):
    configure(tiny, hibernateAfterMinutes=0.001)
    tiny.ok("spawn", "--id=api")
    assert [tiny.ok("ask", "api", f"number {n}")["reply"] for n in range(12)] == [f"number {n}" for n in range(12)]
    assert len(json.loads(tiny.ok("ask", "api", "recall")["reply"])["prompts"]) == 12


def test_spawns_over_the_limit_queue_in_order_and_an_idle_worker_makes_room(tiny):
    configure(tiny, maxWorkers=1)
    tiny.ok("spawn", "--id=first", WAITS)
    for name in ("second", "given-up", "third"):
        queued = tiny.ok("spawn", f"--id={name}", f"shell echo {name} >>order; echo done")["worker"]
        assert (queued["state"], queued["queuedBecause"]) == ("queued", "maxWorkers is 1")
    assert tiny.ok("stop", "given-up")["workers"][0]["state"] == "stopped"
    running = tiny.start("run", "--id=last", "shell echo last >>order; echo done")
    eventually(lambda: states(tiny).get("last") == "queued")
    assert len(tiny.units()) == 1
    (tiny.repo / "opened").touch()
    assert "last is queued" in finish(running).stderr
    assert (tiny.repo / "order").read_text().split() == ["second", "third", "last"]
    assert [states(tiny)[name] for name in ("first", "second", "third")] == ["hibernated"] * 3
    assert [each["from"] for each in tiny.ok("inbox")["messages"] if each["kind"] == "failure"] == ["given-up"]


@pytest.mark.full
def test_a_harness_s_own_limit_holds_back_no_other_harness(tiny):
    configure(tiny, maxWorkersPerHarness={"tiny": 1})
    tiny.ok("spawn", "--id=first", WAITS)
    assert tiny.ok("spawn", "--id=second")["worker"]["queuedBecause"] == "maxWorkersPerHarness.tiny is 1"
    assert tiny.ok("spawn", "--harness=claude")["worker"]["state"] == "idle"
    configure(tiny)
    eventually(lambda: states(tiny)["second"] == "idle")


def test_a_worker_that_waits_for_its_child_or_a_sleeping_teammate_does_not_deadlock(tiny):
    configure(tiny, maxWorkers=1)
    tiny.ok("spawn", "--id=peer")
    tiny.ok("spawn", "--id=lead", "--scope=project_controller")
    assert states(tiny) == {"peer": "hibernated", "lead": "idle"}
    assert inside(tiny, "lead", "run", "from the child")["reply"] == "from the child"
    assert inside(tiny, "lead", "intercom", "ask", "peer", "from the peer")["reply"] == "from the peer"


def test_an_answer_wakes_the_worker_that_asked(tiny):
    tiny.ok("spawn", "--id=api", fleet_command("choices", "present", "Which?", "red", "blue", "--timeout=0.1"))
    eventually(lambda: tiny.status("api")["reply"])
    tiny.ok("hibernate", "api")
    tiny.ok("choices", "answer", "api", "blue")
    assert tiny.ok("wait", "api")["workers"][0]["reply"] == "blue"


def test_a_worker_comes_back_and_its_turn_is_marked_as_a_repeat_until_it_is_stopped(tiny):
    unit = tiny.ok("spawn", "--id=api", "--restart=failure", WAITS)["worker"]["unit"]
    tiny.ok("send", "api", "recall")
    eventually(lambda: tiny.status("api")["currentTool"])
    main_process(unit).kill()
    eventually(lambda: tiny.status("api")["unit"] != unit)
    (tiny.repo / "opened").touch()
    prompts = json.loads(tiny.ok("wait", "api")["workers"][0]["reply"])["prompts"]
    assert ["repeated after a restart" in prompt for prompt in prompts] == [False, True]

    systemctl("stop", tiny.status("api")["unit"])
    eventually(lambda: states(tiny)["api"] == "queued")
    tiny.ok("stop", "api")
    tiny.daemon().kill()
    assert states(tiny)["api"] == "stopped"


@pytest.mark.full  # The waits between restarts add up to half a minute.
def test_a_message_that_crashes_its_harness_is_given_up_and_so_is_a_worker_in_a_crash_loop(tiny):
    tiny.ok("spawn", "--id=api", "--restart=always")
    assert tiny.fails("ask", "api", "crash")["error"]["code"] == "crash"
    assert tiny.fails("ask", "api", "crash")["error"]["code"] == "crash_loop"
    assert states(tiny)["api"] == "failed"


def test_a_worker_that_the_config_declares_is_started_and_a_stop_stays(tiny):
    configure(tiny, workers={"watcher": {"cwd": "~/project", "task": "hello"}, "lost": {"cwd": "/no/such"}})
    assert "workers.lost" in tiny.cli("list").stderr
    assert tiny.ok("wait", "watcher")["workers"][0]["reply"] == "hello"
    assert (tiny.status("watcher")["restart"], tiny.status("watcher")["leaseEndsAt"]) == ("failure", None)
    tiny.ok("stop", "watcher")
    assert states(tiny) == {"watcher": "stopped"}
