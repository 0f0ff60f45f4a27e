"""`--on-limit switch`: another harness answers what a usage limit holds."""

import time
from pathlib import Path

import pytest

from fleet.model.usage import Usage
from fleet.reconcile.budgets import left_of
from fleet.teams.switching import _Switch
from tests.support.apis import Fail, Hold, Say, Shell
from tests.support.steps import configure
from tests.support.user import eventually
from tests.support.work import run_in

pytestmark = pytest.mark.full


@pytest.fixture
def limit(user):
    """A step that fails with a limit which outlasts the test. Only a plan has such a limit."""
    user.env["CLAUDE_CODE_OAUTH_TOKEN"] = user.env.pop("ANTHROPIC_API_KEY")
    return Fail("plan_limit", int(time.time()) + 7200)


def test_run_gets_the_outcome_from_the_first_harness_that_is_not_limited(user, model, limit):
    configure(user, defaultHarness="claude", maxWorkers=1, routing={"preference": ["claude", "pi", "codex"]})
    task = model.script(Shell("echo half >one"), limit, limit, Shell("echo $COLOUR >two"), Say("finished"))
    flags = ["--id=api", "--worktree", "--on-limit=switch", "--env=COLOUR=green", "--network=none"]
    result = user.ok("run", *flags, "--check=test -e one && test -e two", task)
    assert result["reply"] == "finished" and "api-codex takes its message" in str(result["warnings"])
    assert "echo half >one" in model.requests[-1].text
    assert Path(result["worker"]["workspace"]["path"], "two").read_text() == "green\n"
    stand_in = user.status("api-codex")
    assert (stand_in["state"], stand_in["network"]) == ("stopped", "none")


def test_wait_and_ask_get_the_outcome_even_if_the_daemon_dies(tiny, model, limit):
    configure(tiny, routing={"preference": ["claude", "tiny"]})
    task = f"{model.script(limit)}\nshell touch begun; until test -e go; do sleep 0.1; done; echo finished"
    tiny.ok("spawn", "--id=api", "--harness=claude", "--on-limit=switch", task)
    eventually((tiny.repo / "begun").exists)
    tiny.daemon().kill()
    (tiny.repo / "go").touch()
    assert tiny.ok("wait", "api")["workers"][0]["reply"] == "finished\n"
    assert tiny.ok("ask", "api", "hello again")["reply"] == "hello again"

    tiny.ok("send", "api", "shell touch hanging; sleep 600")
    eventually((tiny.repo / "hanging").exists)
    assert tiny.ok("interrupt", "api")["interrupted"]
    eventually(lambda: len(tiny.units()) == 1)


def test_a_stand_in_s_complete_lands_the_work(tiny, model, limit):
    configure(tiny, routing={"preference": ["claude", "tiny"]})
    task = f"{model.script(limit)}\nshell echo x >made; agent_fleet complete --summary 'Add a file' 2>&1"
    tiny.ok("spawn", "--id=api", "--worktree", "--harness=claude", "--on-limit=switch", task)
    reply = tiny.ok("wait", "api")["workers"][0]["reply"]
    assert "fleet/api" in reply and tiny.git("show", "fleet/api:made") == b"x\n", reply


def test_what_a_stand_in_s_workers_spend_counts_against_the_first_worker(services):
    services.ok("spawn", "--id=lead", "--harness=claude", "--max-turns=10", "hello")
    services.ok("spawn", "--id=lead-codex", "--harness=codex")
    lead, stand_in = (services.store.worker(name) for name in ("lead", "lead-codex"))
    stand_in.turns_by_children, stand_in.spent_by_children = 4, Usage(output_tokens=50)
    _Switch(services.core, lead, lead.spawn_id)._take_result(stand_in, None)
    lead = services.store.worker("lead")
    assert left_of(lead.launch.budget, lead) == {"turns": 6} and lead.spent_by_children.output_tokens == 50


def test_run_fails_with_the_limit_if_no_other_harness_can_take_over(user, model, limit):
    configure(user, defaultHarness="claude", routing={"preference": ["claude"]})
    failed = user.fails("run", "--on-limit=switch", model.script(limit), status=75)
    assert "no other harness could take over" in str(failed)


