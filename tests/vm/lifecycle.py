"""Run in the guest one at a time, with a logout or a reboot between them."""

import json
import subprocess
from pathlib import Path

from guest import ENV, HOME, PROJECT, cli, configure, eventually, fleet, status

NAMES = ("standing", "plain", "asleep")
BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def systemctl(*arguments):
    env = {**ENV, "XDG_RUNTIME_DIR": "/run/user/1000"}
    return subprocess.run(
        ["systemctl", "--user", "--no-legend", *arguments], env=env, capture_output=True, text=True
    ).stdout


def test_start():
    configure(maxWorkers=8)  # The default follows from memory, and here would make one sleep for another.
    for name in (*NAMES, "ended"):
        fleet("spawn", f"--id={name}", f"--restart={'never' if name in NAMES[1:] else 'failure'}", f"remember {name}")
        fleet("wait", name)
    fleet("hibernate", "asleep")
    fleet("stop", "ended")


def test_all_still_run():
    assert [status(name)["state"] for name in NAMES] == ["idle", "idle", "hibernated"]
    assert "restarting" not in str(fleet("logs", "standing"))


def test_one_comes_back_and_the_others_resume():
    eventually(lambda: "running" in systemctl("list-units", "*-worker-standing-*"))  # With no command of ours.
    assert [status(name)["state"] for name in ("plain", "asleep", "ended")] == ["lost", "hibernated", "stopped"]
    spawned = cli("spawn", "--id=plain")
    assert json.loads(spawned.stdout)["resumed"]
    assert (b"enable-linger" in spawned.stderr) != Path("/var/lib/systemd/linger/tester").exists()
    for name in NAMES:
        assert f"remember {name}" in fleet("ask", name, "recall")["reply"]
    fleet("hibernate", "asleep")


def test_add_a_schedule():
    (PROJECT / "boots").touch()
    fleet(
        "schedule",
        "add",
        "often",
        "minutely",
        f"shell cat {BOOT_ID} >>boots; echo done",
        "--role=builder",
        "--harness=tiny",
    )


def test_the_schedule_goes_on():
    eventually(lambda: BOOT_ID.read_text() in (PROJECT / "boots").read_text())  # With no command of ours.
    fleet("schedule", "remove", "often")


def test_the_timer_cleans_up():
    configure(cleanupTimerMinutes=0.2, stoppedWorkerRetentionDays=1e-9, dirtyStoppedWorkerRetentionDays=1e-9)
    fleet("run", "--id=brief", "hello")
    eventually(lambda: not (HOME / ".local/state/agent-fleet/workers/brief").exists())
    fleet("stop", "--all")


def test_uninstall():
    fleet("uninstall")
    assert systemctl("list-units", "agent*fleet*") == systemctl("list-unit-files", "agent*fleet*") == ""
