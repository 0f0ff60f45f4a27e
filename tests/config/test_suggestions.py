"""A key that is misspelt or in the wrong section gets a hint that names a key which works."""

import pytest

from fleet.config import file as config_file
from fleet.errors import FleetError
from fleet.teams import pipelines


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("projects: {/shop: {checks: [make]}}", "projects./shop.integration.checks"),
        ("projects: {/shop: {chekcs: [make]}}", "projects./shop.integration.checks"),
        ("projects: {/shop: {integration: {worktree: true}}}", "projects./shop.worktree"),
        ("projects: {/shop: {allow: [large]}}", "projects./shop.integration.allow or allowHosts"),
        ("projects: {worktree: true}", "projects.PATH.worktree"),
        ("checks: [make]", "hosts.checks or projects.PATH.integration.checks"),
        ("limits: {memory: 1G}", "limits.worker.memory or limits.fleet.memory"),
        ("permissionProfiles: {mine: {memory: 1G}}", "permissionProfiles.mine.limits.memory"),
        ("roles: {model: large}", "roles.NAME.model"),
        ("routing: {defaultHarness: pi}", "defaultHarness"),
        ("MaxWorkers: 2", "maxWorkers"),
    ],
)
def test_a_key_at_the_wrong_depth_is_named_where_it_belongs(tmp_path, text, meant):
    with pytest.raises(FleetError) as caught:
        config_file.check(config_file.parse_yaml(text), config_file.ConfigFile(tmp_path / "config.yaml"))
    assert caught.value.hint == f"did you mean {meant}?"


def test_config_set_and_get_suggest_a_key_that_they_accept(bare_services):
    project = f"projects.{bare_services.repo}"
    meant = f"{project}.integration.checks"
    assert (
        bare_services.fails("config", "set", f"{project}.checks", "[make]")["error"]["hint"] == f"did you mean {meant}?"
    )
    bare_services.ok("config", "set", meant, "[make]")
    assert bare_services.ok("config", "get", meant)["value"] == ["make"]
    assert "limits.worker.memory" in bare_services.fails("config", "get", "limits.memory")["error"]["hint"]


def test_a_misspelt_key_in_a_nested_stage_gets_a_suggestion():
    with pytest.raises(FleetError) as caught:
        pipelines.validate({"stages": [{"loop": 2, "stages": [{"rol": "builder"}]}]}, name="mine", source="mine.yaml")
    assert caught.value.hint == "did you mean role?"


def test_config_validate_warns_of_a_project_that_does_not_exist(bare_services):
    bare_services.ok("config", "set", "projects.~/shop.worktree", "true")
    [warning] = bare_services.ok("config", "validate")["warnings"]
    assert "projects.~/shop" in warning and "there is no such folder" in warning
    shown = bare_services.cli("config", "validate")
    assert warning in shown.stdout + shown.stderr
    (bare_services.home / "shop").mkdir()
    assert bare_services.ok("config", "validate")["warnings"] == []
