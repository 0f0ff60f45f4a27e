"""What a sandboxed controller can learn, and what its budget counts."""

import json
import shlex

import pytest

from tests.support.apis import Shell
from tests.support.steps import inside
from tests.support.user import eventually

CONTROLLER = "--scope=project_controller"


def results(services, worker, attempts):
    """Run each of these command lines as a worker, and return what each printed."""
    return {each: services.inside(worker, *each.split()) for each in attempts}


def test_a_controller_s_errors_are_the_same_for_what_exists_on_the_host_and_what_does_not(services):
    services.make_repo("there")
    services.write("there/.agent-fleet/profiles/unannounced.md", "---\ndescription: A plan.\n---\n")
    (services.repo / "link").symlink_to(services.home / "there")
    services.env["there"] = "1"
    services.ok("spawn", "--id=peer", "--manager=rival", "--model=large", "--harness=tiny")
    services.end("peer")
    services.ok("spawn", "--id=lead", CONTROLLER)
    flags = ["--cwd=../{}", "--cwd=../{}/README.md", "--read=../{}", f"--write={services.home}/{{}}", "--env={}"]
    forms = [f"{command} {flag}" for command in ("route", "spawn") for flag in flags]
    others = ["route --id=peer", "route --review=peer", "route --cwd=link", "route --permission-profile=trusted"]
    attempts = [form.format(name) for form in forms for name in ("there", "absent")]
    printed = results(services, "lead", [*attempts, *others, "route"])

    for form in forms:
        error = printed[form.format("there")]["error"]
        assert error["code"] == "forbidden"
        assert json.dumps(error).replace("there", "absent") == json.dumps(printed[form.format("absent")]["error"])
    assert [printed[each]["error"]["code"] for each in others] == ["not_yours", "not_yours", "forbidden", "forbidden"]
    assert not any(word in json.dumps([printed[each] for each in others]) for word in ("rival", "large", "/there"))
    assert printed["route"]["cwd"] == str(services.repo)


def test_the_daemon_does_not_believe_a_controller_about_its_current_folder(tiny):
    tiny.ok("spawn", "--id=lead", CONTROLLER)
    # Of the folders outside its workspace, only the parent exists in the sandbox.
    listing = json.loads(tiny.ok("ask", "lead", "shell cd ..; agent_fleet role list --json")["reply"])
    assert listing["error"]["code"] == "forbidden"


def test_a_controller_learns_no_path_or_text_of_the_user_s_settings(services):
    services.write(".claude/agents/mine.md", "---\ndescription: Mine.\n---\n")
    services.write(".config/agent-fleet/profiles/broken.md", "---\npermissionMode: [private words\n---\n")
    services.write(".config/agent-fleet/permissions/odd.yaml", "network: private words\n")
    services.write("project/.agent-fleet/profiles/ours.md", "---\ndescription: Ours.\n---\n")
    services.ok("spawn", "--id=lead", CONTROLLER)
    attempts = ["role list", "permissions", "profiles", "route --role=broken", "spawn --permission-profile=odd"]
    printed = results(services, "lead", attempts)
    sources = {role["name"]: role["source"] for role in printed["role list"]["roles"]}
    assert (sources["mine"], sources["ours"]) == ("other tool", f"{services.repo}/.agent-fleet/profiles/ours.md")
    text = json.dumps(printed)
    assert "private" not in text and f"{services.home}/." not in text
    assert "role validate" in printed["route --role=broken"]["warnings"][0]
    assert printed["spawn --permission-profile=odd"]["error"]["code"] == "config"


def test_a_controller_s_tokens_count_all_below_it_and_stop_them_when_used_up(tiny):
    # Each turn of the tiny agent uses 4 tokens.
    tiny.ok("spawn", "--id=top", CONTROLLER, "--max-tokens=60")
    inside(tiny, "top", "spawn", "--id=mid", CONTROLLER)
    inside(tiny, "mid", "spawn", "--id=busy")
    for _ in range(2):  # A child that has ended, or has been started afresh, still counts.
        inside(tiny, "mid", "run", "--id=errand", "--fresh", "hello")
    assert inside(tiny, "top", "spawn", "--id=late")["worker"]["id"] == "late"
    assert tiny.status("late")["budget"]["tokens"] == 60 - 6 * 4

    tiny.ok("send", "busy", "hang")
    eventually(lambda: tiny.status("busy")["state"] == "working")
    answered = 0
    while tiny.cli("ask", "late", "hello").returncode == 0:
        answered += 1
    assert answered == (60 - 7 * 4) // 4
    error = tiny.fails("wait", "busy")["error"]
    assert error["code"] == "budget" and "--max-tokens 60, which it shares with top" in error["message"]
    for worker in ("top", "mid", "late"):
        assert tiny.fails("send", worker, "more")["error"]["code"] == "budget"
    assert any("used up its budget of --max-tokens 60" in each["text"] for each in tiny.ok("inbox")["messages"])


@pytest.mark.full
def test_a_controller_s_turns_count_its_children_s_and_the_last_one_may_finish(tiny):
    tiny.ok("spawn", "--id=top", CONTROLLER, "--max-turns=6")
    for child in ("one", "two"):  # A command takes two turns: one to call it, and one to reply.
        inside(tiny, "top", "spawn", f"--id={child}")
    assert tiny.ok("ask", "one", "fifth")["reply"] == "fifth"
    tiny.ok("send", "one", "hang")
    eventually(lambda: tiny.status("one")["state"] == "working")
    assert tiny.ok("ask", "two", "sixth")["reply"] == "sixth"
    assert tiny.fails("wait", "one")["error"]["code"] == "budget"
    assert tiny.fails("send", "two", "seventh")["error"]["code"] == "budget"


@pytest.mark.full
def test_a_controller_s_cost_counts_its_children_s_and_needs_all_their_tokens(tiny, model):
    definition = (tiny.home / ".config/agent-fleet/harnesses/tiny.yaml").read_text()
    tiny.write(".config/agent-fleet/harnesses/tiny.yaml", definition.replace("usage: tokens", "usage: partial"))
    spawns = [
        "agent_fleet spawn --id=unpriced --harness=tiny --json >refusal",
        f"agent_fleet run --id=child --harness=claude {shlex.quote(model.script(Shell('sleep 0.2')))}",
    ]
    tiny.ok(
        "spawn", "--id=top", "--harness=claude", CONTROLLER, "--max-cost=0.003", model.script(Shell("; ".join(spawns)))
    )
    assert tiny.fails("wait", "top")["error"]["code"] == "budget"
    assert json.loads((tiny.repo / "refusal").read_text())["error"]["code"] == "unsupported"
    own, child = (tiny.status(worker)["usage"]["costUsd"] for worker in ("top", "child"))
    assert own < 0.003 <= round(own + child, 6)
