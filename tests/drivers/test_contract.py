"""What every driver must do, against its real harness in a real unit."""

import json
import os
import shutil
import signal

import pytest

from tests.conftest import HARNESSES
from tests.support.apis import INPUT_TOKENS, OUTPUT_TOKENS, Hold, Say, Shell
from tests.support.readable_keys import other_warnings
from tests.support.settings import KEY, harness_settings
from tests.support.steps import REPORT, Gate
from tests.support.user import eventually, finish, is_gone

AWKWARD = "  $HOME ${X} $$ %h %% `id` \\n \"q\" 'é' 日本語 مرحبا 🙂 \u2028 a\r\nb\t```py\n    x = 1\n```\n\n  "


def a_model(harness, name):
    return f"scripted/{name}" if harness in ("pi", "opencode") else name


def spawn(user, harness, *arguments):
    return user.ok("spawn", "--id=w1", f"--harness={harness}", *arguments)


def steering(traits):
    return ["--steer"] if traits.capabilities.steer else []


def harness_pid(user):
    return user.status("w1")["processes"][1]["pid"]


@pytest.mark.every_harness
def test_a_task_is_done_in_the_workspace_and_answered(user, model, harness):
    result = user.ok("run", f"--harness={harness}", model.script(Shell("echo made >new.txt"), Say("All done.")))
    assert result["reply"] == "All done."
    assert (user.repo / "new.txt").read_text() == "made\n"
    assert (result["usage"]["inputTokens"], result["usage"]["outputTokens"]) == (2 * INPUT_TOKENS, 2 * OUTPUT_TOKENS)
    assert (result["worker"]["state"], user.units()) == ("stopped", [])
    assert {request.key for request in model.requests} == {KEY}


def test_ready_needs_no_model_call_and_turns_share_a_conversation(user, model, harness):
    worker = spawn(user, harness)["worker"]
    assert (worker["state"], model.requests) == ("idle", [])
    assert worker["sessionId"]
    assert user.ok("ask", "w1", model.script(Say("first reply")))["reply"] == "first reply"
    second = user.ok("ask", "w1", model.script(Say("second reply")))
    assert (second["reply"], second["usage"]["inputTokens"]) == ("second reply", INPUT_TOKENS)
    assert "first reply" in model.requests[-1].text
    assert second["worker"]["usage"]["inputTokens"] == 2 * INPUT_TOKENS


def test_text_is_verbatim_both_ways_in_an_awkward_folder(user, model, harness):
    # Gemini CLI's own tools refuse any path with a double quote in it.
    folder = user.make_repo("a $HOME ${X} %h %% 'q :\\ 日本" + ("" if harness == "gemini" else '"'))
    task = model.script(Shell("pwd >where"), Say(AWKWARD)) + AWKWARD
    done = user.cli(
        "run", f"--harness={harness}", "--task-file=-", f"--instructions=rule {AWKWARD}.", stdin=task, cwd=folder
    )
    assert (done.returncode, done.stdout) == (0, AWKWARD + "\n")
    assert f"[Message from operator]\n\n{task}" in model.requests[0].text
    assert f"rule {AWKWARD}." in model.requests[0].text
    assert (folder / "where").read_text() == f"{folder}\n"


def test_a_1_mb_task_200_kb_of_instructions_and_a_5_mb_reply(user, model, harness):
    task = "".join(f"{n:07} $%\n" for n in range(91_000))
    instructions = "".join(f"rule {n:05}." for n in range(20_000))
    reply = "".join(f"line {n:09} é\n" for n in range(300_000))
    files = [f"--task-file={user.write('task', task + model.script(Say(reply)))}"]
    files.append(f"--instructions-file={user.write('instructions', instructions)}")
    result = user.ok("run", f"--harness={harness}", *files)
    assert len(task) > 10**6 and len(reply) > 5 * 10**6
    assert bool(result["reply"] == reply)
    assert bool(task in model.requests[-1].text and instructions in model.requests[-1].text)


def test_a_leading_slash_is_text(user, model, harness):
    session = spawn(user, harness, model.script(Say("remember me")))["worker"]["sessionId"]
    result = user.ok("ask", "w1", "/clear")
    assert "/clear" in model.requests[-1].text and "remember me" in model.requests[-1].text
    assert result["worker"]["sessionId"] == session


