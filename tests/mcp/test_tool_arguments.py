"""Each key of a tool call is applied, refused, or named in a warning."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import fleet.cli
from fleet.errors import FleetError
from fleet.manifest import public_commands
from fleet.mcp.tools import Toolbox
from tests.support.mcp import Session

SINGLE = Toolbox(public_commands().values(), single=True)
ORDINARY = Toolbox(public_commands().values(), aliases=["assign", "memory_store", "send_message"])


def single(**given):
    return SINGLE.read_call("agent_fleet", given)


@pytest.mark.parametrize(
    "key", ["permission_profile", "permission-profile", "--permission-profile", "PermissionProfile"]
)
def test_every_spelling_of_a_key_is_applied(key):
    expected = {"task": "look", "permissionProfile": "review-offline"}
    assert single(action="spawn", task="look", **{key: "review-offline"}).arguments == expected
    assert ORDINARY.read_call("agent_fleet_spawn", {"task": "look", key: "review-offline"}).arguments == expected
    assert ORDINARY.read_call("assign", {"message": "look", key: "review-offline"}).arguments == expected


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"action": "spawn", "permisionProfile": "review-offline"}, "did you mean permissionProfile"),
        ({"action": "spawn", "sandbox": False}, "cannot find argument 'sandbox'"),
        ({"action": "spawn", "network": False}, "must be of type string"),
        ({"action": "spawn", "tools": []}, "must be of type string"),
        ({"action": "spawn", "maxCost": 1, "max_cost": 9}, "twice"),
        ({"action": "task_drain", "permissionProfile": "review-offline"}, "nothing was done"),
        ({"action": "prune", "acknowledge": True, "dry_run": True}, "nothing was done"),
    ],
)
def test_a_key_that_cannot_be_applied_safely_is_refused(given, said):
    with pytest.raises(FleetError) as caught:
        single(**given)
    assert said in caught.value.message + caught.value.hint


@pytest.mark.parametrize(
    "target",
    [{"worker": "k9"}, {"name": "k9"}, {"worker": ""}, {"ids": [""]}, {"ids": []}, {"ids": None}, {"id": " "}],
    ids=str,
)
def test_an_ignored_or_empty_key_never_makes_prune_take_every_worker(target):
    with pytest.raises(FleetError, match="nothing was done"):
        single(action="prune", acknowledge=True, discard=True, **target)
    with pytest.raises(FleetError):
        ORDINARY.read_call("agent_fleet_prune", {"acknowledge": True, **target})


@pytest.mark.parametrize(
    "given",
    [
        {"action": "stop", "all": True, "worker": "k9"},
        {"action": "cleanup", "execute": True, "id": "k9"},
        {"action": "broadcast", "text": "stop that", "id": "k9"},
        {"action": "task_drain", "id": "7"},
    ],
    ids=str,
)
def test_a_command_that_acts_on_everything_refuses_a_target_that_it_would_ignore(given):
    with pytest.raises(FleetError, match="nothing was done"):
        single(**given)


def test_a_destructive_call_with_a_clear_target_may_have_placeholders():
    assert single(action="prune", acknowledge=True).arguments == {"acknowledge": True}
    assert single(action="prune", id="k9", ids=[], worker="").arguments == {"ids": ["k9"]}
    assert single(action="stop", all=True, ids=[""], worker="", role="auto").arguments == {"all": True}
    assert single(action="cleanup", execute=True, id="", ids=[]).arguments == {"execute": True}


def test_only_a_wait_that_can_be_repeated_gets_a_default_timeout():
    assert "timeout" not in single(action="run", task="x").arguments
    assert single(action="ask", id="api", text="x").arguments["timeout"] == 50


def test_call_needs_only_the_standard_library_and_nothing_slow(tmp_path):
    inside = Path(fleet.cli.__file__).with_name("inside.py")
    command = [sys.executable, "-I", "-S", "-X", "importtime", inside, tmp_path / "socket", "call", "--schema"]
    called = subprocess.run(command, env={"HOME": str(tmp_path)}, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in called.stderr.splitlines()}
    assert json.loads(called.stdout)["name"] == "agent_fleet" and "fleet.mcp.tools" in imported
    assert not imported & {"asyncio", "dataclasses", "sqlite3", "subprocess"}


def test_a_key_that_has_a_meaning_elsewhere_is_named_unless_it_is_empty():
    assert single(action="list", task="", lines=0, read=[], steer=False, harness="auto").warnings == []
    for use, said in [
        (single(action="list", task="x"), "`task` was ignored"),
        (single(action="spawn", tier="max"), "only on the command line"),
        (single(action="task_update", id="1", needs=[]), '["none"]'),
        (single(action="inbox", timeout=5), "no effect without --wait"),
        (ORDINARY.read_call("memory_store", {"content": "x", "memory_type": "user"}), "`memory_type` was ignored"),
    ]:
        assert [said in warning for warning in use.warnings] == [True]
    with pytest.raises(FleetError, match="cannot find argument 'urgent'"):
        ORDINARY.read_call("send_message", {"message": "x", "urgent": True})


def test_zero_is_applied_unless_it_can_only_be_a_placeholder():
    assert single(action="events", since=0).arguments == {"since": 0}
    assert ORDINARY.read_call("agent_fleet_wait", {"ids": ["api"], "timeout": 0}).arguments["timeout"] == 0
    assert single(action="task_create", title="x", priority=0).arguments["priority"] == 0
    assert single(action="run", task="x", timeout=0, maxCost=0).arguments == {"task": "x"}
    filled_in = ORDINARY.read_call("agent_fleet_wait", {"ids": [], "any": False, "timeout": 0})
    assert filled_in.arguments == {"timeout": 50} and "counts as not given" in filled_in.warnings[0]


def test_a_client_gets_the_warnings_and_short_errors(tiny):
    called = tiny.cli("call", stdin='{"action": "spawn", "permission_profile": "review-offline", "lines": 5}')
    result = json.loads(called.stdout)
    assert result["worker"]["permissionProfile"] == "review-offline" and "`lines`" in result["warnings"][0]
    assert "twice" in tiny.cli("call", stdin='{"action": "list", "action": "config"}').stdout
    with Session(tiny, "mcp", "stdio", "--all") as session:
        session.call("spawn", id="api", task="hang")
        assert session.call("wait", timeout=0)["error"]["message"].startswith("these workers are still busy after 0 s")
        assert session.call("events", since=0)["events"][0]["seq"] == 1
        assert "the priority cannot be 0" in session.call("task_create", title="x", priority=0)["error"]["message"]
        assert "NUL" in session.call("file_add", path="a\0b")["error"]["message"]
        long = "x" * 140_000
        for arguments in ({"role": long}, {long: "x"}, {"env": [f"-{long}"]}):
            result = session.call("spawn", **arguments)
            assert "error" in result and len(json.dumps(result)) < 2000
        assert len(json.dumps(session.call(long))) < 4000
