"""An ACP agent that is added with a YAML file alone."""

import json
from pathlib import Path

import pytest
import yaml

from tests.support import tiny_agent
from tests.support.user import eventually, finish, is_gone

AGENT = Path(tiny_agent.__file__)
DEFINITION = AGENT.with_name("tiny.yaml").read_text()


@pytest.fixture(autouse=True)
def definition(user):
    user.env["PATH"] = f"{AGENT.parent}:/usr/bin"
    user.write(".config/agent-fleet/config.yaml", "defaultHarness: tiny")
    return user.write(".config/agent-fleet/harnesses/tiny.yaml", DEFINITION)


def recall(user):
    return json.loads(user.ok("ask", "w1", "recall")["reply"])


def test_it_runs_in_the_sandbox_and_commentary_is_not_the_reply(user):
    user.write(".tiny/settings.json", "my settings")
    result = user.ok("run", "--id=w1", "shell cat ~/.tiny/settings.json; touch .git/x")
    assert (result["reply"], result["worker"]["profile"]) == ("my settings", "tiny-acp")
    assert (result["worker"]["billing"], result["usage"]["inputTokens"]) == ("unknown", 3)
    assert "agent: Let me run that." in user.cli("logs", "w1").stdout and not (user.repo / ".git/x").exists()


def test_settings_reach_it_and_a_resume_does_not_replay(user):
    user.ok("run", "--id=w1", "--model=large", "--effort=high", "--instructions=Be brief.", "one")
    user.ok("spawn", "--id=w1")
    assert user.ok("ask", "w1", "two")["reply"] == "two"
    session = recall(user)
    assert (session["model"], session["thought_level"]) == ("large", "high")
    assert ["Be brief." in prompt for prompt in session["prompts"]] == [True, False]
    assert "replayed" not in user.cli("logs", "w1").stdout


def test_a_model_that_it_refuses_fails_the_spawn(user):
    assert "huge" in user.fails("spawn", "--model=huge")["error"]["message"]


def test_errors_and_early_stops_are_failures(user):
    user.ok("spawn", "--id=w1")
    cases = {"error 401": "auth", "error -32000": "auth", "error 503": "server", "error -32603": "other"}
    for text, code in (cases | {"stop max_tokens": "cut", "stop refusal": "refusal", "crash": "crash"}).items():
        assert user.fails("ask", "w1", text)["error"]["code"] == code, text
    assert "crashed as asked" in user.status("w1")["reason"]["message"]


def test_an_agent_s_own_ways_to_report_usage_and_early_ends(user, definition):
    fields = yaml.safe_load(DEFINITION)
    quirks = dict.fromkeys(["omitsUsageIfCut", "omitsSubagentUsage", "countsThoughtsApart"], True)
    fields["profiles"]["tiny-acp"]["options"] |= quirks
    definition.write_text(json.dumps(fields))
    assert "the budget cannot count them" in user.cli("spawn", "--id=w1", "--max-tokens=100").stderr
    user.ok("ask", "w1", 'answer done {"stopReason": "end_turn", "usage": {"outputTokens": 1, "thoughtTokens": 7}}')
    assert user.status("w1")["usage"]["outputTokens"] == 8
    cut = user.fails("ask", "w1", 'answer half {"stopReason": "end_turn"}')
    assert (cut["error"]["code"], cut["reply"]) == ("cut", "half")
    assert user.fails("ask", "w1", 'answer {"stopReason": "max_tokens"}')["error"]["code"] == "context"


@pytest.mark.full
def test_an_agent_that_ignores_a_cancel_is_restarted_with_its_conversation(user):
    user.ok("spawn", "--id=w1", "hang")
    assert user.ok("interrupt", "w1")["interrupted"]
    before = user.status("w1")["processes"][1]["pid"]
    asking = user.start("ask", "w1", "deaf")
    command = int(eventually(lambda: (user.repo / "deaf.pid").exists() and (user.repo / "deaf.pid").read_text()))
    assert user.ok("interrupt", "w1")["interrupted"]
    assert finish(asking).returncode == 1 and is_gone(before) and is_gone(command)
    assert [prompt.split()[-1] for prompt in recall(user)["prompts"]] == ["hang", "deaf"]


def test_status_claims_no_more_than_the_file_does(user, definition):
    definition.write_text(DEFINITION.replace("capabilities:", "#"))
    user.ok("spawn", "--id=w1")
    definition.unlink()
    assert user.status("w1")["capabilities"] == {
        "steer": False,
        "opens": False,
        "reportsFailures": False,
        "usage": "partial",
    }
    assert "a reply may be the text of an error" in user.cli("status", "w1").stdout


@pytest.mark.full
def test_a_broken_file_names_its_fault_and_breaks_no_other(user):
    cases = {
        DEFINITION.replace("stateFolder", "statFolder"): "did you mean stateFolder",
        DEFINITION.replace("driver: acp", "driver: telnet"): "no driver 'telnet'",
        DEFINITION.replace("efforts: [low, high]", "efforts: [low"): "line",
        DEFINITION.replace("copy:", "cpy:"): "cpy",
        DEFINITION.replace("{reportsFailures", "{steer: true, reportsFailures"): "steer",
        DEFINITION.replace(".tiny", "../.."): "stateFolder",
        "": "the top",
    }
    for text, said in cases.items():
        user.write(".config/agent-fleet/harnesses/broken.yaml", text.replace("tiny-acp", "broken-acp"))
        error = user.fails("spawn", "--harness=broken")["error"]
        assert error["code"] == "harness_config" and said in error["message"] + error["hint"]
    assert user.ok("run", "--harness=tiny", "hello")["reply"] == "hello"


@pytest.mark.full
def test_thirty_workers_at_once(user):
    running = [user.start("run", "--permission-profile=review-readonly", f"reply {n}") for n in range(30)]
    assert [finish(process).stdout for process in running] == [f"reply {n}\n" for n in range(30)]
