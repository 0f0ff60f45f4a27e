"""Role files and declarations that were written for other tools spawn, and get what they ask for."""

import subprocess

import pytest

from fleet.roles import landing, reading
from fleet.roles.translation import role_of
from tests.support.apis import Ours, Say
from tests.support.roles import give, text_of
from tests.support.steps import configure
from tests.support.work import build, commit, stages

CAO_TOOLS = ["handoff", "assign", "send_message", "delete_terminal", "memory_store", "memory_recall", "load_skill"]


def read(prompt="A prompt.", **fields):
    return role_of(reading.parse(text_of(prompt, **fields).encode(), "role.md"), "role.md")


def test_cao_s_tools_are_allowed_and_denied_one_by_one():
    role = read(allowedTools=["send_message", "@cao-mcp-server/memory_recall", "fs_read"])
    assert sorted(role.permitted_actions) == ["intercom send", "memory recall"] and role.faults == []
    assert (role.tools, role.scope, role.memory) == (["@cao-mcp-server", "fs_read"], None, "project")
    misspelt = read(allowedTools=["handoff", "@cao-mcp-server/asign", "mcp__cao-mcp-server__other"])
    assert misspelt.permitted_actions == ["run"] and len(misspelt.faults) == 2
    assert read(tools={"handoff": True}).scope == "project_controller"
    assert read(tools="SendMessage").tools == ["@builtin"]
    assert read(allowedTools=["handoff", "@cao-mcp-server"]).permitted_actions is None
    limited = read(role="supervisor", disallowedTools="assign")
    assert "spawn" not in limited.permitted_actions and "run" in limited.permitted_actions
    assert read(allowedTools="handoff", disallowedTools="handoff").scope is None


@pytest.mark.parametrize(
    ("watchdog", "seconds", "unused"),
    [
        (90, 90, []),
        ({"timeout": "5m", "action": "restart"}, 300, ["watchdog.action"]),
        ({"enabled": True, "timeout_minutes": 2}, 120, []),
        ({"enabled": False, "timeout_secs": 60}, None, ["watchdog"]),
    ],
)
def test_a_watchdog_s_time_out_is_the_time_until_a_stall(watchdog, seconds, unused):
    role = read(watchdog=watchdog)
    assert (role.stale_timeout_secs, role.without_effect, role.faults) == (seconds, unused, [])


def test_clippy_is_a_check_only_when_it_is_on():
    checks = [landing.rules(read(reintegration_checks={"clippy": on})).reintegration_checks for on in (False, True)]
    assert [[command.split()[:2] for command in each.commands] for each in checks] == [[], [["cargo", "clippy"]]]


def test_validate_agrees_with_a_spawn_and_install_names_what_has_no_effect(bare_services):
    roles = {
        "lists": {"role": "supervisor", "allowedTools": CAO_TOOLS},
        "reads": {"role": "supervisor", "allowedTools": ["fs_read"]},
        "toolless": {"scope": "project_controller", "tools": "Read"},
        "minimal": {"scope": "project_controller", "profile": "claude-minimal"},
    }
    for name, fields in roles.items():
        give(bare_services, name, **fields)
        is_valid = bare_services.cli("role", "validate", name).returncode == 0
        assert (
            is_valid == (name in ("lists", "reads")) == (bare_services.cli("route", f"--role={name}").returncode == 0)
        )
    path = give(bare_services, "lead", "Use task(subagent_type=...).", folder="new", toolsets=["terminal"], voice="low")
    installed = bare_services.cli("role", "install", str(path)).stdout
    assert "no effect     voice" in installed and "only a controller" in installed
    path = give(bare_services, "reviewer", folder="new", provider="kiro_cli", role="developer")
    installed = bare_services.cli("role", "install", str(path)).stdout
    assert "replaces the built-in role reviewer" in installed and "there is no harness" in installed
    assert "--scope project_controller" in bare_services.cli("route", "--role=lead").stderr
    assert "only a controller" not in bare_services.cli("route", "--role=lead", "--scope=project_controller").stderr


