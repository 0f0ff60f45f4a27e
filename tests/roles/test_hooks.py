"""What the shim and the daemon do for a role, which is the same on every harness."""

import shutil

import pytest

from tests.support.apis import Ours, Say
from tests.support.roles import give, hook
from tests.support.steps import REPORT
from tests.support.user import eventually, is_gone, main_process


def test_a_start_hook_that_fails_or_overruns_fails_the_spawn(tiny):
    give(tiny, "fails", hooks={"on_start": [hook("echo No database; exit 3")]})
    give(tiny, "slow", hooks={"on_start": [hook("sleep 600 & echo $! >pid; wait", timeout=0.5)]})
    error = tiny.fails("spawn", "--role=fails")["error"]
    assert (
        error["code"] == "cannot_start" and "an on_start hook failed (exit status 3): No database" in error["message"]
    )
    assert "cannot start" not in error["message"] and "agent_fleet role show fails" in error["hint"]
    assert "No database" in tiny.cli("role", "show", "fails").stdout
    assert "did not finish in 0.5 s" in tiny.fails("spawn", "--role=slow")["error"]["message"]
    assert is_gone(int((tiny.repo / "pid").read_text()))


def test_hooks_run_in_the_sandbox_and_never_hold_up_a_stop(tiny):
    key = tiny.write(".ssh/id_sample", "hidden")
    hooks = {"on_notification": [hook(f"cat {key} - >heard")], "on_complete": [hook("touch ending; sleep 600")]}
    give(tiny, "mine", hooks=hooks, stop_hook_delay=2)
    tiny.ok("spawn", "--id=one", "--role=mine")
    tiny.ok("ask", "one", "a letter")
    heard = eventually(lambda: (tiny.repo / "heard").exists() and (tiny.repo / "heard").read_text())
    assert "a letter" in heard and "hidden" not in heard
    # The hook has written its file, but a worker cannot hibernate until the hook has also exited.
    eventually(lambda: len(tiny.status("one")["processes"]) == 2)
    tiny.ok("hibernate", "one")
    assert not (tiny.repo / "ending").exists()
    tiny.ok("ask", "one", "wake up")
    tiny.ok("stop", "one")
    assert (tiny.repo / "ending").exists() and tiny.status("one")["state"] == "stopped"


def test_a_worker_is_sent_back_only_so_often_and_a_crash_has_its_hook(tiny):
    hooks = {"on_session_end": [hook("echo >>tries; exit 1")], "on_failure": [hook("touch failed")]}
    give(tiny, "mine", hooks=hooks)
    tiny.ok("run", "--role=mine", "hello")
    assert (tiny.repo / "tries").read_text() == "\n" * 4 and not (tiny.repo / "failed").exists()
    tiny.fails("run", "--role=mine", "crash")
    assert (tiny.repo / "failed").exists()


@pytest.mark.full
def test_a_worker_keeps_its_role_and_its_restart_policy(tiny):
    path = give(tiny, "mine", env={"DISH": "rice"}, persistent=True, restart="failure", restart_backoff_secs=0.1)
    worker = tiny.ok("spawn", "--id=one", "--role=mine", "hello")["worker"]
    tiny.ok("wait", "one")
    assert tiny.status("one")["leaseEndsAt"] is None
    give(tiny, "mine", env={"DISH": "soup"})
    assert tiny.ok("run", "--role=mine", "shell echo $DISH")["reply"].strip() == "soup"
    path.unlink()
    main_process(worker["unit"]).kill()
    assert tiny.ok("ask", "one", "shell echo $DISH")["reply"].strip() == "rice"
    tiny.ok("stop", "one")
    assert tiny.ok("run", "--id=one", "shell echo $DISH")["reply"].strip() == "rice"
    shutil.rmtree(tiny.paths.state / "workers/one")
    assert tiny.fails("spawn", "--id=one")["error"]["code"] == "bad_role"  # Not resumed without its limits.


def test_an_idle_worker_is_nudged_once(tiny):
    give(tiny, "mine", nudges={"tidy": {"on": "idle", "afterSeconds": 0.2, "text": "shell echo >>nudged; echo done"}})
    tiny.ok("spawn", "--id=one", "--role=mine", "hello")
    eventually((tiny.repo / "nudged").exists)
    tiny.ok("wait", "one")
    tiny.ok("hibernate", "one")
    assert (tiny.repo / "nudged").read_text() == "\n"


def test_a_role_s_scope_and_its_list_of_commands(services):
    give(services, "mine", authorization={"scope": "project_controller"}, allowed_lifecycle_operations=["spawn"])
    services.ok("spawn", "--id=boss", "--role=mine")
    assert services.inside("boss", "spawn", "--id=helper")["worker"]["id"] == "helper"
    assert services.inside("boss", "stop", "helper")["error"]["code"] == "forbidden"
    assert services.inside("boss", "memory", "recall")["error"]["code"] == "forbidden"


@pytest.mark.full
def test_cao_s_and_hermes_s_ways_to_delegate(tiny, model):
    give(tiny, "hand", harness="tiny")
    give(tiny, "cao", role="supervisor")
    give(tiny, "hermes", "Use task(subagent_type=...).", toolsets=["file"], scope="project_controller")
    calls = {
        "cao": Ours("handoff", {"agent_profile": "hand", "message": "shell touch made && echo it is made"}),
        "hermes": Ours("__task", {"subagent_type": "hand", "description": "d", "prompt": "shell echo it is made"}),
    }
    for role, call in calls.items():
        assert "it is made" in tiny.ok("run", "--harness=claude", f"--role={role}", model.script(call, REPORT))["reply"]
    assert (tiny.repo / "made").exists()

    steps = [
        Ours("assign", {"agent_profile": "hand", "message": "hello"}),
        Ours("send_message", {"message": "Half way."}),
        Say("done"),
    ]
    tiny.ok("spawn", "--id=boss", "--harness=claude", "--role=cao", model.script(*steps))
    tiny.ok("wait", "boss")
    [helper] = {each["id"] for each in tiny.ok("list", "--all")["workers"] if each["state"] != "stopped"} - {"boss"}
    tiny.ok("ask", "boss", model.script(Ours("delete_terminal", {"terminal_id": helper}), Say("done")))
    assert tiny.status(helper)["state"] == "stopped" and "Half way." in str(tiny.ok("inbox"))
