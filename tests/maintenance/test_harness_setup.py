"""Each real harness as the manager, set up as a user would."""

import json
import re
import subprocess
import tomllib

import pytest

from tests.support.apis import Call, Ours, Say, Shell
from tests.support.isolate import CHECKOUT
from tests.support.steps import REPORT
from tests.support.user import eventually, finish

ONE_TASK = {
    "claude": ["claude", "--allowedTools=mcp__fleet", "-p"],
    "codex": ["codex", "exec", "--dangerously-bypass-approvals-and-sandbox"],
    "pi": ["pi", "-p"],
    "opencode": ["opencode", "run", "--title=mine"],
}
STREAMS = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


@pytest.fixture(params=ONE_TASK)
def harness(request):
    """Only these harnesses can be set up as a manager."""
    return request.param


@pytest.fixture
def manager(harness):
    return harness


def set_up(user, manager):
    user.ok("setup", manager, "--execute")
    # Or OpenCode would wait for npm, which is out of reach here.
    package = {"dependencies": {"@opencode-ai/plugin": "*"}}
    for name, text in {
        "package.json": package,
        "package-lock.json": {"packages": {"": package}},
        "node_modules/.keep": "",
    }.items():
        user.write(f".config/opencode/{name}", text)
    user.env["PI_OFFLINE"] = "1"


def tool(manager, action, **arguments):
    return (
        Call("agent_fleet", {"action": action, **arguments})
        if manager == "pi"
        else Ours(f"agent_fleet_{action}", arguments)
    )


def files(user):
    found = (path for path in user.home.rglob("*") if path.is_file() and "project" not in path.parts)
    parsers = {".json": json.loads, ".toml": tomllib.loads}
    return {path: parsers.get(path.suffix, str)(path.read_text()) for path in found}


def test_a_harness_spawns_a_worker_on_another_gets_its_result_and_stops_it(user, model, manager):
    set_up(user, manager)
    task = model.script(Shell("echo made >new.txt"), Say("the worker's result"))
    spawn = tool(manager, "spawn", id="api", harness="pi" if manager == "claude" else "claude", task=task)
    # The worker's script would answer the manager too, if its tag were the last in the manager's conversation.
    model.scripts_by_first_tag = True
    script = model.script(
        spawn, tool(manager, "wait", ids=["api"]), tool(manager, "stop", ids=["api"]), Say("all done")
    )
    done = finish(subprocess.Popen([*ONE_TASK[manager], script], env=user.env, cwd=user.repo, **STREAMS))
    assert "all done" in done.stdout, done.stderr
    assert "the worker's result" in model.requests[-1].text, model.requests[-1].tool_output
    assert "agent-fleet" in model.requests[0].text
    worker = user.status("api")
    assert worker["state"] == "stopped" and worker["manager"].startswith(f"{manager}-") and worker["unread"] == 0
    assert (user.repo / "new.txt").exists()


def test_setup_previews_keeps_other_settings_and_is_undone(user, manager):
    user.write(".claude.json", {"mcpServers": {"mine": {"command": "x", "env": {"KEY": "s3cret"}}}})
    user.write(".claude/settings.json", {"hooks": {"SessionStart": [{"hooks": []}]}, "model": "opus"})
    codex = user.write(".codex/config.toml", "# My comment.\n" + (user.home / ".codex/config.toml").read_text())
    before = files(user)
    preview = user.cli("setup", manager).stdout
    assert "SKILL.md" in preview and "s3cret" not in preview and files(user) == before
    assert user.ok("setup", manager, "--execute")["changes"] and files(user) != before
    assert user.ok("setup", manager, "--execute")["changes"] == []
    user.ok("setup", manager, "--remove")
    assert files(user) != before
    user.ok("setup", manager, "--remove", "--execute")
    assert files(user) == before and codex.read_text().startswith("# My comment.")


def test_setup_changes_nothing_if_a_file_cannot_be_understood(user):
    user.write(".claude/settings.json", "{ broken")
    assert "settings.json" in user.fails("setup", "claude", "--execute")["error"]["message"]
    assert not (user.home / ".claude.json").exists()
    user.write(".pi/agent/mcp.json", {"mcpServers": {"fleet": {"command": "trucks"}}})
    assert "another program's" in user.fails("setup", "pi", "--execute")["error"]["message"]


@pytest.mark.full
def test_a_worker_gets_nothing_of_the_manager_s_set_up(user, model, manager):
    set_up(user, manager)
    user.ok("run", f"--harness={manager}", model.script(Say("done")))
    assert not re.search(r"Hand work to other|agent_fleet_spawn|The actions:", json.dumps(model.requests[0].body))


