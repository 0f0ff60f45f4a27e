"""What is particular to OpenCode."""

import contextlib
import json
import socket
import urllib.error
import urllib.request

import psutil
import pytest

from tests.support.apis import Call, Say, Shell
from tests.support.steps import REPORT, SKILL
from tests.support.user import eventually

CONFIG = ".config/opencode/opencode.json"


def run(user, *steps, flags=()):
    return user.ok("run", "--harness=opencode", *flags, user.model.script(*steps))


def config(user):
    return json.loads((user.home / CONFIG).read_text())


def test_settings_with_comments_instructions_skills_and_deny_rules_carry_over(user, model):
    settings = config(user) | {"instructions": ["~/rules/*.md"], "permission": {"bash": {"touch *": "deny"}}}
    settings["provider"]["scripted"]["options"]["apiKey"] = "{file:~/.ssh/key}"
    (user.home / CONFIG).unlink()
    user.write(f"{CONFIG}c", f"// Mine. Not {{file:missing}}\n{json.dumps(settings)[:-1]},}}")
    user.write(".ssh/key", "stored-key\n")
    user.write(".config/opencode/AGENTS.md", "My global rule.")
    user.write("rules/one.md", "My listed rule.")
    places = {".config/opencode": "mine", ".agents": "shared", ".claude": "borrowed", "project/.opencode": "ours"}
    for folder, name in places.items():
        user.write(f"{folder}/skills/{name}/SKILL.md", SKILL.format(name))
    run(user, Shell("touch forbidden"), Say("done"))
    expected = ["My global rule.", "My listed rule.", *(f"About {name}." for name in places.values())]
    assert [text for text in expected if text not in model.requests[0].text] == []
    assert model.requests[0].key == "stored-key" and not (user.repo / "forbidden").exists()


@pytest.mark.full
def test_its_server_survives_a_taken_port_and_has_a_password_that_the_shell_does_not_see(user, model):
    with socket.socket() as squatter:
        with contextlib.suppress(OSError):  # Another test's worker may have it already, which does as well.
            squatter.bind(("127.0.0.1", 4096))
            squatter.listen()
        user.ok("spawn", "--id=w1", "--harness=opencode")
        server = psutil.Process(user.status("w1")["processes"][1]["pid"])
    [port] = [each.laddr.port for each in server.net_connections() if each.status == "LISTEN"]
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.urlopen(f"http://127.0.0.1:{port}/session")
    password = server.environ()["OPENCODE_SERVER_PASSWORD"]
    seen = user.ok("ask", "w1", model.script(Shell("env"), REPORT))["reply"]
    assert len(password) >= 32 and "GIT_TERMINAL_PROMPT" in seen and password not in seen and "XDG_" not in seen
    assert not any(password.encode() in path.read_bytes() for path in user.paths.state.glob("state.db*"))


@pytest.mark.full
def test_it_never_falls_to_a_model_that_nobody_chose(user):
    assert (
        "Did you mean scripted/m1"
        in user.fails("spawn", "--harness=opencode", "--model=scripted/m2")["error"]["message"]
    )
    assert "It has: " in user.fails("spawn", "--harness=opencode", "--effort=max")["error"]["message"]
    user.write(CONFIG, config(user) | {"model": "scriptd/m1"})
    assert "no model scriptd/m1" in user.fails("spawn", "--harness=opencode")["error"]["message"]
    user.write(CONFIG, {})
    user.env = {name: value for name, value in user.env.items() if "KEY" not in name}
    assert "no provider set up" in user.fails("spawn", "--harness=opencode")["error"]["message"]


@pytest.mark.full
def test_the_model_last_used_is_the_default_and_a_stored_key_carries_over(user, model):
    settings = config(user)
    del settings["model"], settings["provider"]["scripted"]["options"]["apiKey"]
    user.write(CONFIG, settings)
    user.write(".local/state/opencode/model.json", {"recent": [{"providerID": "scripted", "modelID": "other"}]})
    user.write(".local/share/opencode/auth.json", {"scripted": {"type": "api", "key": "stored-key"}})
    run(user, Say("done"))
    assert (model.requests[0].model, model.requests[0].key) == ("other", "stored-key")


@pytest.mark.full
def test_a_subagent_s_permission_request_is_answered_and_a_question_does_not_block(user, model):
    user.write(CONFIG, config(user) | {"permission": {"bash": "ask"}})
    child = model.script(Shell("touch by-the-subagent"), Say("the subagent's reply"))
    task = Call("task", {"description": "work", "prompt": child, "subagent_type": "general"})
    question = Call("question", {"questions": [{"question": "Which?", "header": "Which", "options": []}]})
    assert run(user, question, task, Say("not reached"))["reply"] == "the subagent's reply"
    assert (user.repo / "by-the-subagent").exists() and "question" not in model.requests[0].tools


@pytest.mark.full
def test_the_one_shot_profile_needs_a_task_and_stops_after_it(user, model):
    assert "needs a task" in user.fails("spawn", "--profile=opencode-run", status=2)["error"]["message"]
    user.ok("spawn", "--id=w1", "--profile=opencode-run", model.script(Shell("sleep 1"), Say("only reply")))
    assert user.fails("send", "w1", "more")["error"]["code"] in ("unsupported", "not_running")
    assert user.cli("wait", "w1").stdout == "only reply\n"
    eventually(lambda: user.status("w1")["state"] == "stopped")