def test_a_controller_s_worker_switches_with_its_variables(tiny, model, limit):
    configure(tiny, routing={"preference": ["claude", "tiny"]})
    tiny.ok("spawn", "--id=lead", "--harness=tiny", "--scope=project_controller", "--env=COLOUR=green")
    task = f"{model.script(limit)}\nshell echo $COLOUR >colour"
    tiny.write(f"{tiny.repo.name}/task", task)
    flags = "--id=api --harness=claude --on-limit=switch --env=COLOUR"
    run_in(tiny, "lead", f'agent_fleet spawn {flags} "$(cat task)"')
    eventually(lambda: (tiny.repo / "colour").exists() or "no other harness" in str(tiny.status("api")))
    assert (tiny.repo / "colour").exists(), tiny.status("api")["warnings"]
    assert tiny.status("api-tiny")["manager"] == "lead"
    eventually(lambda: (tiny.repo / "colour").read_text() == "green\n")


def test_a_stand_in_s_complete_closes_the_task_of_the_first_worker(tiny, model, limit):
    configure(tiny, routing={"preference": ["claude", "tiny"]})
    tiny.ok("task", "create", "Add a file")
    tiny.ok("spawn", "--id=api", "--worktree", "--harness=claude", "--on-limit=switch")
    tiny.ok("ask", "api", model.script(Shell("agent_fleet task claim 1"), Say("claimed")))
    task = f"{model.script(limit)}\nshell echo x >made; agent_fleet complete --summary 'Add a file' 2>&1"
    assert "Task 1 is closed" in tiny.ok("ask", "api", task)["reply"]


def test_a_switched_message_is_one_turn_whatever_is_run_meanwhile(user, model, limit):
    configure(user, defaultHarness="claude", routing={"preference": ["claude", "codex"]})
    pause = Hold(Shell("echo whole >two"))
    task = model.script(Shell("echo half >one"), limit, Shell("echo half >two"), pause, Say("done"), Say("done"))
    user.ok("spawn", "--id=api", "--worktree", "--harness=claude", "--on-limit=switch", task)
    assert pause.reached.wait(120)
    assert "two" in user.ok("diff", "api")["diff"]
    assert "still working" in str(user.ok("checkout", "api")["warnings"])
    assert "still working" in str(user.ok("land", "api", "--dry-run")["landing"]["warnings"])
    assert "middle of a turn" in str(user.ok("fork", "api")["warnings"])
    user.ok("send", "api-codex", "--steer", "Use tabs")
    pause.release.set()
    assert "warning: api has met a usage limit" in user.cli("wait", "api").stderr
    assert "Use tabs" in model.requests[-1].text
    assert "goes on by itself" not in user.cli("inbox").stdout

    listed = user.ok("undo", "api", "--list")["checkpoints"]
    assert [(each["kind"], each["files"]) for each in listed] == [("start", 0), ("turn", 2)]
    assert user.ok("diff", "api", "--turn=last", "--name-only")["diff"].split() == ["one", "two"]
    assert user.ok("undo", "api")["files"] == 2


def test_a_steer_says_that_it_does_not_reach_the_stand_in(user, model, limit):
    configure(user, defaultHarness="claude", routing={"preference": ["claude", "codex"]})
    pause = Hold(Say("done"))
    user.ok("spawn", "--id=api", "--harness=claude", "--on-limit=switch", model.script(limit, pause))
    assert pause.reached.wait(120)
    assert "agent_fleet send api-codex --steer" in user.cli("send", "api", "--steer", "Use tabs").stderr
    user.ok("stop", "api")
    pause.release.set()


def test_a_stand_in_s_warning_about_an_attachment_reaches_the_caller(user, model, limit):
    configure(user, defaultHarness="claude", routing={"preference": ["claude", "codex"]})
    image = user.home / "cut.png"
    image.write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(40))
    user.ok("spawn", "--id=api", "--harness=claude", "--on-limit=switch", model.script(limit, Say("done")))
    user.ok("wait", "api")
    asked = user.cli("ask", "api", f"--attach={image}", model.script(Say("seen")))
    assert "the worker got the image cut.png only as a file" in asked.stderr and "collide" not in asked.stderr
