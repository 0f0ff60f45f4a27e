"""Why a host refuses user namespaces, and what changes that."""

from __future__ import annotations

import contextlib
import os
import pwd
from pathlib import Path

INSTALL_SYSTEMD = "install it; on Debian and Ubuntu: sudo apt-get install systemd dbus-user-session"

# Since systemd 255 (Ubuntu 24.04), this is the program that builds each unit's sandbox.
EXECUTOR = "/usr/lib/systemd/systemd-executor"

# The form that Ubuntu 24.04's release notes give, under "Unprivileged user namespace restrictions".
_APPARMOR = """\
AppArmor restricts user namespaces here, as it does on Ubuntu 24.04 and later. Allow them for this one program:

sudo tee /etc/apparmor.d/{name} >/dev/null <<'EOF'
abi <abi/4.0>,
include <tunables/global>

profile {name} {program} flags=(unconfined) {{
  userns,
  include if exists <local/{name}>
}}
EOF
sudo apparmor_parser -r /etc/apparmor.d/{name}"""


def namespace_fix(program: str, sysctls: Path = Path("/proc/sys")) -> str:
    """The fix for `program` having failed to use a user namespace."""

    def setting(name: str) -> str:
        try:
            return (sysctls / name).read_text().strip()
        except OSError:
            return ""

    if setting("user/max_user_namespaces") == "0":
        return "user namespaces are turned off; turn them on: sudo sysctl -w user.max_user_namespaces=15000"
    if setting("kernel/unprivileged_userns_clone") == "0":
        return "user namespaces are turned off; turn them on: sudo sysctl -w kernel.unprivileged_userns_clone=1"
    if setting("kernel/apparmor_restrict_unprivileged_userns") == "1":
        return _APPARMOR.format(name=f"agent-fleet-{Path(program).name}", program=program)
    return (
        "this needs unprivileged user namespaces, and mounts inside them; "
        "in a container, its seccomp and AppArmor profiles must allow both"
    )


def ends_at_logout(root: Path = Path("/")) -> bool:
    """Whether logind knows this user, and would stop their manager after their last session."""
    with contextlib.suppress(KeyError):
        lingers = (root / "var/lib/systemd/linger" / pwd.getpwuid(os.getuid()).pw_name).exists()
        return (root / f"run/systemd/users/{os.getuid()}").exists() and not lingers
    return False