def test_a_project_s_persistent_agents_are_declared_workers(services):
    agents = {
        "triage": {"profile": "researcher", "type": "tiny", "goal": "Wait", "node": "a"},
        "off": {"autostart": False},
    }
    configure(services, projects={str(services.repo): {"agents": {"persistent": agents}}})
    assert "keys without effect: node" in services.cli("list").stderr
    assert "without effect" not in services.cli("list").stderr
    [worker] = services.store.live_workers()
    assert (worker.id, worker.launch.role, worker.launch.persistent) == ("triage", "researcher", True)
    assert worker.launch.cwd == str(services.repo) and services.store.body(worker.spawn_id) == "Wait"


@pytest.mark.full
@pytest.mark.parametrize("harness", ["claude", "codex", "pi", "opencode"])
def test_a_supervisor_gets_exactly_the_tools_that_it_lists(user, model, harness):
    give(user, "boss", role="supervisor", allowedTools=CAO_TOOLS)
    give(user, "helper", harness="claude")
    handoff = Ours("handoff", {"agent_profile": "helper", "message": model.script(Say("The helper's reply"))})
    model.scripts_by_first_tag = True
    script = model.script(handoff, Say(lambda request: request.tool_output))
    assert "The helper's reply" in user.ok("run", "--role=boss", f"--harness={harness}", script)["reply"]
    offered = model.requests[0].tools or next(request.tools for request in model.requests if request.tools)
    assert not any("intercom_team" in request.text for request in model.requests if request.tools == offered)
    if harness == "codex":  # Codex does not send an MCP server's tools with its first request.
        return
    ours = {name for name in offered if "fleet" in name or name in CAO_TOOLS}
    assert len(ours) == len(CAO_TOOLS) and all(any(name.endswith(tool) for name in ours) for tool in CAO_TOOLS)


@pytest.mark.full
def test_a_hermes_controller_delegates_with_its_own_tool(user, model):
    give(user, "lead", 'Use `delegate_task(agent_profile="x", goal="y")`.', toolsets=["terminal", "file"])
    give(user, "helper", harness="claude")
    call = Ours("delegate_task", {"agent_profile": "helper", "goal": model.script(Say("The helper's reply"))})
    model.scripts_by_first_tag = True
    script = model.script(call, Say(lambda request: request.tool_output))
    result = user.ok("run", "--role=lead", "--harness=claude", "--scope=project_controller", script)
    assert "The helper's reply" in result["reply"]


@pytest.mark.full
def test_a_failed_clippy_command_holds_the_work_back(tiny):
    give(tiny, "rust", reintegration_checks={"clippy": "echo a lint; false"}, reintegration={"autoRebaseRetryLimit": 0})
    build(tiny, "one", commit("a"), "--role=rust")
    assert "a lint" in tiny.fails("land", "one", "--mode=direct")["error"]["message"]


@pytest.mark.full
def test_an_implementer_escalates_from_flash_and_an_archiver_never_does(tiny):
    stages(tiny, implementer="echo ESCALATE: hard", pro="echo x >a", archiver="echo ESCALATE: is a word in the docs")
    run = tiny.ok("pipeline", "run", "trivial", "stage")["run"]
    assert [stage["tier"] for stage in run["stages"]] == ["pro", "flash"] and "a word" in run["reply"]


def test_cao_s_provider_name_in_a_role_prefers_the_recipe_that_the_user_copied(bare_services):
    give(bare_services, "analyst", provider="kiro_cli", role="developer")
    hint = bare_services.fails("route", "--harness=kiro_cli")["error"]["hint"]
    subprocess.run(hint.partition("untested recipe for it: ")[2], shell=True, check=True, env=bare_services.env)
    first = bare_services.ok("route", "--role=analyst")["candidates"][0]
    assert (first["harness"], first["rankedBy"]) == ("kiro", "the role's preset")
