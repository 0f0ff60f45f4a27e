"""Usage limits, budgets, and the reports of both."""

import json
import time
from datetime import datetime

import pytest

from tests.support.apis import Fail, Say, Shell
from tests.support.marks import only_in_full
from tests.support.steps import configure
from tests.support.user import eventually, finish


@pytest.mark.parametrize("harness", ["claude", "codex", "pi"])
def test_each_harness_s_stated_reset_is_kept_to(user, model, harness):
    resets_at = int(time.time()) + 7200
    user.env["CLAUDE_CODE_OAUTH_TOKEN"] = user.env.pop("ANTHROPIC_API_KEY")  # Only a plan has such a limit.
    user.ok("spawn", "--id=api", f"--harness={harness}", model.script(Fail("plan_limit", resets_at)))
    shown = eventually(lambda: user.status("api")["limitResetsAt"])
    assert abs(datetime.fromisoformat(shown).timestamp() - resets_at) < 2
    assert "usage limit, until" in user.cli("list").stdout and "usage limit" in user.ok("inbox")["messages"][0]["text"]
    assert user.fails("wait", "api", "--timeout=0", status=75)
    assert user.fails("run", f"--harness={harness}", "hello", status=75) and len(model.requests) == 1

    configure(user, routing={"preference": [harness, "codex", "claude"]}, defaultHarness="pi")
    [passed_over, *_] = user.ok("route")["candidates"]
    assert (passed_over["harness"], passed_over["code"]) == (harness, "rate_limit")
    assert user.ok("interrupt", "api")["interrupted"] and user.status("api")["state"] == "idle"


@pytest.mark.full
def test_several_workers_share_one_cool_down_and_one_trial_and_outlast_their_leases(tiny):
    configure(tiny, idleTimeoutMinutes=0.03, cleanupGraceMinutes=0.01, checkpointWarningMinutes=0.001)
    # It is limited until the file goes, and each time names a reset 3 seconds on.
    tiny.write("project/limited", "")
    tiny.ok("spawn", "--id=w0", "limited")
    eventually(lambda: tiny.status("w0")["state"] == "waiting")
    running = [tiny.start("run", "--harness=tiny", "--on-limit=wait", "limited") for _ in range(3)]
    eventually(lambda: len(tries(tiny)) == 3)
    (tiny.repo / "limited").unlink()
    assert [finish(process).stdout for process in running] == ["limited\n"] * 3
    assert tiny.ok("wait", "w0")["workers"][0]["reply"] == "limited"
    first, second, third, *_ = tries(tiny)
    assert min(second - first, third - second) >= 3 and len(tries(tiny)) == 3 + 4


def tries(user):
    return list(map(float, (user.repo / "tries").read_text().split()))


@pytest.mark.parametrize("flag", ["--max-tokens=300", *only_in_full("--max-cost=0.001", "--max-turns=3")])
@pytest.mark.parametrize("harness", ["claude", "codex", pytest.param("opencode", marks=pytest.mark.full), "pi"])
def test_a_budget_interrupts_a_turn_that_would_never_end(user, model, harness, flag):
    task = model.script(Shell("sleep 0.3"))
    if harness == "codex":
        configure(user, defaultHarness=harness, prices={"gpt-*": {"input": 4, "output": 20}})
    user.ok("spawn", "--id=api", f"--harness={harness}", flag, task)
    assert user.fails("wait", "api")["error"]["code"] == "budget" and 2 <= len(model.requests) <= 5
    assert flag.replace("=", " ") in user.ok("inbox")["messages"][0]["text"]
    assert user.fails("send", "api", "go on")["error"]["code"] == "budget"


def test_an_escalation_gets_only_the_rest_of_the_budget(tiny):
    # Each of this agent's turns uses 4 tokens, and it replies with the last line of its prompt.
    failed = tiny.fails("run", "--id=first", "--tier=flash", "--max-tokens=100", "ESCALATE")
    assert failed["error"]["code"] == "escalated"
    assert [tiny.status(f"first-{tier}")["budget"]["tokens"] for tier in ("pro", "max")] == [96, 92]
    failed = tiny.fails("run", "--id=second", "--max-turns=1", "ESCALATE")
    assert failed["error"]["code"] == "budget" and failed["reply"] == "ESCALATE"
    assert tiny.fails("status", "second-max")["error"]["code"] == "unknown_worker"


def test_usage_by_worker_role_model_and_day_outlives_the_records(tiny, model):
    tiny.ok("run", "--id=priced", "--harness=claude", "--role=reviewer", model.script(Say("done")))
    for _ in range(2):
        tiny.ok("run", "--id=unpriced", "hello")
    tiny.ok("prune", "--acknowledge")
    priced, unpriced = tiny.ok("usage")["rows"]
    assert priced["costUsd"] > 0 and (unpriced["inputTokens"], unpriced["costUsd"], unpriced["unpricedTokens"]) == (
        6,
        None,
        8,
    )
    assert [row["role"] for row in tiny.ok("usage", "--by=role")["rows"]] == [None, "reviewer"]
    assert "small" in [row["model"] for row in tiny.ok("usage", "--by=model")["rows"]]
    assert [(row["day"], row["outputTokens"]) for row in tiny.ok("usage", "--by=day")["rows"]] == [
        (time.strftime("%F"), 12)
    ]
    assert "unknown for 8 tokens" in tiny.cli("usage").stdout


def test_events_are_in_order_and_notify_command_hears_of_what_needs_a_person(tiny):
    configure(tiny, notifyCommand='{ echo "$AGENT_FLEET_EVENT"; cat; } >>~/told')
    tiny.ok("spawn", "--id=api")
    before = tiny.ok("events")["events"]
    following = tiny.start("events", "--follow", "--json", f"--since={before[-1]['seq']}")
    tiny.ok("ask", "api", "$(touch ~/injected)")
    tiny.daemon().kill()
    tiny.fails("ask", "api", "shell agent_fleet intercom ask manager which --timeout=0; kill $PPID")
    tiny.fails("wait", "api")
    after = tiny.ok("events", f"--since={before[-1]['seq']}")["events"]
    assert [json.loads(following.stdout.readline()) for _ in after] == after
    following.terminate()
    finish(following)
    assert [event["seq"] for event in before + after] == list(range(1, len(before + after) + 1))
    assert [event["text"] for event in before] == ["queued", "starting", "idle"]
    told = eventually(
        lambda: (tiny.home / "told").exists() and "failed" in (text := (tiny.home / "told").read_text()) and text
    )
    assert list(dict.fromkeys(told.splitlines()[::2])) == ["finished", "question", "failed"]
    assert json.loads(told.splitlines()[1])["text"] == "$(touch ~/injected)" and not (tiny.home / "injected").exists()


def test_a_notify_command_that_fails_is_in_the_events(tiny):
    configure(tiny, notifyCommand="exit 3")
    tiny.ok("run", "hello")
    [text] = eventually(lambda: [each["text"] for each in tiny.ok("events")["events"] if each["kind"] == "notice"])
    assert text.startswith("notifyCommand failed for event") and text.endswith("exit status 3")
