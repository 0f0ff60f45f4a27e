"""A role's fields, as the model and the unit meet them, on each of the four main harnesses."""

import json
from pathlib import Path

import pytest

from tests.support.apis import Call, Hold, Ours, Say, Shell
from tests.support.roles import give, hook, text_of
from tests.support.steps import REPORT, SKILL
from tests.support.user import eventually, main_process

SERVER = str(Path(__file__).parents[1] / "support/tiny_server.py")
MODELS = {"claude": "claude-opus-4-6", "codex": "gpt-5.5", "pi": "other", "opencode": "other"}
SHELLS = {"Bash", "bash", "exec_command", "shell", "shell_command"}
WRITERS = {"Edit", "Write", "edit", "write"}


@pytest.fixture(params=list(MODELS))
def harness(request):
    return request.param


def run(user, harness, *steps, flags=()):
    return user.ok("run", f"--harness={harness}", "--role=mine", *flags, user.model.script(*steps))


def from_server(harness, tool):
    return Call(tool, {}, "mcp__kitchen") if harness == "codex" else Ours(tool)


def test_the_prompt_the_model_the_environment_skills_and_servers(user, model, harness):
    for name in ("cook-rice", "sew-buttons"):
        user.write(f".agents/skills/{name}/SKILL.md", SKILL.format(name))
    user.write(".config/agent-fleet/config.json", {"shellRc": "export ORDER=config"})
    user.env["SPICE"] = "ginger"
    server = user.write("project/server", Path(SERVER).read_text(), executable=True)
    give(
        user,
        "mine",
        "The role's own words.",
        model=MODELS[harness],
        provider="scripted" if harness in ("pi", "opencode") else None,
        effort="low",
        env={"DISH": "a $b %c"},
        shell_rc='export ORDER="${ORDER%%,*},role"; greet() { echo hello; }',
        initial_prompt="Read this first.",
        skills=["cook-*"],
        mcpServers={"kitchen": {"command": str(server), "args": ["warm"], "env": {"FLAVOUR": "${SPICE}"}}},
    )
    steps = Shell('echo "$DISH $ORDER $(greet)"'), from_server(harness, "taste"), REPORT
    reply = run(user, harness, *steps, flags=["--instructions=The caller's words."])["reply"]
    *_, after_shell, last = model.requests
    assert "warm ginger" in reply and "a $b %c config,role hello" in after_shell.tool_output
    places = [last.text.index(words) for words in ("Your manager", "The role's own words.", "The caller's words.")]
    assert places == sorted(places) and last.text.index("Read this first.") < last.text.index("script-")
    assert (last.model, last.effort) == (MODELS[harness], "low")
    assert "cook-rice" in last.text and "sew-buttons" not in last.text


def test_hooks_around_tools_and_the_turn(user, model, harness):
    hooks = {
        "on_start": [hook("echo start >>log")],
        "before_tool": [
            hook("touch wrong", "Bas|Edit"),
            hook("if grep -q forbidden; then echo Not that one; exit 1; fi", "Bash|Write"),
        ],
        "after_tool": [hook("cat >event.json")],
        "post_tool_use": [hook("echo Mind the gap; exit 1", "Bash")],
        "on_stop": [hook("test -e asked || { touch asked; echo One more thing; exit 1; }")],
        "on_complete": [hook("echo complete >>log")],
    }
    give(user, "mine", hooks=hooks, stop_nudge_text="Back to work.")
    result = run(user, harness, Shell("touch forbidden"), Shell("touch fine"), Say("early"), Say("really done"))
    assert result["reply"] == "really done"
    assert all(words in model.requests[-1].text for words in ("Not that one", "Mind the gap", "Back to work."))
    assert [name for name in ("forbidden", "wrong", "fine") if (user.repo / name).exists()] == ["fine"]
    event = json.loads((user.repo / "event.json").read_text())
    assert event["tool_name"] == "Bash" and "touch fine" in event["tool_input"]["command"]
    assert (user.repo / "log").read_text() == "start\ncomplete\n"


def test_a_pattern_limits_the_shell_and_a_server_s_tools(user, model, harness):
    server = user.write("project/server", Path(SERVER).read_text(), executable=True)
    servers = {"kitchen": {"command": str(server), "args": ["warm"]}}
    give(user, "mine", tools="Read, Bash(touch:*), mcp__kitchen__taste", mcpServers=servers)
    calls = [from_server(harness, tool) for tool in ("spoil", "taste")]
    run(user, harness, Shell("touch a; mkdir b"), Shell("touch c"), *calls, Say("done"))
    assert [name for name in "abc" if (user.repo / name).exists()] == ["c"]
    assert ["warm" in request.tool_output for request in model.requests[-2:]] == [False, True]
    assert not model.requests[0].tools & WRITERS and "intercom" not in str(model.requests[0].tools)


