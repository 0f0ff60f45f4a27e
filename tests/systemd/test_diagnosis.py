import os
import pwd

import pytest

from fleet.systemd.diagnosis import EXECUTOR, ends_at_logout, machine_wide_profile_warning, namespace_fix


@pytest.mark.parametrize(
    ("setting", "value", "fix"),
    [
        ("kernel/apparmor_restrict_unprivileged_userns", "1", "AppArmorProfile=-agent-fleet-user-manager"),
        ("kernel/apparmor_restrict_unprivileged_userns", "0", "in a container"),
        ("user/max_user_namespaces", "0", "sysctl -w user.max_user_namespaces="),
        ("kernel/unprivileged_userns_clone", "0", "sysctl -w kernel.unprivileged_userns_clone=1"),
    ],
)
def test_the_fix_follows_the_kernel_s_settings(tmp_path, setting, value, fix):
    (tmp_path / setting).parent.mkdir()
    (tmp_path / setting).write_text(f"{value}\n")
    assert fix in namespace_fix(EXECUTOR, tmp_path)


def test_no_fix_attaches_a_profile_to_the_executor_and_one_that_is_there_is_reported(tmp_path):
    (tmp_path / "kernel").mkdir()
    (tmp_path / "kernel/apparmor_restrict_unprivileged_userns").write_text("1")
    assert EXECUTOR not in namespace_fix(EXECUTOR, tmp_path)
    assert "every script that any user runs" in namespace_fix("/usr/bin/python3.12", tmp_path)
    assert machine_wide_profile_warning(tmp_path) is None
    (tmp_path / "etc/apparmor.d").mkdir(parents=True)
    (tmp_path / "etc/apparmor.d/agent-fleet-systemd-executor").touch()
    assert "sudo rm /etc/apparmor.d/agent-fleet-systemd-executor" in machine_wide_profile_warning(tmp_path)


def test_a_logout_ends_the_workers_of_a_user_who_does_not_linger(tmp_path):
    found = [ends_at_logout(tmp_path)]
    for name in (f"run/systemd/users/{os.getuid()}", f"var/lib/systemd/linger/{pwd.getpwuid(os.getuid()).pw_name}"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
        found.append(ends_at_logout(tmp_path))
    assert found == [False, True, False]
