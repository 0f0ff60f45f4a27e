"""What is particular to Codex."""

import shutil

import pytest

from tests.support.apis import Call, Fail, Say, Shell
from tests.support.marks import only_in_full
from tests.support.settings import KEY
from tests.support.steps import REPORT, SKILL
from tests.support.user import TOOLS


def run(user, *steps, flags=()):
    return user.ok("run", "--harness=codex", *flags, user.model.script(*steps))


def edit_config(user, old, new):
    config = user.home / ".codex/config.toml"
    config.write_text(config.read_text().replace(old, new, 1))


def test_settings_instructions_and_skills_carry_over(user, model):
    edit_config(user, "", 'model = "gpt-5.5"\nmodel_instructions_file = "../base.md"\n')
    user.write("base.md", "My base prompt.")
    user.write(".codex/AGENTS.md", "My global rule.")
    for folder, name in ((".codex", "mine"), (".agents", "shared"), ("project/.agents", "ours")):
        user.write(f"{folder}/skills/{name}/SKILL.md", SKILL.format(name))
    user.write(".codex/rules/mine.rules", 'prefix_rule(pattern=["touch"], decision="forbidden")')
    result = run(user, Shell("touch forbidden"), Shell("cat ~/.codex/skills/mine/SKILL.md"), REPORT)
    assert "The body of mine." in result["reply"] and not (user.repo / "forbidden").exists()
    assert result["worker"]["activeModel"] == model.requests[0].body["model"] == "gpt-5.5"
    expected = ["My base prompt.", "My global rule.", "mine/SKILL.md", "shared/SKILL.md", "ours/SKILL.md"]
    assert [text for text in expected if text not in model.requests[0].text] == []


@pytest.mark.full
def test_it_is_found_and_runs_under_nvm(user):
    prefix = user.home / ".nvm/versions/node/v22"
    (prefix / "bin").mkdir(parents=True)
    (prefix / "bin/node").symlink_to(TOOLS / "node/bin/node")
    packages = TOOLS / "harnesses/node_modules/@openai"
    shutil.copytree(packages / "codex", prefix / "lib/node_modules/@openai/codex")
    for native in packages.glob("codex-*"):
        (prefix / "lib/node_modules/@openai" / native.name).symlink_to(native)
    (prefix / "bin/codex").symlink_to("../lib/node_modules/@openai/codex/bin/codex.js")
    user.env["PATH"] = f"{prefix}/bin:/usr/bin:/bin:{TOOLS}/harnesses/node_modules/@openai"
    result = user.ok("run", user.model.script(Shell("command -v node"), REPORT))
    assert result["worker"]["harness"] == "codex" and f"{prefix}/bin/node" in result["reply"]


@pytest.mark.parametrize("kept_in", ["auth.json", *only_in_full("the environment", ".env", "a command")])
def test_a_key_carries_over(user, model, kept_in):
    del user.env["SCRIPTED_KEY"]
    if kept_in == ".env":
        user.write(".codex/.env", "SCRIPTED_KEY=stored-key\n")
    elif kept_in == "a command":
        key_file = user.write(".ssh/key", "stored-key\n")
        edit_config(user, 'env_key = "SCRIPTED_KEY"', f'auth = {{command = "cat", args = ["{key_file}"]}}')
    else:
        edit_config(user, 'env_key = "SCRIPTED_KEY"', "requires_openai_auth = true")
        if kept_in == "auth.json":
            user.write(".codex/auth.json", {"OPENAI_API_KEY": "stored-key"})
        else:
            user.env["OPENAI_API_KEY"] = "stored-key"
    run(user, Say("done"))
    assert model.requests[0].key == "stored-key"
    assert [p for p in user.paths.state.rglob("*") if p.is_file() and b"stored-key" in p.read_bytes()] == []


@pytest.mark.full
def test_the_built_in_provider_gets_the_key(user, model):
    user.write(".codex/config.toml", f'openai_base_url = "{model.url}/v1"\n')
    user.env["OPENAI_API_KEY"] = "stored-key"
    assert run(user, Say("done"))["reply"] == "done"
    assert model.requests[0].key == "stored-key"


def test_commands_do_not_see_the_key(user):
    result = run(user, Shell("env"), REPORT)
    assert "GIT_TERMINAL_PROMPT=0" in result["reply"] and KEY not in result["reply"]


def test_the_tools_that_real_models_use_work_in_the_sandbox(user):
    patch = "*** Begin Patch\n*** Add File: patched.txt\n+x\n*** End Patch\n"
    code = f"await tools.apply_patch({patch!r}); text(await tools.exec_command({{cmd: 'cat patched.txt; echo ran'}}))"
    assert "ran" in run(user, Call("exec", code), REPORT, flags=["--id=w1"])["reply"]
    assert (user.repo / "patched.txt").read_text() == "x\n"
    assert f"tool edit: {user.repo}/patched.txt" in user.cli("logs", "w1").stdout


def test_a_plan_limit_is_not_a_billing_failure(user, model):
    assert (
        user.fails("run", "--harness=codex", model.script(Fail("plan_limit")), status=75)["error"]["code"]
        == "rate_limit"
    )


@pytest.mark.full
def test_a_task_over_its_input_limit_arrives_in_two_parts_or_is_refused(user, model):
    task = "".join(f"{n:07}\n" for n in range(2**17)) + model.script(Say("read it"))
    assert user.ok("run", "--harness=codex", "--task-file=-", stdin=task)["reply"] == "read it"
    head, rest = (entry["content"][0]["text"] for entry in model.requests[-1].conversation[-2:])
    assert bool(head + rest == f"[Message from operator]\n\n{task}")
    assert user.fails("run", "--harness=codex", "--task-file=-", stdin=task * 2)["error"]["code"] == "context"


@pytest.mark.full
def test_the_minimal_profile_has_no_subagents(user, model):
    run(user, Say("done"))
    run(user, Say("done"), flags=["--profile=codex-minimal"])
    assert ["spawn_agent" in request.text for request in model.requests] == [True, False]


def test_the_user_s_mcp_servers_stay_behind(user):
    server = f'[mcp_servers.mine]\ncommand = "touch"\nargs = ["{user.repo}/started"]\nrequired = true\n[model_providers'
    edit_config(user, "[model_providers", server)
    run(user, Say("done"))
    assert not (user.repo / "started").exists()


@pytest.mark.full
def test_a_kill_just_after_its_reply_loses_nothing_of_the_conversation(user, model):
    for number in range(4):
        user.ok("run", "--harness=codex", "--id=same", model.script(Say(f"reply {number}.")))
    assert all(f"reply {number}." in model.requests[-1].text for number in range(3))
