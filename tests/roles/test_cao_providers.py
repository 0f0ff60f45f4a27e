"""A role's `provider`, as CLI Agent Orchestrator writes it, chooses the harness."""


def test_a_role_for_copilot_cli_runs_on_copilot(bare_services):
    agent = bare_services.write("agents/copilot", "", executable=True)
    bare_services.env["PATH"] += f":{agent.parent}"
    bare_services.write(".config/agent-fleet/profiles/helper.md", "---\nprovider: copilot_cli\n---\nHelp.\n")
    assert bare_services.ok("spawn", "--role=helper")["worker"]["harness"] == "copilot"
