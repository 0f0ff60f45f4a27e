"""Not collected by itself: test_verify.py runs it beside a systemd that is denied user namespaces."""

import pytest

from tests.support.apis import Shell
from tests.support.steps import REPORT, attempts, configure, talk_at_a_terminal
from tests.support.terminal import INTERFACES
from tests.support.work import build, commit, subjects

OPTED_IN = {"sandbox": {"fallback": "landlock", "maxLandlockAbi": 4}}


def test_a_spawn_is_refused_until_the_user_opts_in_and_is_then_labelled(user):
    refused = user.fails("spawn", "--harness=claude")["error"]
    assert refused["code"] == "sandbox" and "sandbox.fallback landlock" in refused["hint"]
    assert user.fails("permissions", "verify", "builder-restricted")["error"]["code"] == "not_verified"

    user.write(".config/agent-fleet/config.json", OPTED_IN)
    key, letter = user.write(".ssh/id_test", "secret"), user.write("documents/letter", "secret")
    everyone = {"read": "cat README.md && git log", "own": "touch ~/new && mktemp", "guard": "git add .; test $? = 126"}
    trusted = {
        "write-home": f"touch {user.home}/new",
        "write-temp": f"touch /tmp/{user.home.name}",
        "truncate": f"python3 -c 'import os; os.truncate(\"{letter}\", 0)'",
        "read-key": f"cat {key}",
        "read-letter": f"cat {letter}",
        "read-state": f"cat {user.paths.database}",
    }
    commands = {**everyone, **trusted, "write": "echo >>new"}
    assert attempts(user, commands, "--id=w1") == {*everyone, "write"}
    assert attempts(user, commands, "--permission-profile=review-readonly") == {*everyone}
    assert attempts(user, commands, "--permission-profile=trusted") == {*commands} - {"guard"}

    statuses = {each["promise"]: each["status"] for each in user.status("w1")["promises"]}
    assert statuses["credentials are hidden"] == statuses["nothing outside the workspace is writable"] == "held"
    lost = (
        "git metadata is read-only",
        "the user's bus is out of reach",
        "it cannot signal processes outside its unit",
    )
    assert {statuses[promise] for promise in lost} == {"unavailable"}
    for command in ("status w1", "list --finished", "logs w1", "capabilities", "permissions verify review-readonly"):
        assert "accidents only" in user.cli(*command.split()).stdout, command
    assert "cannot close the network" in user.fails("spawn", "--permission-profile=review-offline")["error"]["message"]


def test_each_harness_works_under_landlock_alone(user, model, harness):
    user.write(".config/agent-fleet/config.json", OPTED_IN)
    task = model.script(Shell(f"touch inside {user.home}/outside; echo ran"), REPORT)
    assert "ran" in user.ok("run", f"--harness={harness}", task)["reply"]
    assert (user.repo / "inside").exists() and not (user.home / "outside").exists()


@pytest.mark.full
@pytest.mark.parametrize("harness", INTERFACES)
def test_each_harness_opens_under_landlock_alone(user, harness):
    user.write(".config/agent-fleet/config.json", OPTED_IN)
    talk_at_a_terminal(user, harness)


@pytest.mark.full
def test_a_private_workspace_lands_and_a_shell_opens_under_landlock_alone(tiny):
    configure(tiny, **OPTED_IN)
    build(tiny, "one", commit("a"))
    assert tiny.cli("shell", "one", "-c", "git log --format=%s | cat").stdout.split() == ["Add", "a", "Start"]
    tiny.ok("land", "one", "--mode=direct", "--check=test -e a")
    assert subjects(tiny) == ["Add a", "Start"]


@pytest.mark.full
def test_java_is_told_its_home_as_well_as_the_user_s_options(user):
    user.write(".config/agent-fleet/config.json", OPTED_IN)
    commands = {"both": 'test "$JAVA_TOOL_OPTIONS" = "-Duser.home=$HOME -Xmx1g"'}
    assert attempts(user, commands, "--env=JAVA_TOOL_OPTIONS=-Xmx1g") == {"both"}
