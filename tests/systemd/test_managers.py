"""Finding the user's manager, and starting a private one where the machine has none."""

import json
import os
from pathlib import Path

import pytest

from fleet.systemd import cgroups
from tests.support.apis import Say, Shell
from tests.support.readable_keys import other_warnings
from tests.support.steps import REPORT
from tests.support.user import finish


def hiding(path, uid=None):
    """A prefix for a command that runs it where this folder is empty."""
    uid = os.getuid() if uid is None else uid
    inner = f'mount -t tmpfs none {path} && exec unshare --map-user={uid} --map-group={uid} "$@"'
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", inner, "sh"]


@pytest.fixture
def container(user):
    """The same user and home, on a machine that was not booted with systemd."""
    on_the_host = user.program
    user.on_the_host, user.in_the_container = on_the_host, [*hiding("/run"), *on_the_host]
    user.program = user.in_the_container
    yield user
    user.program = user.in_the_container
    user.cli("shutdown")
    user.program = on_the_host


def private_cgroups(user):
    return list(cgroups.folder(cgroups.of_process("self")).glob(f"{user.paths.name}-*"))


def test_a_private_manager_is_started_once_and_reused_until_shutdown(container, model, harness):
    user = container
    first = [finish(process) for process in [user.start("list") for _ in range(3)]]
    assert [done.returncode for done in first] == [0, 0, 0]
    assert sum("private systemd" in done.stderr for done in first) == 1
    assert json.loads((user.paths.state / "owner.json").read_text())["manager"] == "private"

    task = model.script(Shell(f"touch inside {user.home}/outside; cat /proc/self/cgroup"), REPORT)
    assert other_warnings(user.cli("spawn", "--id=api", f"--harness={harness}", task).stderr.splitlines()) == []
    assert user.status("api")["unit"] in user.cli("wait", "api").stdout
    assert (user.repo / "inside").exists() and not (user.home / "outside").exists()
    assert user.units() == [] and len(private_cgroups(user)) == 1

    assert [worker["state"] for worker in user.ok("shutdown")["workers"]] == ["stopped"]
    assert private_cgroups(user) == [] and not (user.paths.state / "owner.json").exists()
    assert user.ok("shutdown")["wasRunning"] is False


def test_root_gets_a_private_manager_too(container, model):
    user = container
    user.program = user.in_the_container = [*hiding("/run", uid=0), *user.on_the_host]
    assert user.ok("run", "--harness=claude", model.script(Shell("id -u"), REPORT))["reply"] == "1000"


@pytest.mark.full
def test_a_private_manager_that_was_killed_is_replaced(container, model):
    user = container
    user.ok("spawn", "--id=api", "--harness=claude", model.script(Say("before")))
    user.ok("wait", "api")
    [cgroup] = private_cgroups(user)
    (cgroup / "cgroup.kill").write_text("1")
    assert user.status("api")["state"] == "lost"
    assert user.ok("run", "--id=api", model.script(Say("after")))["resumed"]


@pytest.mark.full
def test_two_managers_never_share_a_state(container):
    user = container
    for owner, other in ((user.in_the_container, user.on_the_host), (user.on_the_host, user.in_the_container)):
        user.program = owner
        user.ok("spawn", "--id=api", "--harness=claude")
        user.program = other
        error = user.fails("list")["error"]
        assert error["code"] == "state_in_use" and "shutdown" in error["hint"]
        user.program = owner
        assert user.status("api")["state"] == "idle"
        user.ok("shutdown")


def test_where_user_namespaces_are_off_the_error_says_so(user):
    forbid = 'mount -t tmpfs none /run && echo 0 >/proc/sys/user/max_user_namespaces && exec "$@"'
    done = finish(user.start("list", prefix=["unshare", "--map-root-user", "--mount", "sh", "-c", forbid, "sh"]))
    assert done.returncode == 1 and "sysctl -w user.max_user_namespaces" in done.stderr
    assert private_cgroups(user) == []


def test_a_systemd_host_without_a_user_manager_gets_the_diagnosis(user):
    done = finish(user.start("list", prefix=hiding("/run/user")))
    assert done.returncode == 1 and "loginctl enable-linger" in done.stderr
    assert private_cgroups(user) == []


def test_a_wrong_runtime_folder_gets_the_right_one(user):
    user.env["XDG_RUNTIME_DIR"] = str(user.repo)
    assert f"XDG_RUNTIME_DIR=/run/user/{os.getuid()}" in user.fails("list")["error"]["hint"]
    del user.env["XDG_RUNTIME_DIR"]


def test_a_manager_without_a_session_bus_is_reached_on_its_own_socket(user):
    runtime = user.home / "run"
    (runtime / "systemd").mkdir(parents=True)
    for name in ("systemd/private", "systemd/user", user.paths.name):
        (runtime / name).symlink_to(Path(f"/run/user/{os.getuid()}", name))
    Path(f"/run/user/{os.getuid()}/systemd/user").mkdir(exist_ok=True)
    user.env["XDG_RUNTIME_DIR"] = str(runtime)
    assert user.ok("list") == {"workers": []}
