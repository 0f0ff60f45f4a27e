from pathlib import Path

import pytest

from tests.support.apis import Ours, Say, Shell
from tests.support.mcp import Session
from tests.support.steps import configure
from tests.support.user import eventually
from tests.support.work import FAIL, PASS, git, stages

CREATOR = "--manager=lead"


@pytest.fixture
def team(tiny):
    """The Manager wants two lines, and the Adversary three."""
    enough = "if [ $(cat lines | wc -l) -ge {} ]; then {}; else {}; fi"
    judging = {"manager": enough.format(2, PASS, FAIL), "adversary": enough.format(3, PASS, FAIL)}
    stages(tiny, scout="touch scouted", worker="echo line >>lines", **judging)
    tiny.ok("boss", "setup", "--apply")
    return tiny


def until_proof(user, *flags):
    handle = user.ok("boss", "create", "stage", CREATOR, *flags)["run"]["handle"]
    return user.ok("boss", "status", handle, "--wait")["run"]


def test_it_works_until_a_proof_which_only_its_creator_can_approve_unchanged(team):
    run = until_proof(team, "--check=wc -l lines")
    handle, ids = run["handle"], [each["id"] for each in run["participants"]]
    assert (run["state"], run["awaitsDecision"], run["proof"]["revision"]) == ("active", True, 2)
    assert sorted(ids) == [f"{handle}-{name}" for name in ("adversary", "manager", "scout", "worker")]
    assert [stage["name"] for stage in run["stages"]].index("adversary") > 6
    proof = team.ok("boss", "proof", run["bossRunId"])["proof"]
    assert proof["diff"].count("+line") == 3 and "scouted" not in proof["diff"] and proof["adversary"]["passed"]
    assert proof["checks"][0]["output"] == "3 lines\n" and "advisory" in team.cli("boss", "proof", handle).stdout
    assert "awaits your decision" in team.cli("inbox", CREATOR).stdout

    for other in ([], ["--manager=other"]):
        assert team.fails("boss", "approve", handle, "--note=x", *other)["error"]["code"] == "not_yours"
    team.fails("boss", "approve", handle, CREATOR, status=2)
    assert team.fails("boss", "approve", handle, "--note=x", "--revision=1", CREATOR)["error"]["code"] == "stale_proof"
    Path(run["workspace"]["path"], "untracked").touch()
    for verb in ("approve", "reject"):
        assert team.fails("boss", verb, handle, "--note=x", CREATOR)["error"]["code"] == "stale_proof"
    team.daemon().kill()
    renewed = team.ok("boss", "proof", handle, "--renew", CREATOR)["proof"]
    assert (renewed["revision"], renewed["current"]) == (3, True) and renewed["digest"] != proof["digest"]
    done = team.ok("boss", "approve", handle, "--note=Good", CREATOR)["run"]
    assert (done["state"], done["participants"], done["decision"]["digest"]) == ("approved", [], renewed["digest"])
    assert (
        git(team, "show", f"fleet/{handle}-worker:lines") == "line\nline\nline" and not (team.repo / "lines").exists()
    )
    assert "approved already" in team.fails("boss", "reject", handle, "--note=x", CREATOR)["error"]["message"]


@pytest.mark.full
def test_runs_coexist_quiet_participants_hibernate_and_no_ending_loses_work(team):
    configure(
        team, hibernateAfterMinutes=0.01, boss={**team.ok("config", "get", "boss")["value"], "handlePrefix": "crew"}
    )
    first, second = until_proof(team, "--rounds=2"), until_proof(team, "--rounds=2")
    assert (
        first["handle"].startswith("crew-")
        and not team.ok("boss", "proof", first["handle"])["proof"]["adversary"]["passed"]
    )
    eventually(lambda: {worker["state"] for worker in team.ok("list")["workers"]} == {"hibernated"})
    assert team.ok("boss", "reject", first["handle"], "--note=No", CREATOR)["run"]["participants"] == []
    assert [run["state"] for run in team.ok("boss", "status")["runs"]] == ["rejected", "active"]
    assert team.ok("boss", "cancel", second["handle"], CREATOR)["run"]["state"] == "cancelled"
    assert all(Path(run["workspace"]["path"], "lines").exists() for run in (first, second))
    assert team.fails("forget", f"{first['handle']}-worker", "--acknowledge")["error"]["code"] == "unlanded_work"
    handle = team.ok("boss", "create", "stage", "--rounds=1")["run"]["handle"]
    assert team.fails("boss", "status", handle, "--wait")["error"]["code"] == "budget"


@pytest.mark.full
def test_create_changes_nothing_unless_it_is_ready(user):
    def failures():
        return [each["name"] for each in user.fails("boss", "create", "x")["checks"] if each["status"] == "failure"]

    assert not user.ok("boss", "setup", "--harness=claude")["applied"] and failures() == ["set-up"]
    user.ok("boss", "setup", "--harness=claude", "--model=scout=no-such-model", "--effort=worker=low", "--apply")
    assert [c["name"] for c in user.ok("boss", "doctor")["checks"] if c["status"] == "warning"] == ["scout"]
    user.ok("models", "--harness=claude")
    assert failures() == ["scout"]
    routes = {each["stage"]: each for each in user.ok("boss", "plan")["routes"] if each["role"]}
    assert [name for name in routes if routes[name]["permissionProfile"] != "review-readonly"] == ["worker"]
    assert routes["worker"]["effort"] == "low"
    assert (
        user.ok("history")["workers"] == user.ok("boss", "status")["runs"] == [] and not user.paths.workspaces.exists()
    )


@pytest.mark.full
def test_one_tool_runs_a_team_of_four_harnesses_none_of_which_can_spawn(user, model):
    harnesses = {"scout": "pi", "manager": "claude", "worker": "codex", "adversary": "opencode"}
    user.ok("boss", "setup", "--apply", *(f"--harness={role}={name}" for role, name in harnesses.items()))
    passes = [Ours("pipeline_verdict", {"verdict": "pass"}), Say("It holds")]
    work = Shell("agent_fleet spawn 2>spawned; agent_fleet boss create x 2>>spawned")
    goal = model.script(Say("A map"), Say("Do it"), work, Say("Done"), *passes, *passes)
    with Session(user, "boss", "mcp", "stdio") as session:
        assert list(session.tools) == ["boss"]
        run = session.call("boss", action="create", goal=goal)["run"]["bossRunId"]
        assert session.call("boss", action="status", bossRunId=run, wait=True, timeout=120)["run"]["awaitsDecision"]
        proof = session.call("boss", action="proof", bossRunId=run)["proof"]
        assert proof["diff"].count("may not use") == 2 and proof["adversary"] == {"passed": True, "text": "It holds"}
        assert session.call("boss", action="approve", bossRunId=run, note="Fine")["run"]["state"] == "approved"


def test_only_a_stage_can_give_a_verdict(services):
    services.ok("spawn", "--id=one")
    assert services.inside("one", "pipeline", "verdict", "pass")["error"]["code"] == "forbidden"
