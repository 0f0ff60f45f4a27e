import pytest
import yaml

from fleet.errors import FleetError
from fleet.teams import pipelines
from tests.support.apis import Ours, Say, Shell
from tests.support.marks import only_in_full
from tests.support.mcp import Session
from tests.support.steps import configure
from tests.support.user import eventually, systemctl
from tests.support.work import FAIL, PASS, commit, git, stages, subjects


def ran(run):
    return [f"{stage['name']}: {stage['state']}" for stage in run["stages"]]


def write(user, *given):
    return str(user.write("mine.yaml", yaml.safe_dump({"stages": list(given)})))


def test_moderate_on_a_real_harness_hands_results_on_and_loops_until_its_tester_passes(user, model):
    turns = [[Say("MAP")], [Shell("echo 1 >a"), Say("FIRST TRY")]]
    turns += [[Ours("pipeline_verdict", {"verdict": "fail", "notes": "NOT TWO"}), Say("no")]]
    turns += [[Shell("echo 2 >a"), Say("SECOND TRY")], [Ours("pipeline_verdict", {"verdict": "pass"}), Say("yes")]]
    task = model.script(*(step for turn in turns for step in turn), Say("Set a to 2"))
    done = user.cli("pipeline", "run", "moderate", task, "--harness=claude", "--mode=direct", "--check=grep 2 a")
    assert done.returncode == 0 and "tester: failed in" in done.stderr and "Set a to 2" in done.stdout
    [listed] = user.ok("pipeline", "list")["runs"]
    run = user.ok("pipeline", "status", listed["id"])["run"]
    assert ran(run)[1:-1] == [
        "explorer: done",
        "implementer: done",
        "tester: failed",
        "implementer 2: done",
        "tester 2: passed",
        "archiver: done",
    ]
    assert all(stage["usage"]["costUsd"] > 0 and stage["seconds"] > 0 for stage in run["stages"][1:-1])
    second_try = next(
        request.text for request in model.requests if "NOT TWO" in request.text and "comes round" in request.text
    )
    assert "MAP" in second_try and "FIRST TRY" in second_try
    assert (user.repo / "a").read_text() == "2\n" and not user.ok("inbox")["messages"]


@pytest.mark.parametrize(
    ("flag", "extra"), [("--flag=security", ["security-reviewer: passed"]), *only_in_full(("", []))]
)
@pytest.mark.full
def test_complex_runs_the_reviews_that_are_flagged(tiny, flag, extra):
    configure(tiny, roles={"reviewer": {"harness": "tiny", "profile": "tiny-acp"}})
    quiet = dict.fromkeys(["planner", "explorer", "implementer", "archiver"], "")
    stages(tiny, **quiet, tester=PASS, reviewer=f"{PASS} {flag}", critical=FAIL)
    run = tiny.ok("pipeline", "run", "complex", "stage", "--harness=tiny")["run"]
    assert ran(run)[3:] == ["tester: passed", "reviewer: passed", *extra, "archiver: done"]


def test_silence_is_not_a_pass_and_a_resume_repeats_only_what_failed(tiny):
    stages(tiny, first="echo >>turns", tester="echo PASS", last="")
    failed = tiny.fails("pipeline", "run", "--stages=first,tester,last", "stage")
    assert "gave no verdict" in failed["error"]["message"] and ran(failed["run"]) == ["first: done", "tester: failed"]
    assert tiny.fails("pipeline", "resume", failed["run"]["id"], "--manager=other")["error"]["code"] == "not_yours"
    stages(tiny, tester=PASS)
    assert ran(tiny.ok("pipeline", "resume", failed["run"]["id"])["run"]) == [
        "first: done",
        "tester: passed",
        "last: done",
    ]
    assert (tiny.repo / "turns").read_text() == "\n"


def test_parallel_stages_commands_conditions_and_a_loop_s_bound(tiny):
    meet = "touch {}; until [ -e {} ]; do sleep 0.05; done"
    stages(
        tiny,
        left=meet.format("l", "r"),
        right=meet.format("r", "l"),
        mend="echo >>count",
        never="",
        after="cp ~/prompt told",
    )
    file = write(
        tiny,
        {"parallel": ["left", "right"]},
        {"name": "probe", "run": f"echo out of reach; touch {tiny.home}/escaped /etc/escaped", "optional": True},
        {"role": "never", "when": "probe.passed"},
        {"role": "after", "when": "probe.failed", "prompt": "ITS OWN PROMPT"},
        {"loop": 2, "stages": ["mend", {"name": "count", "run": "test $(wc -l <count) = 3"}]},
    )
    failed = tiny.fails("pipeline", "run", file, "stage")
    assert "count failed, in the last of 2 rounds" in failed["error"]["message"] and "never" not in str(
        ran(failed["run"])
    )
    told = (tiny.repo / "told").read_text()
    assert all(words in told for words in ("left has run", "right has run", "which failed", "out of reach", "ITS OWN"))
    assert ran(tiny.ok("pipeline", "resume", failed["run"]["id"])["run"])[-2:] == ["mend 3: done", "count 3: passed"]
    assert not (tiny.home / "escaped").exists()