def test_each_failed_turn_has_its_cause_and_never_the_previous_answer(user, model, harness):
    spawn(user, harness, f"--model={a_model(harness, 'some-model')}", "--on-limit=fail")
    causes = ["auth", "rate_limit", "billing", "model", "server", "context"]
    if harness == "qwen":  # It retries the other causes for minutes, and no setting stops that.
        causes = ["auth", "model", "context"]
    for cause in causes:
        assert user.ok("ask", "w1", model.script(Say("ALL TESTS PASS")))["reply"] == "ALL TESTS PASS"
        model.failing = cause
        result = user.fails("ask", "w1", "go", status=75 if cause == "rate_limit" else 1)
        model.failing = None
        assert (result["error"]["code"], result["reply"], result["worker"]["state"]) == (cause, None, "idle")
        assert result["error"]["hint"]
        waited = user.cli("wait", "w1")
        assert (waited.returncode != 0, waited.stdout) == (True, "")


def test_a_turn_without_a_reply_is_a_failure(user, model, harness):
    done = user.cli("run", f"--harness={harness}", model.script(Shell("true"), Say("")))
    assert (done.returncode, done.stdout) == (1, "")
    assert "did not answer (empty)" in done.stderr


@pytest.mark.full  # OpenCode retries for over a minute.
@pytest.mark.parametrize("harness", [name for name in HARNESSES if name != "qwen"])  # Qwen Code, for several.
def test_a_refused_connection_is_a_server_failure(user, model, harness):
    model.close()
    assert user.fails("run", f"--harness={harness}", "hello")["error"]["code"] == "server"


def test_a_missing_key_is_an_auth_failure(user, harness):
    user.env = {name: value for name, value in user.env.items() if value != KEY}
    user.model.failing = "auth"  # Some harnesses ask the provider all the same.
    assert user.fails("run", f"--harness={harness}", "hello")["error"]["code"] == "auth"


def test_a_command_that_would_ask_for_permission_runs(user, model, harness):
    user.write("project/junk/file", "x")
    assert user.ok("run", f"--harness={harness}", model.script(Shell("rm -rf junk"), Say("gone")))["reply"] == "gone"
    assert not (user.repo / "junk").exists()


def test_messages_to_a_busy_worker_wait_for_turns_of_their_own(user, model, harness):
    gate = Gate(user)
    spawn(user, harness, model.script(gate.step, Say("one")))
    gate.reached()
    user.ok("send", "w1", "queued text " + model.script(Say("two")))
    asking = user.start("ask", "w1", model.script(Say("three")))
    busy = eventually(lambda: (worker := user.status("w1"))["queuedMessages"] == 2 and worker["currentTool"] and worker)
    assert busy["state"] == "working" and "gate.opened" in busy["currentTool"]["input"]
    assert busy["queue"][0]["text"].startswith("queued text")
    gate.open()
    assert finish(asking).stdout == "three\n"
    assert ["queued text" in request.text for request in model.requests] == [False, False, True, True]
    assert [e["text"] for e in user.ok("logs", "w1")["entries"] if e["kind"] == "text"] == ["one", "two", "three"]


def test_a_steer_joins_the_turn_or_is_refused(user, model, harness, traits):
    gate = Gate(user)
    spawn(user, harness, model.script(gate.step, Say("unsteered")))
    gate.reached()
    if not traits.capabilities.steer:
        assert user.fails("send", "w1", "--steer", "hello")["error"]["code"] == "unsupported"
        assert "cannot be steered" in user.cli("status", "w1").stdout
        return
    asking = user.start("ask", "w1", "--steer", model.script(Say("steered")))
    eventually(lambda: user.status("w1")["lastMessage"]["id"] != user.status("w1")["runId"])
    gate.open()
    assert finish(asking).stdout == "steered\n"
    assert len(model.requests) == 2
    assert user.status("w1")["state"] == "idle"


