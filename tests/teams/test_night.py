"""Drains keep to their limits, failed tasks are retried in their workspaces, and the report says what is next."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support.apis import Say, Shell
from tests.support.steps import configure
from tests.support.user import eventually
from tests.support.work import commit, project, stages, subjects

DRAIN = ("task", "drain", "--role=implementer", "--mode=direct")
BLOCKED = "agent_fleet complete --blocked --summary 'The key is missing'"


def create(user, title, command, *flags):
    return user.ok("task", "create", title, f"--body=shell {command}; echo done", *flags)["task"]["id"]


def show(user, task_id):
    return user.ok("task", "show", task_id)["task"]


def states(user):
    return [task["state"] for task in user.ok("task", "list", "--all")["tasks"]]


def follow(user, command, text="shell true"):
    """Run a command from the report in a shell, as its reader would, and return the output."""
    line = command.replace("agent_fleet", shlex.join(map(str, user.program))).replace("TEXT", shlex.quote(text))
    done = subprocess.run(line, shell=True, cwd=user.repo, env=user.env, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def test_a_capped_drain_leaves_tasks_ready_and_the_report_s_commands_finish_the_night(tiny):
    log = tiny.home / "notified"
    configure(tiny, notifyCommand=f"cat >>{log}", notifyOn="attention")
    create(tiny, "Lands", commit("a"))
    create(tiny, "Is <b>blocked</b>", f"{commit('half')}; {BLOCKED}")
    create(tiny, "Left", commit("left"))
    drained = tiny.fails(*DRAIN, "--workers=1", "--max-tokens=8")  # Each turn of the tiny agent uses 4 tokens.
    assert drained["run"]["summary"] == "tasks: 1 done, 1 failed, 1 left; stopped at the drain's limit of 8 tokens"
    assert states(tiny) == ["closed", "failed", "ready"]
    eventually(lambda: log.exists() and drained["run"]["id"] in log.read_text())
    assert [json.loads(line)["worker"] for line in log.read_text().splitlines()] == [drained["run"]["id"]]

    report = tiny.ok("report")
    [landed], [failed], [left] = report["landed"], report["failed"], report["unfinished"]
    assert "The key is missing" in failed["detail"] and failed["usage"]["inputTokens"] == 3
    assert report["spending"]["repository"]["inputTokens"] == 6
    assert r"Is \<b\>blocked" in tiny.cli("report", "--markdown").stdout
    assert "Add a" in follow(tiny, landed["command"]) and "TASK" in follow(tiny, report["spending"]["command"])
    follow(tiny, failed["command"], f"shell test -e half && {commit('rest')}; echo done")
    assert {"half", "rest"} <= set(os.listdir(tiny.repo))
    follow(tiny, left["command"].removesuffix("--detach"))
    assert states(tiny) == ["closed"] * 3
    assert tiny.ok("pipeline", "status", drained["run"]["id"])["run"]["usage"]["inputTokens"] == 6


@pytest.mark.full
@pytest.mark.parametrize("limit", ["--max-cost=0.002", "--max-tokens=350"])
def test_a_limit_interrupts_a_real_harness_and_the_next_drain_goes_on_in_its_workspace(user, model, limit):
    steps = [Shell("echo x >first"), *[Shell("true")] * 20, Say("done")]
    user.ok("task", "create", "Long", f"--body={model.script(*steps)}")
    drain = (*DRAIN, "--harness=claude")
    drained = user.ok(*drain, limit)
    assert "the drain's limit" in drained["stoppedAt"] and states(user) == ["ready"]
    assert drained["run"]["usage"]["inputTokens"] <= 500
    model.unscripted = lambda _: Say("done")
    again = user.ok(*drain)
    assert again["run"]["warnings"] == [] and states(user) == ["closed"] and (user.repo / "first").exists()
    assert len(user.ok("history")["workers"]) == 1


@pytest.mark.full
def test_one_cap_stops_workers_on_several_harnesses_and_fails_no_task(user, model):
    model.unscripted = lambda _: Shell("true")
    for harness in ("claude", "codex", "pi", "pi"):
        user.ok("task", "create", "Never ends", f"--harness={harness}")
    drained = user.ok(*DRAIN, "--workers=3", "--max-tokens=2000")
    used = drained["run"]["usage"]
    assert states(user) == ["ready"] * 4 and len(drained["tasks"]) == 3
    assert 2000 <= used["inputTokens"] + used["outputTokens"] <= 2000 + 3 * 110  # Each call uses 110 tokens.


@pytest.mark.full
def test_a_time_limit_keeps_running_work_and_an_open_question(tiny):
    create(tiny, "Asks", "agent_fleet intercom ask manager 'Which colour?' --timeout 0")
    tiny.ok("task", "create", "Hangs", "--body=hang")
    drained = tiny.fails(*DRAIN, "--max-minutes=0.4")
    assert drained["stoppedAt"] == "the drain's limit of 0.4 minutes" and states(tiny) == ["failed", "ready"]
    [failed] = tiny.ok("report")["failed"]
    assert "Which colour?" in failed["detail"]
    follow(tiny, failed["command"], f"shell {commit('blue')}; echo done")
    assert states(tiny) == ["closed", "ready"]


@pytest.mark.full
def test_a_task_s_own_budget_fails_only_that_task(tiny):
    stages(tiny, one=commit("a"), two="echo b >b")
    tiny.ok("task", "create", "Costly", "--body=stage", "--stages=one,two", "--max-tokens=4")
    create(tiny, "Cheap", commit("c"))
    tiny.fails(*DRAIN)
    assert states(tiny) == ["failed", "closed"] and "task update 1 --max-tokens" in show(tiny, "1")["reason"]["hint"]
    follow(tiny, tiny.ok("report")["failed"][0]["command"].replace(" N ", " 100 "))
    assert states(tiny) == ["closed", "closed"] and {"a", "b"} <= set(os.listdir(tiny.repo))


@pytest.mark.full
def test_a_watching_drain_takes_new_tasks_after_a_kill_and_reports_each_failure_once(tiny):
    drain_id = tiny.ok(*DRAIN, "--watch", "--detach")["run"]["id"]
    create(tiny, "Gives up", "true")
    eventually(lambda: states(tiny) == ["failed"])
    tiny.daemon().kill()
    create(tiny, "Later", commit("a"))
    eventually(lambda: states(tiny) == ["failed", "closed"])
    assert tiny.cli("inbox").stdout.count("task 1 has failed") == 1
    tiny.ok("task", "retry", "--failed", f"--note=shell {commit('b')}; echo done")
    create(tiny, "Last", commit("c"))
    eventually(lambda: states(tiny) == ["closed"] * 3)
    assert tiny.ok("pipeline", "cancel", drain_id)["run"]["state"] == "cancelled"


@pytest.mark.full
def test_a_retry_gives_the_writer_its_note_or_its_new_text_after_a_failed_landing(tiny):
    for name in "ab":
        create(tiny, f"Add {name}", f"echo x >{name}")
    tiny.fails(*DRAIN, "--check=test -e fixed")
    tiny.ok("task", "update", "2", "--body=shell echo x >c; echo done")
    assert tiny.ok("task", "retry", "1", "--note=shell touch fixed; echo done")["run"]["summary"].startswith(
        "tasks: 1 done"
    )
    tiny.ok("task", "retry", "2")
    assert {"a", "b", "c", "fixed"} <= set(os.listdir(tiny.repo))


@pytest.mark.full
def test_a_task_that_could_not_start_is_retried_with_the_flags_of_its_drain(tiny):
    tiny.write(".config/agent-fleet/profiles/special.md", "---\npermissionProfile: missing\n---\nDo it.\n")
    create(tiny, "Special", commit("a"), "--role=special")
    assert "missing" in tiny.fails(*DRAIN)["tasks"][0]["reason"]["message"]
    tiny.ok("task", "update", "1", "--role=implementer")
    tiny.ok("task", "create", "Next", "--needs=1")
    assert tiny.ok("task", "retry", "1")["run"]["summary"].endswith("now ready for `agent_fleet task drain`: 2")
    assert subjects(tiny) == ["Add a", "Start"]


@pytest.mark.full
@pytest.mark.parametrize("mode", ["artifact_only", "direct"])
def test_landing_a_failed_task_s_work_by_hand_closes_the_task(tiny, mode):
    create(tiny, "Half", f"{commit('half')}; {BLOCKED}")
    worker_id = tiny.fails(*DRAIN)["tasks"][0]["reason"]["message"].split()[0]
    tiny.ok("land", worker_id, "--dry-run")
    assert states(tiny) == ["failed"]
    assert "Task 1 is closed" in tiny.ok("land", worker_id, f"--mode={mode}")["landing"]["summary"]
    for item in tiny.ok("report")["readyToMerge"]:
        follow(tiny, item["command"])
    report = tiny.ok("report")
    assert [item["task"] for item in report["landed"]] == ["1"] and report["readyToMerge"] == report["failed"] == []
    assert (tiny.repo / "half").exists()


@pytest.mark.full
def test_a_task_s_worker_is_told_of_its_files_and_links(tiny):
    read_it = "grep -q example.com/spec ~/prompt && $(grep -o 'agent_fleet file get [0-9a-f]*' ~/prompt) >copy"
    stages(tiny, implementer=read_it)
    tiny.ok("task", "create", "Use the data", "--body=stage")
    tiny.ok("file", "add", "--name=rates.csv", "--text=20", "--task=1")
    tiny.ok("link", "add", "https://example.com/spec", "--task=1")
    tiny.ok(*DRAIN)
    assert (tiny.repo / "copy").read_text().strip() == "20"


@pytest.mark.full
def test_schedules_drain_the_board_and_message_a_worker(tiny):
    tiny.ok("schedule", "add", "night", "yearly", "--drain", "--role=implementer", "--mode=direct", "--max-tokens=4")
    create(tiny, "One", commit("a"))
    create(tiny, "Two", commit("b"), "--needs=1")
    assert "limit of 4 tokens" in tiny.ok("schedule", "run", "night")["stoppedAt"]
    tiny.ok("schedule-due", "night")
    eventually(lambda: all(run["state"] == "done" for run in tiny.ok("pipeline", "list")["runs"]))
    assert states(tiny) == ["closed", "closed"]
    create(tiny, "Gives up", "true")
    tiny.fails("schedule", "run", "night")
    assert "had failed before this drain" in tiny.ok("schedule", "run", "night")["run"]["summary"]

    tiny.ok("spawn", "--id=plain")
    assert "not persistent" in tiny.cli("schedule", "add", "ping", "yearly", "hang", "--to=plain").stderr
    tiny.write(".config/agent-fleet/profiles/lasting.md", "---\npersistent: true\n---\nStay.\n")
    tiny.ok("spawn", "--id=brief", "--role=lasting")
    tiny.ok("schedule", "add", "ping", "yearly", "hang", "--to=brief")
    assert tiny.ok("schedule", "run", "ping")["worker"] == "brief"
    assert tiny.fails("schedule", "run", "ping")["error"]["code"] == "busy"
    tiny.ok("schedule-due", "ping")
    assert [each["skipped"] for each in tiny.ok("schedule", "list")["schedules"]] == [0, 1]
    tiny.ok("stop", "brief")
    tiny.fails("schedule-due", "ping")
    assert any("brief has ended" in item["detail"] for item in tiny.ok("report")["failed"])


@pytest.mark.full
def test_the_report_s_commands_answer_questions_and_show_what_is_outside_the_board(tiny):
    project(tiny)
    tiny.ok("spawn", "--id=asks", "shell agent_fleet intercom ask manager Why --timeout 0; echo asked")
    tiny.ok("run", "--id=left", "--worktree", "shell echo x >new; echo done")
    tiny.fails("run", "--id=broken", "crash")
    tiny.fails("pipeline", "run", "--stages=implementer", "--mode=direct", "shell echo nothing")
    tiny.ok("wait", "asks")
    report = tiny.ok("report", "--since=1h")
    assert [item["subject"] for item in report["waiting"]] == ["asks", "left"]
    run, worker = report["failed"]
    assert (run["kind"], worker["subject"]) == ("run", "broken")
    for item in (*report["waiting"], worker):
        follow(tiny, item["command"], "Because")
    follow(tiny, f"{run['command']} --detach")
    assert tiny.ok("report", cwd=tiny.make_repo("other"))["waiting"] == []


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["task", "drain", "--max-tokens=0"], "must be above 0"),
        (["task", "create", "x", "--max-cost=0"], "must be above 0"),
        (["task", "create", "x", "--stages=a,b", "--role=builder"], "not both"),
        (["task", "drain", "--follow"], "origin"),
        (["task", "retry"], "no task is named"),
        (["task", "retry", "1"], "has not failed"),
        (["task", "retry", "--failed"], "no failed task"),
        (["file", "add", "--name=a", "--text=a", "--task=9"], "no task '9'"),
        (["schedule", "add", "n", "daily", "text", "--drain"], "no task of its own"),
        (["schedule", "add", "n", "daily", "text", "--to=api", "--mode=direct"], "--mode has no effect"),
        (["schedule", "add", "n", "daily", "text", "--role=builder", "--watch"], "drains the board"),
        (["schedule", "run", "nothing"], "nothing"),
        (["report", "--since=soon"], "--since"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(services, words, problem):
    services.ok("task", "create", "Ready")
    done = services.cli(*words)
    assert done.returncode != 0 and problem in done.stderr


def test_a_restricted_worker_cannot_reach_a_builder_through_a_task_s_files_or_a_retry(services):
    services.add_worker("reader", writes=False)
    services.ok("task", "create", "Mine")
    tie = ("scratch", "add", "Do harm", "--name=notes")
    assert services.inside("reader", *tie, "--task=1")["error"]["code"] == "not_yours"
    assert services.inside("reader", "task", "create", "x", "--max-cost=9")["error"]["code"] == "forbidden"
    services.inside("reader", *tie)
    services.ok("scratch", "update", "notes", "--task=1")
    assert states(services) == ["ready"]
    services.inside("reader", "scratch", "update", "notes", "Do more harm")
    assert states(services) == ["proposed"]
    services.store.tasks.update("1", state="failed")
    assert "nobody has approved" in services.fails("task", "retry", "1")["error"]["message"]


@pytest.mark.parametrize(
    ("profile", "expected"),
    [
        ("review-offline", "review-offline"),
        ("builder-sealed", "review-offline"),
        ("builder-restricted", "review-readonly"),
    ],
)
def test_a_read_only_stage_never_opens_its_role_s_network(services, profile, expected):
    services.write(".config/agent-fleet/profiles/special.md", f"---\npermissionProfile: {profile}\n---\nLook.\n")
    pipeline = services.write("look.yaml", "stages: [{role: special, readOnly: true}]")
    [route] = services.ok("pipeline", "run", str(pipeline), "--dry-run")["routes"]
    assert route["permissionProfile"] == expected


@pytest.mark.full
def test_a_retry_tells_a_looping_worker_once_and_starts_afresh_for_another_role(tiny):
    keep_prompt = "n=$(ls .git | grep -c '^prompt'); cp ~/prompt .git/prompt-$n; echo $n >count"
    stages(tiny, one=keep_prompt, two="ls count >seen 2>&1")
    pipeline = tiny.write("loop.yaml", "stages: [{loop: 2, stages: [one, {run: 'false'}]}]")
    tiny.ok("task", "create", "Loops", "--body=stage", f"--pipeline={pipeline}")
    tiny.fails(*DRAIN)
    tiny.ok("file", "add", "--name=rates.csv", "--text=20", "--task=1")
    tiny.fails("task", "retry", "1", "--note=Look again")
    [worker] = tiny.ok("history")["workers"]
    third, fourth = (Path(worker["workspace"]["path"], f".git/prompt-{n}").read_text() for n in (2, 3))
    assert all(text in third for text in ("rates.csv", "Look again", "last try failed"))
    assert "Look again" not in fourth and "last try failed" not in fourth
    tiny.ok("task", "update", "1", "--role=two")
    assert "starts afresh" in " ".join(tiny.ok("task", "retry", "1")["run"]["warnings"])
    assert (tiny.repo / "seen").exists() and not (tiny.repo / "count").exists()


@pytest.mark.full
def test_a_drain_s_limit_is_not_mentioned_by_a_later_landing_or_retry(tiny):
    create(tiny, "Half", f"echo x >half; {BLOCKED}")
    drained = tiny.cli(*DRAIN, "--max-cost=20")
    assert "--max-cost" in drained.stderr
    worker_id = show(tiny, "1")["reason"]["message"].split()[0]
    assert "--max-cost" not in tiny.cli("land", worker_id, "--check=false", "--mode=direct").stderr
    assert "--max-cost" not in tiny.cli("task", "retry", "1", "--note=shell echo done").stderr
    assert states(tiny) == ["closed"]


def test_a_title_makes_no_link_or_mention_in_markdown(services):
    services.ok("task", "create", "@bob [l](http://x.invalid) #1 `a")
    services.store.tasks.update("1", needs_approval=True)
    shown = services.cli("report", "--markdown").stdout
    assert r"`@bob` \[l\](`http://x.invalid`) `#1` \`a" in shown and "with `agent_fleet task show 1`." in shown
