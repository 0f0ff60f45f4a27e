"""A setting that a worker does not get is named in a warning."""

from fleet.launch.role_setup import unset_variables
from fleet.roles.model import McpServer, Role
from tests.support.steps import configure


def test_a_declaration_that_changed_after_its_worker_was_spawned(tiny):
    declared = {"cwd": str(tiny.repo), "harness": "tiny", "role": "Nobody", "instructions": "Wait."}
    configure(tiny, workers={"triage": declared})
    assert "triage: role nobody: no file defines it" in tiny.cli("list").stderr
    assert tiny.cli("list").stderr == ""

    configure(tiny, workers={"triage": declared | {"permissionProfile": "review-readonly"}})
    assert "triage was spawned with another permissionProfile" in tiny.cli("list").stderr
    tiny.ok("stop", "triage")
    tiny.ok("forget", "triage", "--acknowledge")
    assert tiny.status("triage")["permissionProfile"] == "review-readonly"


def test_a_variable_that_a_role_s_mcp_server_lacks():
    server = McpServer(command="db", args=["${HOST}", "${PORT:-5432}", "${QUIET:-}"], env={"KEY": "${KEY}${KEY}"})
    [warning] = unset_variables(Role(mcp_servers={"db": server}), {"HOST": "here"})
    assert "db uses ${KEY}, which is not set" in warning


def test_the_arguments_of_an_adapter(services):
    adapted = {"harness": "codex", "command": "coi", "args": ["--yolo"]}
    configure(services, profiles={"adapted": adapted, "plain": adapted | {"command": "codex"}})
    assert services.ok("config", "validate")["warnings"] == ["these settings have no effect: profiles.adapted.args"]


def test_the_end_of_a_long_query(tiny):
    tiny.write(".config/agent-fleet/profiles/keeper.md", "---\nname: keeper\nmemory: project\n---\nKeep notes.\n")
    reply = tiny.ok("run", "--role=keeper", 'shell agent_fleet memory recall "$(seq 21)" 2>&1')["reply"]
    assert "only the first 20 words" in reply
