import fcntl
import os
import signal
from pathlib import Path

import pytest

from tests.support.apis import Say, Shell
from tests.support.marks import only_in_full
from tests.support.steps import fake_claude
from tests.support.user import eventually, is_gone, main_process, systemctl

STUBBORN = """setsid sh -c 'trap "" TERM HUP; echo $$ >child.tmp; mv child.tmp child; while :; do sleep 1; done' \
>/dev/null 2>&1 </dev/null & until [ -e child ]; do sleep 0.05; done"""


def spawn_with_a_stubborn_child(user, harness="claude"):
    user.write("project/stubborn.sh", STUBBORN)  # In a file, since Hermes refuses a command with `&` in it.
    user.ok(
        "spawn", "--id=api", f"--harness={harness}", user.model.script(Shell("sh stubborn.sh"), Say("left it running"))
    )
    user.ok("wait", "api")
    child = int((user.repo / "child").read_text())
    assert not is_gone(child)
    return child


def test_stop_ends_a_child_that_ignores_sigterm_and_can_be_repeated(user, harness):
    child = spawn_with_a_stubborn_child(user, harness)
    for _ in range(2):
        assert [worker["state"] for worker in user.ok("stop", "api")["workers"]] == ["stopped"]
        assert is_gone(child) and user.units() == []
    assert list((user.paths.state / "runs").iterdir()) == []


@pytest.mark.parametrize(
    ("victim", "state", "said"),
    [
        ("shim", "failed", "main process was killed"),
        ("unit", "lost", "from outside"),
        *only_in_full(("harness", "failed", "Claude Code was killed")),
    ],
)
def test_any_other_end_empties_the_cgroup_too(user, victim, state, said):
    child = spawn_with_a_stubborn_child(user)
    worker = user.status("api")
    if victim == "unit":
        systemctl("stop", worker["unit"])
    else:
        os.kill(worker["processes"][victim == "harness"]["pid"], signal.SIGKILL)
    ended = eventually(lambda: (now := user.status("api"))["endedAt"] and now)
    assert ended["state"] == state and said in ended["reason"]["message"]
    assert is_gone(child) and user.units() == []
    assert user.fails("wait", "api")["workers"][0]["state"] == state


def test_a_harness_that_exits_well_without_an_answer_has_failed(user):
    fake_claude(user, "handshake(); take(); print('permission refused', file=sys.stderr)")
    error = user.fails("run", "hello")["error"]
    assert error["code"] == "crash" and "permission refused" in error["message"]


@pytest.mark.full
def test_a_harness_that_ignores_sigterm_and_a_frozen_shim_are_stopped(user):
    fake_claude(user, "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN); handshake(); time.sleep(600)")
    pids = []
    for name in ("deaf", "frozen"):
        user.ok("spawn", f"--id={name}")
        pids += [process["pid"] for process in user.status(name)["processes"]]
    main_process(user.status("frozen")["unit"]).suspend()
    assert [worker["state"] for worker in user.ok("stop", "deaf", "frozen")["workers"]] == ["stopped", "stopped"]
    assert all(map(is_gone, pids)) and user.units() == []


def test_a_stop_during_the_start_wins(user):
    fake_claude(user, "time.sleep(600)")
    spawning = user.start("spawn", "--id=api")
    eventually(lambda: user.ok("list")["workers"])
    user.ok("stop", "api")
    assert b"stopped by operator" in spawning.communicate()[1] and spawning.returncode == 1
    assert user.units() == []


@pytest.mark.parametrize("text", ["{}", *only_in_full("{broken")])
def test_a_stop_does_not_wait_for_a_slow_disk_and_the_start_leaves_nothing_when_it_goes_on(user, text):
    with user.write(".claude/settings.json", text).open() as settings:
        # While we hold a lease, whoever opens the file waits, as on a network disk that has stalled.
        fcntl.fcntl(settings, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(settings, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        spawning = user.start("spawn", "--id=api", "--harness=claude", "--network=allowlist")
        eventually(lambda: fcntl.fcntl(settings, fcntl.F_GETLEASE) != fcntl.F_WRLCK)
        assert user.ok("stop", "api")["workers"][0]["state"] == "stopped"
        assert b"stopped by operator" in spawning.communicate()[1]
    user.ok("run", "--harness=codex", user.model.script(Say("done")))
    eventually(lambda: list(user.paths.run_folder("").glob("*")) == [])
    eventually(lambda: list(Path(f"/run/user/{os.getuid()}", user.paths.name).glob("runs/*")) == [])


def test_api_is_not_api_2(user):
    for name in ("api", "api-2"):
        user.ok("spawn", "--harness=claude", f"--id={name}")
    user.ok("stop", "api")
    assert user.units() == [user.status("api-2")["unit"]]
    user.fails("stop", status=2)


def test_stop_works_when_the_database_is_damaged(user):
    child = spawn_with_a_stubborn_child(user)
    user.daemon().suspend()
    daemon = user.daemon()
    for path in user.paths.state.glob("state.db*"):
        path.unlink()
    user.paths.database.write_text("not a database" * 100)
    daemon.kill()
    assert user.fails("list")["error"]["code"] == "database"
    assert not is_gone(child)
    assert [worker["id"] for worker in user.ok("stop", "api")["workers"]] == ["api"]
    assert is_gone(child)


def test_shutdown_leaves_no_unit_running_and_the_next_command_starts_again(user, model):
    assert user.ok("shutdown")["wasRunning"] is False
    child = spawn_with_a_stubborn_child(user)
    assert [worker["id"] for worker in user.ok("shutdown", "--manager=someone")["workers"]] == ["api"]
    assert is_gone(child)
    assert systemctl("list-units", "--no-legend", f"{user.paths.name}*") == ""  # The timer stays, but inactive.
    assert user.ok("run", "--id=api", model.script(Say("back")))["resumed"]