def test_a_message_during_the_final_reply_is_answered(user, model, harness, traits):
    hold = Hold(Say("too early"))
    spawn(user, harness, model.script(hold))
    hold.reached.wait()
    user.ok("send", "w1", *steering(traits), model.script(Say("steered")))
    hold.release.set()
    assert user.cli("wait", "w1").stdout == "steered\n"


def test_an_interrupt_ends_the_command_and_loses_no_message(user, model, harness, traits):
    gate = Gate(user)
    spawn(user, harness)
    asking = user.start("ask", "w1", "--json", model.script(gate.step, Say("never")))
    pid = gate.reached()
    user.ok("send", "w1", *steering(traits), model.script(Say("after the interrupt")))
    assert user.ok("interrupt", "w1")["interrupted"]
    assert json.loads(finish(asking).stdout)["error"]["code"] == "interrupted"
    eventually(lambda: is_gone(pid))
    assert user.cli("wait", "w1").stdout == "after the interrupt\n"
    assert not user.ok("interrupt", "w1")["interrupted"]


def test_an_interrupt_ends_a_model_request(user, model, harness):
    hold = Hold(Say("never"))
    spawn(user, harness, model.script(hold))
    hold.reached.wait()
    assert user.ok("interrupt", "w1")["interrupted"]
    assert user.ok("ask", "w1", model.script(Say("still here")))["reply"] == "still here"
    hold.release.set()


def test_a_killed_harness_is_reported_and_its_conversation_resumes(user, model, harness):
    gate = Gate(user)
    session = spawn(user, harness, model.script(Say("before the crash")))["worker"]["sessionId"]
    asking = user.start("ask", "w1", "--json", model.script(gate.step))
    tool = gate.reached()
    os.kill(harness_pid(user), signal.SIGKILL)
    result = json.loads(finish(asking).stdout)
    assert (result["error"]["code"], result["worker"]["state"]) == ("crash", "failed")
    assert "signal 9" in result["error"]["message"]
    assert is_gone(tool) and user.units() == []

    requests = len(model.requests)
    assert user.ok("spawn", "--id=w1")["worker"]["sessionId"] == session
    assert len(model.requests) == requests
    resumed = user.ok("ask", "w1", model.script(Say("back")))
    assert (resumed["reply"], resumed["usage"]["inputTokens"]) == ("back", INPUT_TOKENS)
    assert "before the crash" in model.requests[-1].text


def test_resuming_keeps_the_settings_and_takes_new_ones(user, model, harness, traits):
    def settings(model_name, effort, role_policy):
        chosen = [f"--model={a_model(harness, model_name)}", f"--instructions=Speak like a {role_policy}."]
        return chosen + ([f"--effort={effort}"] if traits.efforts else [])

    def assert_used(request, model_name, effort, role_policy):
        assert request.model == model_name and f"like a {role_policy}" in request.text
        assert not traits.efforts or request.effort == effort

    first = ("some-model", "high", "pirate")
    user.ok("run", "--id=w1", f"--harness={harness}", *settings(*first), model.script(Say("first life")))
    assert_used(model.requests[-1], *first)

    done = user.cli("run", "--id=w1", model.script(Say("second life")))
    assert done.stdout == "second life\n" and "resumed" in done.stderr
    assert_used(model.requests[-1], *first)
    assert "first life" in model.requests[-1].text

    user.ok("run", "--id=w1", *settings("other", "low", "judge"), model.script(Say("third life")))
    assert_used(model.requests[-1], "other", "low", "judge")

    fresh = user.ok("run", "--id=w1", "--fresh", f"--harness={harness}", model.script(Say("new life")))
    assert (fresh["resumed"], fresh["worker"]["model"]) == (False, None)
    assert "first life" not in model.requests[-1].text and "Speak like" not in model.requests[-1].text


@pytest.mark.full
def test_a_resume_in_another_folder_works_there_or_is_refused(user, model, harness, traits):
    user.ok("run", "--id=w1", f"--harness={harness}", model.script(Say("first life")))
    folder = user.write("project/src/a.py", "").parent
    command = ["run", "--id=w1", f"--cwd={folder}", model.script(Shell("touch here"), Say("done"))]
    if traits.resumes_elsewhere:
        user.ok(*command)
        assert (folder / "here").exists() and "first life" in model.requests[-1].text
    else:
        assert user.fails(*command)["error"]["code"] == "unsupported"


