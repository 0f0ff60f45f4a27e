"""A project's committed settings, and the trust that some of them need."""

import os
import subprocess

import pytest

from fleet.config import keys
from fleet.config.suggestions import key_paths
from fleet.launch import role_setup
from fleet.projects.effective import ProjectSettings
from fleet.settings.load import load
from tests.support.projects import SETTINGS, add_files, settings
from tests.support.steps import configure
from tests.support.work import build, project, run_in

NOTHING = {"read": [], "write": [], "hosts": [], "variables": [], "sockets": [], "mcp": []}


def spawned(user, *flags, **options):
    """Return the grants of a new worker, and its warnings as one text."""
    result = user.ok("spawn", *flags, **options)
    return user.status(result["worker"]["id"])["grants"], "\n".join(result["warnings"])


def effective(user):
    config = load(user.paths.config, user.env).config
    return ProjectSettings(user.repo, config, user.paths.config, user.home)


def test_setup_copy_checks_and_teardown_apply_at_once_and_a_mode_only_after_trust(tiny):
    add_files(tiny, {".gitignore": ".env\nmade\n", ".env": "A=1\n"})
    integration = {"checks": ["test -e made && test ! -e bad"], "defaultIntent": "direct"}
    settings(tiny, setup="cp .env made", teardown="echo torn down; false", copy=[".env"], integration=integration)
    build(tiny, "one", "cp made bad")
    assert tiny.fails("land", "one")["error"]["code"] == "check_failed"
    assert run_in(tiny, "one", "mv bad good") == "status 0\n"
    untrusted = tiny.cli("land", "one")
    assert "integration.defaultIntent" in untrusted.stderr and "agent_fleet trust" in untrusted.stderr
    assert not (tiny.repo / "good").exists()
    tiny.ok("trust")
    tiny.ok("land", "one")
    assert (tiny.repo / "good").read_text() == "A=1\n"
    assert any("torn down" in warning for warning in tiny.status("one")["warnings"])


def test_grants_apply_after_trust_and_lapse_only_when_they_change(services):
    data = services.write("data/file", "").parent
    services.env["TOKEN"] = "secret"
    wide = {"read": ["../data"], "env": ["TOKEN"], "allowHosts": ["example.invalid"]}
    settings(services, setup="true", **wide)
    grants, warnings = spawned(services)
    assert grants == NOTHING and 'read: ["../data"]' in warnings and "run `agent_fleet trust`" in warnings

    assert services.ok("trust", "--dry-run")["trusted"] is False and spawned(services)[0] == NOTHING
    assert "Workers can read these paths." in services.cli("trust").stdout
    granted = {**NOTHING, "read": [str(data)], "variables": ["TOKEN"], "hosts": ["example.invalid"]}
    grants, warnings = spawned(services)
    assert grants == granted and "trust" not in warnings

    reworded = "# Ours.\r\nallowHosts: [example.invalid]\r\nenv:\r\n- TOKEN\r\nread: ['../data']\r\nsetup: make\r\n"
    (services.repo / SETTINGS).write_bytes(reworded.encode("utf-16"))
    assert spawned(services)[0] == granted

    settings(services, **wide, write=["../data"])
    grants, warnings = spawned(services)
    assert grants == NOTHING and "changed since you trusted them" in warnings
    settings(services, **wide)
    assert spawned(services)[0] == granted
    services.ok("trust", "--revoke")
    assert spawned(services)[0] == NOTHING


def test_trust_holds_in_the_repository_s_worktrees_and_not_in_a_copy_of_the_file(services):
    settings(services, env={"MODE": "test"})
    add_files(services, {"sub/file": ""})
    services.git("worktree", "add", "-q", "../linked")
    services.git("clone", "-q", ".", "../clone")
    services.ok("trust", cwd=services.repo / "sub")
    assert spawned(services, cwd=services.home / "linked/sub")[0]["variables"] == ["MODE"]
    assert spawned(services, cwd=services.home / "clone")[0] == NOTHING

    services.write(f"linked/{SETTINGS}", "env: [OTHER=1]")
    services.ok("trust", cwd=services.home / "linked")
    assert spawned(services, cwd=services.home / "linked")[0]["variables"] == ["OTHER"]
    assert spawned(services)[0]["variables"] == ["MODE"]


def test_every_key_but_the_harmless_ones_waits_for_trust_and_is_explained(services):
    landing = {"defaultIntent": "pr_review", "backend": "pull_request", "remote": "x", "repository": "h/o/n"}
    landing |= {"strategy": "rebase", "sign": True, "hooks": True, "branch": "x/{id}"}
    landing |= {"upstream": "y", "draft": True, "follow": True, "followRounds": 2, "followSeconds": 30}
    given = {
        key: ["x"] for key in ("read", "write", "env", "allowHosts", "sockets", "mcp", "copy", "setup", "teardown")
    }
    given |= {"shellRc": "x", "worktree": True, "integration": {**landing, "checks": ["x"], "allow": ["secrets"]}}
    every_key = {".".join(path) for path in key_paths(keys.ProjectFile, 2) if path[-1] not in ("INDEX", "integration")}
    harmless = {"copy", "setup", "teardown", "worktree", "integration.checks", "integration.strategy"}
    settings(services, **given)
    assert set(effective(services).withheld) == every_key - harmless
    assert effective(services).integration == keys.Integration(checks=["x"], strategy="rebase")
    assert {each["key"] for each in services.ok("trust")["settings"]} == every_key - harmless | {"setup", "copy"}
    assert effective(services).withheld == {}


