"""Covers the other names of harnesses, the untested recipes, and what is particular to Copilot CLI and Qwen Code."""

import subprocess

import pytest

from fleet.drivers.acp.options import AcpOptions
from fleet.errors import FleetError
from fleet.settings import harnesses as catalog
from tests.support.apis import Ours
from tests.support.steps import REPORT, SKILL

AGENTS = pytest.mark.parametrize("agent", ["copilot", "qwen"])


@pytest.mark.parametrize("name", ["claude_code", "codex", "copilot_cli", "gemini_cli", "opencode_cli", "Claude-Code"])
def test_a_providers_name_in_cao_names_the_harness(tmp_path, name):
    assert name.lower().startswith(catalog.harness(name, tmp_path).name)


@pytest.mark.parametrize("name", ["kiro_cli", "cursor_cli", "goose", "droid"])
def test_the_error_for_an_agent_with_a_recipe_has_the_command_that_installs_the_recipe(tmp_path, name):
    config = tmp_path / "my config"
    with pytest.raises(FleetError) as refusal:
        catalog.harness(name, config)
    subprocess.run(refusal.value.hint.partition("untested recipe for it: ")[2], shell=True, check=True)
    [profile] = catalog.harness(name, config).profiles.values()
    assert "untested" in profile.description and AcpOptions.model_validate(profile.options)


def test_spawn_takes_a_providers_name_in_cao(bare_services):
    assert bare_services.ok("spawn", "--harness=claude_code")["worker"]["harness"] == "claude"


@pytest.mark.full
@AGENTS
def test_an_agent_has_our_tools_and_the_users_skills_in_a_closed_network(user, model, agent):
    user.write(f".{agent}/skills/mine/SKILL.md", SKILL.format("mine"))
    task = model.script(Ours("agent_fleet_intercom_team"), REPORT)
    assert "w1" in user.ok("run", "--id=w1", f"--harness={agent}", "--network=none", "--timeout=120", task)["reply"]
    assert "About mine." in model.requests[0].text