@pytest.mark.full
def test_a_worker_that_never_had_a_turn_resumes(user, model, harness):
    spawn(user, harness)
    user.ok("stop", "w1")
    result = user.ok("run", "--id=w1", model.script(Say("hello")))
    assert (result["reply"], other_warnings(result["warnings"])) == ("hello", [])


@pytest.mark.full
def test_a_conversation_that_the_harness_lost_starts_anew_and_says_so(user, model, harness):
    user.ok("run", "--id=w1", f"--harness={harness}", model.script(Say("forgotten")))
    shutil.rmtree(user.paths.state / "workers/w1")
    assert "no longer has" in user.ok("run", "--id=w1", model.script(Say("hello")))["warnings"][-1]


def test_the_sandbox_holds_for_the_harness_s_own_shell(user, model, harness):
    user.write(".ssh/id_test", "private key")
    tool = user.write(".nvm/versions/node/v1/bin/my-tool", "#!/bin/sh\necho tool ran", executable=True)
    user.env["PATH"] += f":{tool.parent}"
    commands = (
        f"my-tool; touch inside {user.home}/outside .git/inside; cat {user.home}/.ssh/id_test; git log --format=%s"
    )
    output = user.ok("run", f"--harness={harness}", model.script(Shell(commands), REPORT))["reply"]
    assert "tool ran" in output and "Start" in output and "private key" not in output
    written = [(user.repo / "inside").exists(), (user.home / "outside").exists(), (user.repo / ".git/inside").exists()]
    assert written == [True, False, False]


@pytest.mark.parametrize("permission", ["builder-restricted", "trusted"])
def test_the_user_s_files_are_unchanged_and_no_key_stays_on_disk(user, model, harness, permission):
    user.write(".claude/settings.json", {"env": {"ANTHROPIC_API_KEY": KEY}})
    user.write(".claude.json", {"numStartups": 1})

    def users_files():
        paths = (path for path in user.home.rglob("*") if not {".local", "project"} & set(path.parts))
        # Without a sandbox, Claude Code logs its MCP connections in the user's cache, as it does when they run it.
        cache = user.home / ".cache"
        # Copilot CLI likewise unpacks itself there.
        own = [cache / name for name in ("claude-cli-nodejs", "copilot", "Microsoft")]
        kept = (path for path in paths if path != cache and not any(map(path.is_relative_to, own)))
        return {path: path.is_file() and path.read_bytes() for path in kept}

    before = users_files()
    spawn(user, harness, f"--permission-profile={permission}", model.script(Shell("true"), Say("done")))
    user.ok("wait", "w1")
    os.kill(harness_pid(user), signal.SIGKILL)
    eventually(lambda: user.status("w1")["state"] == "failed")
    assert users_files() == before
    written = [*user.paths.state.rglob("*"), *user.home.glob(".cache/**/*")]
    assert [path for path in written if path.is_file() and KEY.encode() in path.read_bytes()] == []


def test_the_repository_s_instructions_are_read_from_a_subfolder(user, model, harness):
    for name in ("CLAUDE.md", "AGENTS.md", "GEMINI.md"):
        user.write(f"project/{name}", "Always use tabs.")
    folder = user.write("project/src/a.py", "").parent  # Hermes itself looks in no folder above.
    user.ok("run", f"--harness={harness}", model.script(Say("done")), cwd=user.repo if harness == "hermes" else folder)
    assert "Always use tabs." in model.requests[0].text


def test_a_proxy_carries_over(user, model, harness):
    elsewhere = "http://model.invalid"
    for name, settings in harness_settings(elsewhere).items():
        user.write(name, settings)
    user.env |= {"ANTHROPIC_BASE_URL": elsewhere, "GOOGLE_GEMINI_BASE_URL": elsewhere}
    user.env["COPILOT_PROVIDER_BASE_URL"] = elsewhere
    user.env |= {"HTTP_PROXY": model.url, "HTTPS_PROXY": model.url}
    assert user.ok("run", f"--harness={harness}", model.script(Say("proxied")))["reply"] == "proxied"
    assert model.requests[0].headers["host"] == "model.invalid"
