import json

import pytest

from tests.support.apis import Say, Shell
from tests.support.marks import only_in_full
from tests.support.steps import REPORT, attempts
from tests.support.user import HARNESS_BIN, finish, systemctl

CONFIG = ".config/agent-fleet/config.yaml"
CHOICE = ("role", "harness", "profile", "model", "effort", "permissionProfile", "cwd")


@pytest.mark.parametrize(
    "command", ["config", *only_in_full("route", "profiles", "permissions", "capabilities", "config schema")]
)
def test_a_command_that_only_reads_settings_needs_no_systemd_and_starts_nothing(user, command):
    user.env["XDG_RUNTIME_DIR"] = str(user.repo)
    assert user.ok(*command.split()) and user.cli(*command.split()).stdout
    assert not user.paths.state.exists() and systemctl("list-units", "--no-legend", f"{user.paths.name}*") == ""
    del user.env["XDG_RUNTIME_DIR"]


def test_route_needs_no_systemd_and_starts_nothing(user):
    user.env["XDG_RUNTIME_DIR"] = str(user.repo)
    text = user.cli("route", "--role=builder", "--effort=max").stdout
    assert "claude-safe" in text and "Codex has no effort 'max'" in text and "confirm that it has a login" in text
    assert "would need --cwd" in user.ok("route", cwd=user.home)["warnings"][0]
    assert user.fails("route", "--cwd=~")["error"]["code"] == "bad_workspace"
    assert not user.paths.state.exists() and systemctl("list-units", "--no-legend", f"{user.paths.name}*") == ""
    del user.env["XDG_RUNTIME_DIR"]


def test_route_and_spawn_agree_and_the_role_reaches_the_model_on_resume_too(user, model):
    user.write(CONFIG, "roles: {reviewer: {harness: claude, model: anthropic/some-model, effort: low}}")
    flags = ["--id=w1", "--role=Reviewer", "--instructions=Be brief."]
    for flags_now in (flags, ["--id=w1"]):
        routed = user.ok("route", *flags_now)
        result = user.ok("run", *flags_now, model.script(Say("done")))
        assert [routed[key] for key in CHOICE] == [result["worker"][key] for key in CHOICE]
        assert (routed["resumed"], routed["permissionProfile"]) == (result["resumed"], "review-readonly")
        request = model.requests[-1]
        assert (request.model, request.effort) == ("some-model", "low")
        assert request.text.index("You are a reviewer") < request.text.index("Be brief.")
        user.write(CONFIG, "roles: {reviewer: {harness: codex, model: other, instructions: Changed.}}")
    assert user.ok("route", "--role=reviewer")["model"] == "other"
    assert user.ok("run", "--id=w1", "--role=builder", "hello")["worker"]["permissionProfile"] == "builder-restricted"
    assert "You are a builder" in model.requests[-1].text


def test_a_configured_launch_profile_is_what_runs(user, model):
    wrapper = user.write("tools/my-claude", f'#!/bin/sh\nWRAPPED=yes exec {HARNESS_BIN}/claude "$@"', executable=True)
    profile = {"harness": "claude", "command": "~/tools/my-claude", "args": ["--model=mine"], "env": {"MINE": "set"}}
    user.write(CONFIG, {"profiles": {"mine": profile}})
    result = user.ok("run", "--profile=mine", model.script(Shell("echo $WRAPPED $MINE"), REPORT))
    assert (result["reply"], model.requests[0].model) == ("yes set", "mine")
    assert {"name": "mine", "program": str(wrapper)}.items() <= user.ok("profiles", "--harness=claude")["profiles"][
        -1
    ].items()
    assert '"set"' not in user.cli("config", "--json").stdout


def test_a_configured_permission_profile_adds_to_the_built_in(user):
    user.write(".ssh/key", "secret")
    hidden = user.write("project/.env", "secret")
    profile = {"inaccessiblePaths": [str(hidden)], "environment": {"MODE": "careful"}}
    user.write(CONFIG, {"permissionProfiles": {"careful": profile}})
    commands = {"env-file": "grep secret .env", "ssh": f"cat {user.home}/.ssh/key", "variable": "test $MODE = careful"}
    assert attempts(user, commands, "--permission-profile=careful") == {"variable"}


def test_a_broken_config_stops_a_spawn_but_neither_list_nor_stop(user):
    user.ok("spawn", "--id=w1", "--harness=claude")
    user.write(CONFIG, "defaultHarnes: claude")
    assert "did you mean defaultHarness" in user.fails("spawn")["error"]["hint"]
    assert user.ok("list")["workers"] and user.ok("stop", "w1")["workers"]


def test_set_keeps_comments_and_a_link_and_saves_nothing_invalid(bare_services):
    real = bare_services.write("dotfiles/fleet.yaml", "# Mine.\ndefaultHarness: claude  # For now.\n")
    (bare_services.home / CONFIG).parent.mkdir(parents=True)
    (bare_services.home / CONFIG).symlink_to(real)
    bare_services.ok("config", "set", "defaultEfforts.pi", "off")
    before = real.read_text()
    assert (
        "# Mine." in before
        and "# For now." in before
        and bare_services.cli("config", "get", "defaultEfforts.pi").stdout == "off\n"
    )
    for key, value in (("defaultHarness", "clade"), ("routing.preferense", "[pi]"), ("stopTimeoutSeconds", "0")):
        assert key in bare_services.fails("config", "set", key, value)["error"]["message"]
    assert bare_services.fails("config", "unset", "defaultHarnes")["error"]["code"] == "unknown_key"
    assert real.read_text() == before

    sources = {row["key"]: row["source"] for row in bare_services.ok("config")["settings"]}
    assert (sources["defaultHarness"], sources["routing.preference"]) == (str(bare_services.home / CONFIG), "default")
    bare_services.ok("config", "unset", "defaultHarness")
    assert bare_services.ok("config", "get", "defaultHarness")["value"] == "pi"


def test_changes_at_the_same_time_are_all_kept(user):
    for process in [user.start("config", "set", f"roles.role{n}{n}.model", "m") for n in range(5)]:
        finish(process)
    assert {f"role{n}{n}" for n in range(5)} <= user.ok("config", "get", "roles")["value"].keys()


def test_agent_intercom_s_config_is_read_and_then_imported(user, model):
    adapter = {"harness": "codex", "command": "/opt/intercom/coim", "args": ["--no-tui"]}
    theirs = {"defaultHarness": "codex", "leaseMinutes": 30, "novelty": 1, "profiles": {"codex-safe": adapter}}
    file = user.write(".pi/agent/intercom/orchestrator/config.json", theirs)
    result = user.ok("run", model.script(Say("done")))
    assert result["worker"]["harness"] == "codex" and "spawn_agent" not in model.requests[0].text
    assert "unknown key novelty" in result["warnings"][0]
    assert "no effect: leaseMinutes" in user.cli("config", "validate").stderr

    assert "imported" in user.cli("config", "set", "defaultModels.codex", "mine").stderr
    assert user.ok("config", "path")["path"] == str(user.home / CONFIG) and json.loads(file.read_text()) == theirs
    assert [user.ok("route")[key] for key in ("harness", "model")] == ["codex", "mine"]
