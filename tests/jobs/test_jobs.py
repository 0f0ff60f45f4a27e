"""Where a job lands, what it may spend, and how it meets faults."""

import pytest
import yaml

from tests.support.apis import Say, Shell
from tests.support.steps import configure
from tests.support.user import eventually
from tests.support.work import commit, git, project, stages, subjects

DRAIN = ("task", "drain", "--role=implementer", "--mode=direct", "--workers=1")


def create(user, title, command, *flags):
    user.ok("task", "create", title, f"--body=shell {command}; echo done", *flags)


def held_drain(user, *flags):
    """Start a drain of two tasks, whose first waits until the file that is returned exists."""
    gate = user.write("gate/file", "").parent
    project(user, read=[str(gate)])
    create(user, "First", f"until [ -e {gate}/open ]; do sleep 0.05; done; {commit('a')}")
    create(user, "Second", f"test -e a && {commit('b')}")
    run = user.ok(*DRAIN, "--detach", *flags)["run"]
    eventually(lambda: [worker["state"] for worker in user.ok("list")["workers"]] == ["working"])
    return run, gate / "open"


@pytest.mark.full
def test_a_drain_lands_where_it_started_whatever_is_checked_out_later(tiny):
    main = git(tiny, "branch", "--show-current")
    run, gate = held_drain(tiny)
    tiny.git("switch", "-qc", "other")
    gate.touch()
    assert tiny.ok("pipeline", "status", run["id"], "--wait")["run"]["target"] == main
    assert subjects(tiny, main) == ["Add b", "Add a", "Start"] and subjects(tiny, "other") == ["Start"]

    create(tiny, "Third", f"test -e b && {commit('c')}")
    for wrong in ("--target=nope", "--base=nope", "--harness=nope"):
        assert "nope" in tiny.cli(*DRAIN, wrong).stderr and tiny.ok("task", "list")["tasks"][0]["state"] == "ready"
    tiny.ok(*DRAIN, f"--target={main}")
    tiny.ok(
        "pipeline",
        "run",
        "--stages=implementer",
        f"shell {commit('d')}; echo done",
        "--base=other",
        f"--target={main}",
        "--mode=direct",
    )
    assert len(subjects(tiny, main)) == 5 and subjects(tiny, "other") == ["Start"]


@pytest.mark.full
def test_a_schedule_lands_on_the_branch_that_it_was_added_on(tiny):
    main = git(tiny, "branch", "--show-current")
    added = tiny.ok(
        "schedule", "add", "job", "yearly", f"shell {commit('a')}; echo done", "--role=implementer", "--mode=direct"
    )
    assert added["schedule"]["target"] == main
    tiny.git("switch", "-qc", "other")
    tiny.ok("schedule-due", "job")
    tiny.ok("pipeline", "status", tiny.ok("schedule", "list")["schedules"][0]["lastRun"], "--wait")
    assert (len(subjects(tiny, main)), len(subjects(tiny, "other"))) == (2, 1)


def test_a_task_that_meets_a_system_error_fails_once_with_the_cause(tiny):
    create(tiny, "Unlucky", commit("a"))
    (tiny.repo / ".git/info/exclude").write_text("secret.env\n")
    tiny.write("project/secret.env", "x").chmod(0)
    project(tiny, copy=["secret.env"])
    [task] = tiny.fails(*DRAIN)["tasks"]
    assert task["state"] == "failed" and "secret.env" in task["reason"]["message"]
    assert len(tiny.ok("task", "show", "1")["task"]["notes"]) == 1


@pytest.mark.parametrize("name", ["config.json", "profiles/own.md", "pipelines/own.yaml"])
@pytest.mark.full
def test_a_half_written_file_fails_no_task(tiny, name):
    tiny.write(".config/agent-fleet/profiles/own.md", "---\ndescription: Builds.\n---\nBuild it.\n")
    tiny.write(".config/agent-fleet/pipelines/own.yaml", "stages: [own]\n")
    run, gate = held_drain(tiny)
    tiny.ok("task", "update", "2", "--pipeline=own")
    path = tiny.paths.config / name
    whole = path.read_text()
    path.write_text({"json": whole[:20], "md": "---\ndescription: [Bui", "yaml": "stages: [ow"}[path.suffix[1:]])
    gate.touch()
    eventually(lambda: "goes on by itself" in tiny.cli("inbox").stdout or len(subjects(tiny)) == 3)
    path.write_text(whole)
    assert tiny.ok("pipeline", "status", run["id"], "--wait")["run"]["summary"] == "tasks: 2 done, 0 failed, 0 left"


@pytest.mark.full
def test_warnings_reach_the_caller_and_a_check_runs_without_a_workspace(tiny):
    (tiny.repo / "README.md").write_text("Not committed.\n")
    create(tiny, "One", commit("a"))
    assert "without the uncommitted changes" in tiny.cli(*DRAIN).stderr
    file = tiny.write("mine.yaml", yaml.safe_dump({"stages": [{"run": "true", "model": "large"}]}))
    done = tiny.cli("pipeline", "run", str(file), "a task", "--check=false")
    assert "`model` has no effect on a `run` stage" in done.stderr
    assert done.returncode == 1 and "`false` exited with status 1" in done.stderr


def test_flags_and_changes_that_a_run_cannot_use_are_named(tiny):
    run, _ = held_drain(tiny)
    for change in ("--body=Something else", "--needs=2"):
        assert "does not see this change" in tiny.fails("task", "update", "1", change)["error"]["message"]
    assert tiny.ok("task", "update", "1", "--priority=1", "--note=Hurry")["task"]["needs"] == []
    assert "--wait has no effect" in tiny.cli("boss", "status", "--wait").stderr
    tiny.ok("pipeline", "cancel", run["id"])


@pytest.mark.full
def test_a_budget_of_time_covers_the_turn_in_which_a_landing_sends_work_back(tiny):
    stages(tiny, one=f"if [ -e a ]; then sleep 600; else {commit('a')}; fi")
    flags = ("--mode=direct", "--check=false", "--max-minutes=0.3")
    error = tiny.fails("pipeline", "run", "--stages=one", "stage", *flags)["error"]
    assert error["code"] == "budget" and "0.3 minutes" in error["message"]
    assert {worker["state"] for worker in tiny.ok("list")["workers"]} == {"stopped"}


def test_parallel_stages_and_failed_attempts_share_one_budget(user, model):
    configure(user, defaultHarness="claude", maxWorkers=4)
    one_call = user.ok("pipeline", "run", "--stages=explorer", model.script(Say("done")))["run"]["usage"]["costUsd"]
    branches = [{"name": name, "role": "explorer"} for name in ("a", "b", "c")]
    file = user.write("mine.yaml", yaml.safe_dump({"stages": [{"parallel": branches}]}))
    failed = user.fails("pipeline", "run", str(file), model.script(Shell("sleep 0.5")), f"--max-cost={9.5 * one_call}")
    assert failed["error"]["code"] == "budget" and "pipeline resume" in failed["error"]["hint"]
    calls = len(model.requests) - 1
    assert 10 <= calls <= 16 and failed["run"]["usage"]["costUsd"] >= 9.5 * one_call
    assert user.fails("pipeline", "resume", failed["run"]["id"])["error"]["code"] == "budget"
    assert len(model.requests) - 1 == calls
