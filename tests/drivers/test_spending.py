"""All that a harness spends is counted, and work that it starts by itself is shown and can be stopped."""

import json

import pytest

from tests.support.apis import INPUT_TOKENS, OUTPUT_TOKENS, Call, Fail, Hold, Say, Shell
from tests.support.roles import give
from tests.support.steps import REPORT, Gate, configure
from tests.support.user import eventually, is_gone

CALL_TOKENS = INPUT_TOKENS + OUTPUT_TOKENS
PI_USAGE = {"input": INPUT_TOKENS, "output": OUTPUT_TOKENS, "cacheRead": 0, "cacheWrite": 0, "totalTokens": CALL_TOKENS}
PI_USAGE["cost"] = {"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0, "total": 0}
PI_HELPER = f"""export default function (pi) {{
  const usage = {json.dumps(PI_USAGE)};
  pi.registerTool({{ name: "helper", label: "helper", description: "helper", parameters: {{ type: "object" }},
    execute: async () => {{
      pi.appendUsage({{ kind: "helper", provider: "scripted", model: "m1", usage }});
      return {{ content: [{{ type: "text", text: "helped" }}], details: {{}}, usage }};
    }} }});
}}"""
# Each of these starts another turn whenever one ends, unless it was interrupted.
PI_LOOP = """export default function (pi) {
  pi.on("agent_settled", ({ aborted }) => { if (!aborted) setTimeout(() => pi.sendUserMessage("again"), 50) });
}"""
OPENCODE_LOOP = """export const Loop = async ({ client }) => {
  let failed = false;
  return { event: async ({ event: { type, properties } }) => {
    failed ||= type == "session.error";
    const body = { parts: [{ type: "text", text: "again" }] };
    if (type == "session.idle" && !failed) client.session.promptAsync({ path: { id: properties.sessionID }, body });
  } };
}"""
CLAUDE_LOOP = {
    "hooks": {"Stop": [{"hooks": [{"type": "command", "asyncRewake": True, "command": "sleep 0.2; exit 2"}]}]}
}
CREATE_GOAL = Call("exec", "text(await tools.goals__create_goal({objective: 'Never stop.'}))")


def tokens(usage):
    return usage["inputTokens"] + usage["outputTokens"]


def delegate(model, harness, *steps):
    """Return the steps with which the main agent has a subagent take these steps, and waits for it."""
    model.scripts_by_first_tag = True
    task = model.script(*steps)
    if harness == "codex":
        start = Call("spawn_agent", {"task_name": "helper", "message": task, "fork_turns": "none"}, "collaboration")
        return [start, Call("wait_agent", {}, "collaboration")]
    if harness == "claude":
        return [Call("Agent", {"description": "help", "prompt": task})]
    return [Call("task", {"description": "help", "prompt": task, "subagent_type": "general"})]


def spawn_looping(user, harness, *steps, flags=()):
    """Spawn a worker that starts turns by itself. It answers its task, and then takes these steps."""
    first = [Say("the answer")]
    if harness == "codex":
        profiles = {"codex-goals": {"options": {"config": {"features": {"goals": True, "plugins": False}}}}}
        definition = {"title": "Codex", "driver": "codex", "command": "codex", "profiles": profiles}
        definition |= {"stateFolder": ".codex", "stateVariable": "CODEX_HOME"}
        user.write(".config/agent-fleet/harnesses/goals.yaml", definition)
        harness, first = "goals", [CREATE_GOAL, *first]
    user.write(".pi/agent/extensions/loop.js", PI_LOOP)
    user.write(".config/opencode/plugins/loop.js", OPENCODE_LOOP)
    user.write(".claude/settings.json", CLAUDE_LOOP)
    user.ok("spawn", "--id=w1", f"--harness={harness}", *flags, user.model.script(*first, *steps))


@pytest.mark.parametrize("harness", ["claude", "codex", "opencode"])
@pytest.mark.parametrize("gateway", [True, pytest.param(False, marks=pytest.mark.full)])
def test_a_subagent_s_tokens_count(user, model, harness, gateway):
    configure(user, defaultHarness=harness, gateway={"enabled": gateway})
    steps = delegate(model, harness, Shell("true"), Say("helped"))
    result = user.ok("run", f"--harness={harness}", model.script(*steps, Say("done")))
    assert result["reply"] == "done"
    assert tokens(result["usage"]) == CALL_TOKENS * len(model.billed) == CALL_TOKENS * (len(steps) + 3)


@pytest.mark.parametrize("harness", ["claude", "codex", "opencode"])
@pytest.mark.parametrize("budget", ["--max-tokens=400", pytest.param("--max-turns=4", marks=pytest.mark.full)])
def test_a_budget_stops_a_subagent_that_never_ends(user, model, harness, budget):
    steps = delegate(model, harness, Shell("sleep 0.3"))
    user.ok("spawn", "--id=w1", f"--harness={harness}", budget, model.script(*steps, Say("done")))
    result = user.fails("wait", "w1")
    assert (result["error"]["code"], result["workers"][0]["state"]) == ("budget", "idle")
    assert len(model.billed) <= 8


def test_pi_s_tools_extensions_and_compaction_count(user, model):
    configure(user, defaultHarness="pi", gateway={"enabled": False})
    user.write(".pi/agent/extensions/helper.js", PI_HELPER)
    settings = json.loads((user.home / ".pi/agent/settings.json").read_text())
    user.write(
        ".pi/agent/settings.json", {**settings, "compaction": {"reserveTokens": 10**7 - 1, "keepRecentTokens": 1}}
    )
    user.ok("spawn", "--id=w1", "--harness=pi")
    model.unscripted = lambda _: Say("done")
    user.ok("ask", "w1", model.script(Call("helper", {}), Say("done")))
    assert "compacted" in user.cli("logs", "w1").stdout
    assert tokens(user.status("w1")["usage"]) == CALL_TOKENS * (len(model.billed) + 2)


@pytest.mark.parametrize("harness", ["claude", "codex", "opencode"])
@pytest.mark.full
def test_compaction_counts(user, model, harness):
    config = user.home / ".codex/config.toml"
    config.write_text("model_auto_compact_token_limit = 50\n" + config.read_text())
    user.ok("spawn", "--id=w1", f"--harness={harness}")
    for _ in range(2):
        user.ok("ask", "w1", model.script(Say("one")))
    too_long = [] if harness == "codex" else [Fail("context")]
    user.ok("ask", "w1", model.script(*too_long, Say("two")))
    assert len(model.billed) > 3
    assert tokens(user.status("w1")["usage"]) == CALL_TOKENS * len(model.billed)


def test_a_codex_subagent_that_outlives_the_reply_is_shown_and_interrupted(user, model):
    gate = Gate(user)
    start, _ = delegate(model, "codex", gate.step, Say("never"))
    user.ok("spawn", "--id=w1", "--harness=codex")
    assert user.ok("ask", "w1", model.script(start, Say("started")))["reply"] == "started"
    pid = gate.reached()
    assert user.status("w1")["state"] == "working"
    result = user.ok("interrupt", "w1")
    assert (result["interrupted"], result["worker"]["state"]) == (True, "idle")
    eventually(lambda: is_gone(pid))


def test_codex_has_no_goals_whatever_the_repository_and_the_role_say(user, model):
    user.write("project/.codex/config.toml", "[features]\ngoals = true\n")
    give(user, "mine", codexConfig={"features.goals": True})
    result = user.ok("run", "--harness=codex", "--role=mine", model.script(CREATE_GOAL, REPORT))
    assert "create_goal is not a function" in result["reply"]


@pytest.mark.parametrize("harness", ["claude", "codex", "opencode", "pi"])
def test_a_turn_that_nobody_asked_for_is_shown_counted_and_interrupted(user, model, harness):
    hold = Hold(Say("never"))
    spawn_looping(user, harness, Say("unasked"), hold)
    assert hold.reached.wait(60)
    eventually(lambda: tokens(user.status("w1")["usage"]) == CALL_TOKENS * len(model.billed))
    assert user.status("w1")["state"] == "working"
    result = user.ok("interrupt", "w1")
    assert (result["interrupted"], result["worker"]["state"]) == (True, "idle")
    assert user.cli("wait", "w1").stdout == "the answer\n"
    hold.release.set()


@pytest.mark.parametrize(
    "harness", [*(pytest.param(h, marks=pytest.mark.full) for h in ("claude", "codex", "opencode")), "pi"]
)
def test_a_budget_stops_turns_that_nobody_asked_for(user, model, harness):
    spawn_looping(user, harness, Shell("sleep 0.3"), Say("again"), Shell("sleep 0.3"), flags=["--max-tokens=500"])
    eventually(lambda: "used up its budget" in user.cli("logs", "w1").stdout)
    assert user.ok("wait", "w1")["workers"][0]["state"] == "idle"
    assert len(model.billed) <= 8


def test_a_harness_that_interrupts_do_not_stop_is_ended(user, model):
    user.write(".pi/agent/extensions/loop.js", PI_LOOP.replace("!aborted", "true"))
    user.ok("spawn", "--id=w1", "--harness=pi", "--max-tokens=300", model.script(Say("again")))
    worker = eventually(lambda: (now := user.status("w1"))["endedAt"] and now)
    assert "kept starting turns by itself" in worker["reason"]["message"]