@pytest.mark.full
def test_claude_code_starts_with_the_team_and_hears_from_a_background_wait(tiny, model):
    set_up(tiny, "claude")
    tiny.env["AGENT_FLEET_MANAGER"] = "lead"
    tiny.ok("spawn", "--id=api", "an unread result")
    eventually(lambda: tiny.ok("list")["unread"])
    tiny.ok("spawn", "--id=web", "shell until [ -e opened ]; do sleep 0.05; done; echo a late result")
    wait = Call("Bash", {"command": f"{tiny.program[0]} wait --any", "run_in_background": True})
    command = [
        "claude",
        "-p",
        "--input-format=stream-json",
        "--output-format=stream-json",
        "--verbose",
        "--allowedTools=Bash,mcp__fleet",
    ]
    with subprocess.Popen(command, env=tiny.env, cwd=tiny.repo, **STREAMS | {"stdin": subprocess.PIPE}) as claude:
        say(
            claude,
            type="user",
            message={"role": "user", "content": model.script(Ours("agent_fleet_inbox"), wait, Say("waiting"))},
        )
        until(claude, lambda event: event["type"] == "result")
        assert "api: idle" in model.requests[0].text and "an unread result" in model.requests[0].text
        (tiny.repo / "opened").touch()
        ended = until(claude, lambda event: event.get("subtype") == "task_notification")
        until(claude, lambda event: event["type"] == "result")
        with open(ended["output_file"]) as output:
            assert "a late result" in output.read()


def say(process, **message):
    process.stdin.write(json.dumps(message).encode() + b"\n")
    process.stdin.flush()


def until(process, wanted):
    return next(filter(wanted, map(json.loads, process.stdout)))


@pytest.mark.full
def test_pi_hears_of_a_finished_worker_and_has_the_slash_commands(tiny, model):
    set_up(tiny, "pi")

    def shown():
        return until(pi, lambda event: event.get("method") == "notify")["message"]

    def answer(method, value):
        say(
            pi,
            type="extension_ui_response",
            id=until(pi, lambda event: event.get("method") == method)["id"],
            value=value,
        )

    with subprocess.Popen(
        ["pi", "--mode", "rpc"], env=tiny.env, cwd=tiny.repo, **STREAMS | {"stdin": subprocess.PIPE}
    ) as pi:
        say(pi, type="prompt", message="/agents-new")
        answer("select", "auto")
        answer("editor", "the worker's result")
        assert "started" in shown()
        eventually(lambda: model.requests)
        assert (
            "the worker's result" in model.requests[0].text and "mcp__fleet__intercom_send" in model.requests[0].tools
        )
        expected = {
            "/agents": "tiny-",
            "/agents all": "tiny-",
            "/agents history": "tiny-",
            "/agents --finished": "tiny-",
            "/agents-config get defaultHarness": "tiny",
            "/agents-models tiny": "no harness has reported any models",
            "/agents-cleanup": "nothing to clean up",
            "/boss": "no runs",
            "/boss create a goal": "boss setup --apply",
        }
        for command, words in expected.items():
            say(pi, type="prompt", message=command)
            assert words in shown(), command


@pytest.mark.full
def test_opencode_hears_of_a_finished_worker(tiny, model):
    set_up(tiny, "opencode")
    script = model.script(tool("opencode", "spawn", task="shell sleep 1; echo the worker s result"), Say("started"))
    with subprocess.Popen(["opencode", "serve", "--port", "0"], env=tiny.env, cwd=tiny.repo, **STREAMS) as server:
        try:
            url = next(found[0] for line in server.stdout if (found := re.search(r"http://\S+", line.decode())))
            finish(
                subprocess.Popen(
                    [*ONE_TASK["opencode"], "--attach", url, script], env=tiny.env, cwd=tiny.repo, **STREAMS
                )
            )
            eventually(lambda: "reply from tiny-" in model.requests[-1].text)
        finally:
            server.terminate()


@pytest.mark.full
def test_the_marketplace_is_valid_and_its_plugin_works(tiny, model):
    for folder in (CHECKOUT, *(CHECKOUT / "plugins").iterdir()):
        done = subprocess.run(["claude", "plugin", "validate", "--strict", folder], env=tiny.env, **STREAMS)
        assert done.returncode == 0, done.stdout
    tiny.env["PATH"] += f":{CHECKOUT}/.tools/venv/bin"
    name = "mcp__plugin_agent-fleet_fleet__agent_fleet_route"
    command = ["claude", f"--plugin-dir={CHECKOUT}/plugins/agent-fleet", f"--allowedTools={name}", "-p"]
    done = finish(
        subprocess.Popen([*command, model.script(Call(name, {}), REPORT)], env=tiny.env, cwd=tiny.repo, **STREAMS)
    )
    assert "tiny-acp" in done.stdout