def test_a_grant_that_no_spawn_would_accept_is_not_trusted(services):
    services.write(".ssh/id", "")
    settings(services, read=["~/.ssh"])
    assert "the sandbox hides it" in services.fails("trust")["error"]["message"]
    assert spawned(services)[0] == NOTHING


def test_a_worker_cannot_trust_a_project(services):
    settings(services, env=["A=1"])
    services.add_worker("lead", scope="cluster_controller")
    assert services.inside("lead", "trust")["error"]["code"] == "forbidden"
    assert effective(services).withheld


def test_the_setup_of_a_worker_without_a_sandbox_needs_trust(services):
    settings(services, setup="make")
    unsandboxed = ("--worktree", "--permission-profile=trusted")
    assert "setup was not run, since this worker has no sandbox" in spawned(services, *unsandboxed)[1]
    assert effective(services).merged(is_sandboxed=False).setup == []
    services.ok("trust")
    assert effective(services).merged(is_sandboxed=False).setup == ["make"]
    settings(services, setup="make other")
    assert effective(services).merged(is_sandboxed=False).setup == []
    assert effective(services).merged().setup == ["make other"]


def test_a_copy_of_what_the_sandbox_hides_needs_trust(services):
    for name in ("web/.npmrc", "private/key", ".env"):
        services.write(f"project/{name}", "//registry.invalid/:_authToken=t0ken-of-mine\n")
    configure(services, permissionProfiles={"builder-restricted": {"inaccessiblePaths": ["~/project/private"]}})
    settings(services, copy=["web", "*/key", ".env"])
    assert effective(services).merged().copy_files == [".env"]
    assert "web, */key is not copied" in spawned(services, "--worktree")[1]
    services.ok("trust")
    assert effective(services).merged().copy_files == ["web", "*/key", ".env"]


def test_the_user_s_entry_comes_first_but_checks_and_copies_add_up(services):
    settings(services, worktree=True, setup="theirs", teardown="theirs", copy=["a"], integration={"checks": "theirs"})
    assert services.ok("spawn")["worker"]["workspace"]
    project(services, worktree=False, setup="mine", copy=["b"], integration={"checks": "mine", "remote": "fork"})
    merged = effective(services).merged()
    assert (merged.setup, merged.teardown, merged.copy_files) == (["mine"], ["theirs"], ["a", "b"])
    assert (merged.integration.checks, merged.integration.remote) == (["theirs", "mine"], "fork")
    assert services.ok("spawn")["worker"]["workspace"] is None


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("checks: [pytest]", "did you mean integration.checks"),
        ("steup: make", "did you mean setup"),
        ("trusted: true", "move it to your own config"),
        ("permissionProfiles: {}", "move it to your own config"),
        ("copy: [../.ssh]", "inside the repository"),
        ("setup:\n- echo step: one", "put the text in quotes"),
        ("read: a, b", "write it as a list"),
        ("setup: [a\n", "cannot read"),
        ("setup: a\nsetup: b", "given twice"),
        pytest.param("#" * 70_000, "larger than 64 KiB", id="large"),
    ],
)
def test_a_mistake_in_the_file_is_an_error_that_names_it(services, text, words):
    path = services.write(f"project/{SETTINGS}", text)
    for command in (["spawn"], ["trust"], ["config", "validate"]):
        error = services.fails(*command)["error"]
        assert str(path) in error["message"] and words in error["message"] + error["hint"]


def test_a_file_that_is_a_link_out_or_a_pipe_is_not_read(services):
    path = settings(services)
    path.unlink()
    path.symlink_to(services.write(".ssh/config", "Secret: value"))
    assert "a link leads out of .agent-fleet/" in services.fails("spawn")["error"]["message"]
    path.unlink()
    path.symlink_to(services.write("project/tools/fleet.yaml", "setup: make"))
    assert "a link leads out of .agent-fleet/" in services.fails("spawn")["error"]["message"]
    path.unlink()
    os.mkfifo(path)
    assert "not a plain file" in services.fails("spawn")["error"]["message"]


def test_a_file_in_the_wrong_place_is_named(services):
    misplaced = services.write(f"project/sub/{SETTINGS}", "setup: make")
    assert f"{misplaced} is not read" in spawned(services, cwd=services.repo / "sub")[1]


@pytest.mark.full
def test_a_broken_file_stops_a_landing_but_not_the_reading_of_work(tiny):
    settings(tiny, setup="true", integration={"checks": "false"})
    build(tiny, "one", "echo x >new")
    tiny.write(f"project/{SETTINGS}", "<<<<<<< HEAD\nsetup: a")
    assert "+x" in tiny.cli("diff", "one").stdout
    assert SETTINGS in tiny.fails("land", "one")["error"]["message"]
    tiny.ok("stop", "one")
    assert "teardown were passed over" in tiny.cli("forget", "one", "--discard").stderr


def test_a_setup_ends_at_the_first_item_that_fails_and_names_it(tmp_path):
    def run(*commands):
        line = role_setup.in_bash(role_setup.script(list(commands)))
        return subprocess.run(line, shell=True, cwd=tmp_path, capture_output=True, text=True)

    failed = run("echo one", "cd missing && echo 'built'", "echo two")
    assert (failed.returncode, failed.stdout) == (1, "one\n")
    assert failed.stderr.endswith("the command that failed: cd missing && echo 'built'\n")
    passed = run("export A=1 # A comment.", "echo $A")
    assert (passed.returncode, passed.stdout, passed.stderr) == (0, "1\n", "")