def test_a_role_without_a_shell_is_offered_none(user, model, harness):
    give(user, "mine", tools="@cao-mcp-server" if harness == "codex" else "fs_read, @cao-mcp-server")
    result = run(user, harness, Shell("touch made"), Ours("agent_fleet_intercom_team"), REPORT)
    offered = model.requests[0].tools
    assert not offered & (SHELLS | WRITERS) and (harness == "codex" or offered & {"Read", "read"})
    assert "manager" in result["reply"] and not (user.repo / "made").exists()
    assert user.status(result["worker"]["id"])["permissionProfile"] == "review-readonly"


def test_notes_outlive_a_worker_under_cao_s_names(user, harness):
    give(user, "mine", role="developer", memory="project")
    run(user, harness, Ours("memory_store", {"content": "The oven runs hot."}), Say("kept"))
    assert "The oven runs hot." in run(user, harness, Ours("memory_recall", {"query": "oven"}), REPORT)["reply"]


def test_codex_s_own_settings_and_its_patch_tool(user, model):
    user.write(".codex/quiet.config.toml", 'model = "gpt-5.5"\n')
    give(user, "mine", codexProfile="quiet", codexConfig={"model_verbosity": "high"}, disallowedTools="Write")
    patch = "*** Begin Patch\n*** Add File: made\n+x\n*** End Patch"
    assert "may not" in run(user, "codex", Call("apply_patch", patch), REPORT)["reply"]
    assert (model.requests[0].model, model.requests[0].body["text"]["verbosity"]) == ("gpt-5.5", "high")
    assert not (user.repo / "made").exists()


@pytest.mark.parametrize(("harness", "folder"), [("claude", ".claude/agents"), ("opencode", ".config/opencode/agent")])
def test_a_harness_s_own_agent(user, model, harness, folder):
    user.write(f"{folder}/native.md", text_of("The native words.", name="native", description="Native."))
    give(user, "mine", native_agent="native")
    run(user, harness, Say("done"))
    assert "The native words." in model.requests[-1].text


@pytest.mark.full
def test_nudges_scope_mode_and_restarts(user, model, harness):
    held = Hold(Shell("true"))
    nudges = {
        "stuck": {"on": "stalled", "afterSeconds": 2, "text": "Are you stuck?"},
        "idle": {"on": "idle", "afterSeconds": 0.2, "text": model.script(Say("nothing to tidy"))},
    }
    hooks = {"on_notification": [hook("cat >>~/heard")], "on_failure": [hook("echo It fell; exit 1")]}
    policy = {"permission_mode": "plan", "scope": "project_controller", "persistent": True, "restart": "failure"}
    give(user, "mine", nudges=nudges, hooks=hooks, **policy)
    task = model.script(held, Ours("agent_fleet_list"), REPORT)
    worker = user.ok("spawn", "--id=one", f"--harness={harness}", "--role=mine", task)["worker"]
    assert user.status("one")["leaseEndsAt"] is None and worker["permissionProfile"] == "review-readonly"
    eventually(lambda: any("Are you stuck?" in path.read_text() for path in user.paths.state.rglob("heard")))
    held.release.set()
    eventually(lambda: "nothing to tidy" in str(user.ok("logs", "one")))
    assert "Are you stuck?" in model.requests[-1].text and '"workers"' in model.requests[-1].text
    user.ok("wait", "one")
    for process in main_process(worker["unit"]).children():
        process.kill()
    eventually(lambda: "It fell" in str(user.ok("logs", "one")))
    assert user.ok("ask", "one", model.script(Say("back")))["reply"] == "back"


@pytest.mark.full
def test_delegating_loading_a_skill_and_the_session_s_end(tiny, model, harness):
    tiny.write(".agents/skills/cook/SKILL.md", SKILL.format("cook"))
    give(tiny, "hand", harness="tiny")
    hooks = {"on_session_end": [hook("test -e asked || { touch asked; echo One more thing; exit 1; }")]}
    give(tiny, "mine", role="developer", scope="project_controller", skills=["cook"], hooks=hooks)
    handoff = Ours("handoff", {"agent_profile": "hand", "message": "shell echo made $((6 * 7))"})
    result = run(tiny, harness, handoff, Ours("load_skill", {"name": "cook"}), Say("early"), Say("really done"))
    assert result["reply"] == "really done"
    assert all(words in model.requests[-1].text for words in ("made 42", "The body of cook.", "One more thing"))
