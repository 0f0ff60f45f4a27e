import pytest

from fleet.systemd.diagnosis import EXECUTOR, namespace_fix


@pytest.mark.parametrize(
    ("setting", "value", "fix"),
    [
        ("kernel/apparmor_restrict_unprivileged_userns", "1", f"{EXECUTOR} flags=(unconfined) {{\n  userns,"),
        ("kernel/apparmor_restrict_unprivileged_userns", "0", "in a container"),
        ("user/max_user_namespaces", "0", "sysctl -w user.max_user_namespaces="),
        ("kernel/unprivileged_userns_clone", "0", "sysctl -w kernel.unprivileged_userns_clone=1"),
    ],
)
def test_the_fix_follows_the_kernel_s_settings(tmp_path, setting, value, fix):
    (tmp_path / setting).parent.mkdir()
    (tmp_path / setting).write_text(f"{value}\n")
    assert fix in namespace_fix(EXECUTOR, tmp_path)