def test_a_run_outlives_its_caller_and_its_daemon_and_a_repeated_call_joins_it(tiny):
    stages(tiny, one="echo >>turns", two="until [ -e opened ]; do sleep 0.05; done")
    with Session(tiny, "mcp", "stdio", "--all") as session:
        calls = [session.call("pipeline_run", stages="one,two", task="stage", timeout=0.1) for _ in range(2)]
        assert calls[0]["error"]["code"] == "timeout" and calls[0]["run"]["id"] == calls[1]["run"]["id"]
    eventually(lambda: "two: running" in ran(tiny.ok("pipeline", "status", calls[0]["run"]["id"])["run"]))
    tiny.daemon().kill()
    (tiny.repo / "opened").touch()
    [letter] = tiny.ok("inbox", "--wait", "--manager=lead")["messages"] or [None]
    assert "has passed" in letter["text"] or letter["kind"] == "reply"
    assert tiny.ok("pipeline", "status", calls[0]["run"]["id"], "--wait")["run"]["state"] == "done"
    assert (tiny.repo / "turns").read_text() == "\n"


@pytest.mark.full
def test_a_budget_of_time_ends_a_run_and_keeps_its_work(tiny):
    stages(tiny, one=f"{commit('a')}; sleep 600")
    failed = tiny.fails("pipeline", "run", "--stages=one", "stage", "--worktree", "--max-minutes=0.1")
    assert failed["error"]["code"] == "budget" and subjects(tiny)[0] == "Script the stages"
    assert {worker["state"] for worker in tiny.ok("list")["workers"]} == {"stopped"}
    assert not git(tiny, "branch", "--list", "fleet/*")


def test_a_dry_run_shows_each_route_and_starts_nothing(bare_services):
    configure(bare_services, defaultHarness="claude", tiers={"flash": {"claude": "haiku"}, "max": {"claude": "opus"}})
    routes = {each["stage"]: each for each in bare_services.ok("pipeline", "run", "complex", "--dry-run")["routes"]}
    assert [routes[name]["model"] for name in ("planner", "explorer")] == ["opus", "haiku"]
    assert routes["reviewer-critical"]["when"] == ["critical"] and routes["loop"]["loop"] == 3
    assert bare_services.ok("list")["workers"] == bare_services.ok("pipeline", "list")["runs"] == []
    bare_services.write("project/.agent-fleet/pipelines/trivial.yaml", "[tester]")
    bare_services.write("project/.agent-fleet/pipelines/own.yml", "[tester]")
    assert [len(bare_services.ok("pipeline", "run", name, "--dry-run")["routes"]) for name in ("trivial", "own")] == [
        2,
        1,
    ]
    assert (
        "did you mean tester" in bare_services.fails("pipeline", "run", "--stages=explorer,testr", "x")["error"]["hint"]
    )


@pytest.mark.parametrize(
    ("stage", "problem"),
    [
        ({"role": "a", "run": "b"}, "exactly one of"),
        ({"role": "a", "permissionProfile": "trusted"}, "stages.1.permissionProfile"),
        ({"loop": 2}, "needs `stages`"),
        ({"loop": 1000, "stages": ["a"]}, "stages.1.loop"),
        ({"parallel": ["a", "a"]}, "give each a `name`"),
        ({"role": "tester", "when": "testr.passed"}, "did you mean tester.passed"),
    ],
)
def test_a_mistake_in_a_pipeline_is_named(stage, problem):
    with pytest.raises(FleetError, match=problem):
        pipelines.validate({"stages": [stage]}, name="mine", source="mine.yaml")


@pytest.mark.parametrize("words", [["run", "--role=tester"], ["pipeline", "run", "--stages=explorer"]])
@pytest.mark.full
def test_escalation_goes_up_once_for_each_tier_with_the_notes(user, model, words):
    tiers = {tier: {"claude": f"claude-{tier}"} for tier in ("flash", "pro", "max")}
    configure(user, defaultHarness="claude", tiers=tiers)
    task = model.script(Say("I tried.\nESCALATE: the parser is beyond me"), Say("ESCALATE again"), Say("solved"))
    done = user.ok(*words, task)
    assert done.get("run", done)["reply"] == "solved"
    assert [request.model for request in model.requests] == ["claude-flash", "claude-pro", "claude-max"]
    assert "beyond me" in model.requests[1].text and "start a line" not in model.requests[2].text
    assert (
        user.fails(*words, model.script(Say("ESCALATE")))["error"]["code"] == "escalated" and len(model.requests) == 6
    )
    user.ok(*words, model.script(Say("No need to ESCALATE")))
    assert len(model.requests) == 7


def test_a_schedule_runs_from_a_timer_and_never_twice_at_once(tiny):
    task = "shell echo >>turns; until [ -e opened ]; do sleep 0.05; done; echo done"
    tiny.ok("schedule", "add", "often", "*:*:*", task, "--role=one")
    eventually(lambda: (tiny.repo / "turns").exists() and tiny.ok("schedule", "list")["schedules"][0]["skipped"] > 1)
    assert (tiny.repo / "turns").read_text() == "\n"
    (tiny.repo / "opened").touch()
    eventually(lambda: (tiny.repo / "turns").read_text().count("\n") > 1)
    tiny.ok("schedule", "remove", "often")
    assert not systemctl("list-units", "--no-legend", f"{tiny.paths.name}-schedule-*.timer")
    assert not list((tiny.paths.state / "schedules").iterdir()) and "has passed" in tiny.cli("inbox").stdout


def test_a_schedule_with_a_bad_calendar_is_refused(services):
    assert (
        "OnCalendar"
        in services.fails("schedule", "add", "bad", "often", "hello", "--role=one", status=2)["error"]["hint"]
    )
    services.fails("schedule", "add", "bad", "daily\nExecStart=x", "hello", "--role=one", status=2)
