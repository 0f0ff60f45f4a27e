"""Real harnesses are metered by the real gateway, and its refusal ends their turns."""

import json
import signal
import time

import pytest

from tests.support.apis import INPUT_TOKENS, OUTPUT_TOKENS, Say, Shell, Stall
from tests.support.marks import only_in_full
from tests.support.metering import count_refusals, ended_calls
from tests.support.steps import Gate, configure
from tests.support.user import eventually

CALL_TOKENS = INPUT_TOKENS + OUTPUT_TOKENS
MAIN_HARNESSES = ["claude", "codex", "opencode", "pi"]
# Each call of the scripted model costs $0.20.
PRICE = {"input": 1000, "output": 10_000}


def tokens(usage):
    return usage["inputTokens"] + usage["outputTokens"]


@pytest.mark.parametrize("harness", [*only_in_full("claude", "opencode", "pi"), "codex"])
def test_a_budget_holds_while_the_daemon_is_down_and_its_refusal_ends_the_turn(user, model, harness):
    configure(user, defaultHarness="claude", prices={f"{model.url.removeprefix('http://')}/*": PRICE})
    gate = Gate(user)
    user.ok("spawn", "--id=api", f"--harness={harness}", "--max-cost=0.5", model.script(gate.step, Shell("true")))
    gate.reached()
    daemon = user.daemon()
    daemon.send_signal(signal.SIGSTOP)
    try:
        gate.open()
        eventually(lambda: count_refusals(user.paths))
    finally:
        daemon.kill()
    error = user.fails("wait", "api")["error"]
    assert error["code"] == "budget" and "--max-cost 0.5" in error["message"]
    used = user.status("api")["usage"]
    assert (len(model.billed), tokens(used), used["costUsd"]) == (3, 3 * CALL_TOKENS, 0.6)


@pytest.mark.full
@pytest.mark.parametrize("harness", MAIN_HARNESSES)
def test_no_harness_retries_a_refused_call(user, model, harness):
    """The harnesses' retries are on, as for a user. No daemon runs that could interrupt the turn."""
    del user.env["CLAUDE_CODE_MAX_RETRIES"]
    codex, pi = user.home / ".codex/config.toml", user.home / ".pi/agent/settings.json"
    codex.write_text(codex.read_text().partition("request_max_retries")[0])
    pi.write_text(json.dumps({**json.loads(pi.read_text()), "retry": {}}))
    gate = Gate(user)
    user.ok("spawn", "--id=api", f"--harness={harness}", "--max-tokens=200", model.script(gate.step, Shell("true")))
    gate.reached()
    daemon = user.daemon()
    daemon.send_signal(signal.SIGSTOP)
    try:
        gate.open()
        eventually(lambda: count_refusals(user.paths))
        time.sleep(5)  # Each harness's first retry would come sooner than this.
        assert count_refusals(user.paths) == 1
    finally:
        daemon.send_signal(signal.SIGCONT)
    assert user.fails("wait", "api")["error"]["code"] == "budget"


@pytest.mark.full
def test_the_shell_s_own_call_is_counted_and_priced_like_the_harness_s(user, model):
    body = json.dumps({"model": "claude-of-the-future", "messages": [{"content": "hello"}], "stream": True})
    curl = f"curl -sf $ANTHROPIC_BASE_URL/v1/messages -H \"x-api-key: $ANTHROPIC_API_KEY\" -d '{body}'"
    task = model.script(Shell(curl), Say("done"))
    used = user.ok("run", "--harness=claude", "--model=claude-of-the-future", task)["usage"]
    assert tokens(used) == 3 * CALL_TOKENS == len(model.billed) * CALL_TOKENS
    assert used["costUsd"] > 0 == used["unpricedTokens"]


@pytest.mark.full
@pytest.mark.parametrize("gateway", [True, False])
@pytest.mark.parametrize("harness", MAIN_HARNESSES)
def test_each_harness_has_a_cost_and_is_counted_once(user, model, harness, gateway):
    configure(user, defaultHarness="claude", gateway={"enabled": gateway})
    result = user.ok("run", f"--harness={harness}", "--max-cost=5", model.script(Shell("true"), Say("done")))
    used = result["usage"]
    assert (tokens(used), used["unpricedTokens"], result["warnings"]) == (2 * CALL_TOKENS, 0, [])
    assert used == user.ok("usage")["totals"] and used["costUsd"] > 0
    assert len(ended_calls(user.paths)) == 2 * gateway


@pytest.mark.full
@pytest.mark.parametrize("harness", MAIN_HARNESSES)
def test_an_interrupted_turn_has_its_estimate_when_it_returns(user, model, harness):
    stall = Stall(Say("a long reply"))
    user.ok("spawn", "--id=api", f"--harness={harness}", model.script(stall))
    eventually(lambda: stall.reached.is_set() and any((user.paths.state / "ledger").glob("*.jsonl")))
    user.ok("interrupt", "api")
    used = user.status("api")["usage"]
    stall.release.set()
    assert used["estimatedTokens"] == tokens(used) >= INPUT_TOKENS


@pytest.mark.full
@pytest.mark.parametrize("gateway", [True, False])
def test_the_daily_budget_stops_every_worker_until_it_is_raised(user, model, gateway):
    configure(user, defaultHarness="claude", dailyBudget={"tokens": 300}, gateway={"enabled": gateway})
    user.ok("spawn", "--id=other", "--harness=pi")
    error = user.fails("run", "--harness=claude", model.script(Shell("sleep 0.5")))["error"]
    assert error["code"] == "budget" and "daily budget of 300 tokens" in error["message"]
    assert "dailyBudget.tokens" in error["hint"]
    calls = len(model.billed)
    assert calls == 3 if gateway else calls <= 5
    assert "daily budget" in user.fails("ask", "other", model.script(Say("no")))["error"]["message"]
    assert len(model.billed) == calls
    configure(user, defaultHarness="claude", dailyBudget={"tokens": 10_000}, gateway={"enabled": gateway})
    assert user.ok("ask", "other", model.script(Say("yes")))["reply"] == "yes"
