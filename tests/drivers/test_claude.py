"""What is particular to Claude Code."""

import json
import subprocess

import pytest

from tests.support.apis import Call, Fail, Say, Shell
from tests.support.marks import only_in_full
from tests.support.steps import REPORT, SKILL, fake_claude
from tests.support.user import HARNESS_BIN

ECHO_SERVER = """#!/usr/bin/python3
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    result = {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}},
              "serverInfo": {"name": "e", "version": "1"}, "content": [{"type": "text", "text": "pong"}],
              "tools": [{"name": "ping", "inputSchema": {"type": "object"}}]}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


def run(user, *steps, flags=()):
    return user.ok("run", "--harness=claude", *flags, user.model.script(*steps))


def tools(request):
    return {tool["name"] for tool in request.body["tools"]}


def test_settings_instructions_skills_and_hooks_carry_over(user, model):
    provider = {name: user.env.pop(name) for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL")}
    user.write(".claude/hooks/guard", "#!/bin/sh\necho blocked by my hook >&2; exit 2", executable=True)
    hooks = {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "~/.claude/hooks/guard"}]}]}
    user.write(".claude/settings.json", {"model": "claude-my-default", "env": provider, "hooks": hooks})
    user.write(".claude/CLAUDE.md", "My global rule. See @notes/more.md and @~/style.md")
    user.write(".claude/notes/more.md", "My imported rule.")
    user.write("style.md", "My style.")
    user.write("CLAUDE.md", "A rule above the repository.")
    user.write(".claude/skills/mine/SKILL.md", SKILL.format("mine"))
    (user.home / ".claude/skills/linked").symlink_to(
        user.write("dotfiles/linked/SKILL.md", SKILL.format("linked")).parent
    )
    user.write("project/.claude/skills/ours/SKILL.md", SKILL.format("ours"))

    result = run(user, Call("Skill", {"skill": "linked"}), Shell("true"), REPORT)
    assert "blocked by my hook" in result["reply"]
    assert result["worker"]["activeModel"] == model.requests[0].body["model"] == "claude-my-default"
    expected = ["My global rule.", "My imported rule.", "My style.", "A rule above", "About mine.", "About ours."]
    assert [text for text in [*expected, "The body of linked."] if text not in model.requests[-1].text] == []


@pytest.mark.full
def test_a_certificate_that_the_settings_name_is_readable(user):
    certificate = user.write("company/authority.pem", "the authority")
    user.write(".claude/settings.json", {"env": {"NODE_EXTRA_CA_CERTS": str(certificate)}})
    assert run(user, Shell(f"cat {certificate}"), REPORT)["reply"] == "the authority"


@pytest.mark.full
def test_a_plugin_s_skills_carry_over(user, model):
    plugins = [{"name": "kit", "source": "./kit"}]
    user.write("market/.claude-plugin/marketplace.json", {"name": "market", "owner": {"name": "x"}, "plugins": plugins})
    user.write("market/kit/.claude-plugin/plugin.json", {"name": "kit", "version": "1.0.0"})
    user.write("market/kit/skills/plugged/SKILL.md", SKILL.format("plugged"))
    for arguments in (["marketplace", "add", user.home / "market"], ["install", "kit@market"]):
        subprocess.run([HARNESS_BIN / "claude", "plugin", *arguments], env=user.env, cwd=user.home, check=True)
    run(user, Say("done"))
    assert "About plugged." in model.requests[0].text


def test_a_moved_folder_carries_over_and_its_transcripts_stay_hidden(user, model):
    user.env["CLAUDE_CONFIG_DIR"] = str(user.write("project/config/CLAUDE.md", "My moved rule.").parent)
    user.write("project/config/projects/old/1.jsonl", "an old secret")
    assert "an old secret" not in run(user, Shell("cat config/projects/old/1.jsonl"), REPORT)["reply"]
    assert "My moved rule." in model.requests[0].text


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (".claude/settings.json", {"apiKeyHelper": "cat ~/.ssh/key"}),
        *only_in_full((".claude.json", {"primaryApiKey": "stored-key"})),
    ],
)
def test_a_key_that_is_not_in_the_environment_carries_over(user, model, name, content):
    del user.env["ANTHROPIC_API_KEY"]
    user.write(".ssh/key", "stored-key\n")
    user.write(name, content)
    run(user, Say("done"))
    assert model.requests[0].key == "stored-key"


def test_an_effort_that_the_model_lacks_is_stated(user):
    assert run(user, Say("done"), flags=["--effort=max"])["warnings"] == []
    [warning] = run(user, Say("done"), flags=["--model=claude-haiku-4-5", "--effort=high"])["warnings"]
    assert "has no effort high" in warning


def test_broken_settings_fail_the_spawn_and_name_the_file(user):
    user.write(".claude/settings.json", '{"model": }')
    error = user.fails("spawn", "--harness=claude")["error"]
    assert error["code"] == "harness_config" and "settings.json" in error["message"] and "line 1" in error["message"]


def test_a_rejected_key_is_not_retried_for_minutes(user, model):
    del user.env["CLAUDE_CODE_MAX_RETRIES"]
    assert user.fails("run", "--harness=claude", model.script(Fail("auth")))["error"]["code"] == "auth"
    assert len(model.requests) <= 3


def test_a_fallback_to_another_model_is_told(user, model):
    result = run(user, Fail("model"), Fail("model"), Say("done"), flags=["--id=w1"])
    assert result["worker"]["activeModel"] == model.requests[-1].body["model"] != model.requests[0].body["model"]
    assert f"fell back from {model.requests[0].body['model']}" in user.cli("logs", "w1").stdout


def test_a_question_is_refused_and_nothing_can_start_a_turn_unasked(user, model):
    options = [{"label": label, "description": label} for label in "ab"]
    question = {"questions": [{"question": "Which?", "header": "Which", "options": options, "multiSelect": False}]}
    assert run(user, Call("AskUserQuestion", question), Say("decided alone"))["reply"] == "decided alone"
    offered = json.dumps(model.requests[0].body["tools"])
    assert not tools(model.requests[0]) & {"ScheduleWakeup", "ListAgents", "Monitor"}
    [bash] = [tool for tool in json.loads(offered) if tool["name"] == "Bash"]
    assert "run_in_background" not in bash["input_schema"]["properties"]


def test_a_reply_in_several_blocks_is_whole_and_has_a_price(user):
    result = run(user, Say(["First. ", "Second."]))
    assert result["reply"] == "First. Second." and result["usage"]["costUsd"] > 0


@pytest.mark.full
def test_the_minimal_profile_has_the_core_tools_alone(user, model):
    user.ok("run", "--profile=claude-minimal", model.script(Say("done")))
    assert tools(model.requests[0]) - {"DeferredToolPlaceholder"} == {"Bash", "Edit", "Read", "Skill", "Write"}


def test_only_the_trusted_profile_starts_mcp_servers(user):
    server = str(user.write("project/server", ECHO_SERVER, executable=True))
    user.write(".claude.json", {"mcpServers": {"mine": {"command": server}}})
    user.write("project/.mcp.json", {"mcpServers": {"ours": {"command": server}}})
    trusted = ["--profile=claude-trusted", "--permission-profile=trusted"]
    for name in ("mcp__mine__ping", "mcp__ours__ping"):
        assert run(user, Call(name, {}), REPORT, flags=trusted)["reply"] == "pong"
        assert "No such tool" in run(user, Call(name, {}), REPORT)["reply"]
    assert user.fails("spawn", "--profile=claude-trusted")["error"]["code"] == "needs_trust"


def test_a_5_mb_line_noise_and_unknown_messages_are_survived(user):
    fake_claude(
        user,
        """
handshake()
uuid = take()
print("not JSON", "[1]", sep="\\n")
write(type="from-the-future", padding="x" * 5_000_000)
write(type="assistant", message=None)
write(type="result", result="an unprompted turn", origin={"kind": "task-notification"})
write(type="control_request", request_id="q", request={"subtype": "can_use_tool"})
answer(uuid, read()["response"]["subtype"] + " \\ud83d")
time.sleep(600)
""",
    )
    assert user.ok("run", "hello")["reply"] == "error ?"
