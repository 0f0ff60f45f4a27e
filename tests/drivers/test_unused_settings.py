"""A setting of a role or a launch profile that a driver does not apply is refused, or named in a warning."""

import pytest
import yaml

from tests.support.roles import give

ANSWERS_THE_HANDSHAKE = """#!/bin/sh
read request
echo '{"jsonrpc": "2.0", "id": 1, "result": {}}'
"""


def test_a_role_s_keys_for_another_harness_are_named(tiny):
    give(tiny, "mine", codexProfile="a", codexConfig={"b": 1}, hermesProfile="c", pi_extra_config_dirs=["~/d"])
    warnings = tiny.cli("spawn", "--harness=tiny", "--role=mine").stderr
    for key in ("codexProfile", "codexConfig", "hermesProfile", "pi_extra_config_dirs"):
        assert f"the role's {key} has no effect" in warnings


def test_a_role_s_codex_settings_that_are_overridden_are_named(user):
    give(user, "mine", codexConfig={"features.goals": True, "model_verbosity": "high", "notify": ["true"]})
    assert "cannot set features.goals, notify for" in user.cli("spawn", "--harness=codex", "--role=mine").stderr


@pytest.mark.full
def test_a_role_s_folder_without_resources_for_pi_is_named(user):
    give(user, "mine", pi_extra_config_dirs=["~/missing"])
    assert "missing, which has none of Pi's" in user.cli("spawn", "--harness=pi", "--role=mine").stderr


def test_a_misspelt_option_of_a_launch_profile_is_refused(user):
    definition = {"title": "Mine", "driver": "claude", "command": "claude", "stateFolder": ".claude"}
    definition["profiles"] = {"reader": {"options": {"tool": ["Read"]}}}
    user.write(".config/agent-fleet/harnesses/mine.yaml", definition)
    assert "there is no option 'tool'" in user.fails("spawn", "--harness=mine")["error"]["message"]


def test_a_server_that_needs_the_role_s_shell_rc_passes_its_check(tiny):
    tiny.write("project/tools/server", ANSWERS_THE_HANDSHAKE, executable=True)
    give(tiny, "mine", shell_rc="PATH=$PWD/tools:$PATH", mcpServers={"own": {"command": "server"}})
    tiny.write(".config/agent-fleet/harnesses/tiny.yaml", {**tiny_definition(tiny), "enforces": ["mcpServers"]})
    done = tiny.cli("spawn", "--harness=tiny", "--role=mine")
    assert (done.returncode, "MCP server" in done.stderr) == (0, False), done.stderr


def tiny_definition(user):
    return yaml.safe_load((user.paths.config / "harnesses/tiny.yaml").read_text())
