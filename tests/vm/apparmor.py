"""Run by root in a guest with systemd 255 or later: which processes get the profile of each AppArmor fix.

Debian's kernel lacks Ubuntu's restriction, so this checks only how far a profile spreads.
"""

import subprocess
from pathlib import Path

UNCONFINED = "unconfined"


def run(script):
    return subprocess.run(script, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def labels():
    """Return the AppArmor label that a new process gets in each kind of place."""
    run("systemctl restart user@1000 user@0")
    start, show = "systemd-run --quiet --wait --pipe --collect", "cat /proc/self/attr/current"
    as_tester = "setpriv --reuid=1000 --regid=1000 --init-groups env XDG_RUNTIME_DIR=/run/user/1000"
    return {
        "system service": run(f"{start} {show}"),
        "another user's service": run(f"XDG_RUNTIME_DIR=/run/user/0 {start} --user {show}"),
        "the user's service": run(f"{as_tester} {start} --user -p NoNewPrivileges=yes {show}"),
    }


def test_a_profile_on_the_executor_reaches_every_service(tmp_path):
    profile = tmp_path / "profile"
    rules = "profile executor /usr/lib/systemd/systemd-executor flags=(unconfined) {\n  userns,\n}\n"
    profile.write_text(f"abi <abi/4.0>,\n{rules}")
    run(f"apparmor_parser -r {profile}")
    found = labels()
    run(f"apparmor_parser -R {profile}")
    assert set(found.values()) == {"executor (unconfined)"}, found


def test_the_printed_fix_reaches_only_the_user_s_own_services(tmp_path):
    (tmp_path / "kernel").mkdir()
    (tmp_path / "kernel/apparmor_restrict_unprivileged_userns").write_text("1")
    program = (
        "import sys, pathlib; from fleet.systemd.diagnosis import EXECUTOR, namespace_fix;"
        "print(namespace_fix(EXECUTOR, pathlib.Path(sys.argv[1])))"
    )
    commands = run(f"/home/tester/venv/bin/python -c '{program}' {tmp_path}").partition("\n\n")[2]
    run("set -e\n" + commands.replace("sudo ", "").replace("$(id -u)", "1000"))
    assert Path("/etc/systemd/system/user@1000.service.d/agent-fleet.conf").exists()
    assert labels() == {
        "system service": UNCONFINED,
        "another user's service": UNCONFINED,
        "the user's service": "agent-fleet-user-manager (unconfined)",
    }
