"""Finds out why a host refuses user namespaces or ends workers at a logout, and what would change that."""

from __future__ import annotations

import contextlib
import os
import pwd
from pathlib import Path

INSTALL_SYSTEMD = "install it; on Debian and Ubuntu: sudo apt-get install systemd dbus-user-session"

# Since systemd 255 (Ubuntu 24.04), this is the program that builds each unit's sandbox.
EXECUTOR = "/usr/lib/systemd/systemd-executor"

# A profile that is attached to the executor is inherited by every service and login on the machine.
_MACHINE_WIDE_PROFILE = "etc/apparmor.d/agent-fleet-systemd-executor"

# Each of these texts has an explanation, one empty line, and then the commands. `doctor` prints the two apart.
# The profiles have the form that Ubuntu 24.04's release notes give, under "Unprivileged user namespace restrictions".
_APPARMOR_FOR_THE_USER_MANAGER = """\
AppArmor restricts user namespaces here, as it does on Ubuntu 24.04 and later. It cannot allow them for workers alone.
On a server, run the commands below and reboot. They allow user namespaces for everything that your own systemd user
manager starts, but not for system services, SSH logins or other users.
On a desktop that manager starts your whole session, and the commands may break snaps. There you can instead turn the
restriction off for every program and user: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
Either choice exposes more of the kernel to the programs that it covers.

sudo tee /etc/apparmor.d/agent-fleet-user-manager >/dev/null <<'EOF'
abi <abi/4.0>,
include <tunables/global>

profile agent-fleet-user-manager flags=(unconfined) {
  userns,
}
EOF
sudo apparmor_parser -r /etc/apparmor.d/agent-fleet-user-manager
sudo mkdir -p /etc/systemd/system/user@$(id -u).service.d
sudo tee /etc/systemd/system/user@$(id -u).service.d/agent-fleet.conf >/dev/null <<'EOF'
[Service]
AppArmorProfile=-agent-fleet-user-manager
EOF
sudo systemctl daemon-reload"""

_APPARMOR_FOR_A_PROGRAM = """\
AppArmor restricts user namespaces here, as it does on Ubuntu 24.04 and later. The commands below allow them for
{program}. That covers every script that any user runs with it, and all that those scripts start.

sudo tee /etc/apparmor.d/{name} >/dev/null <<'EOF'
abi <abi/4.0>,
include <tunables/global>

profile {name} {program} flags=(unconfined) {{
  userns,
  include if exists <local/{name}>
}}
EOF
sudo apparmor_parser -r /etc/apparmor.d/{name}"""

_REMOVE_MACHINE_WIDE_PROFILE = f"""\
The profile /{_MACHINE_WIDE_PROFILE} allows user namespaces for every service and login on this machine,
and may break snaps. Remove it and reboot. `agent_fleet doctor` then prints a narrower fix.

sudo rm /{_MACHINE_WIDE_PROFILE}"""


def namespace_fix(program: str, sysctls: Path = Path("/proc/sys")) -> str:
    """Return the fix for a host on which `program` has failed to use a user namespace."""

    def setting(name: str) -> str:
        try:
            return (sysctls / name).read_text().strip()
        except OSError:
            return ""  # This kernel has no such setting.

    if setting("user/max_user_namespaces") == "0":
        return "user namespaces are turned off; turn them on: sudo sysctl -w user.max_user_namespaces=15000"
    if setting("kernel/unprivileged_userns_clone") == "0":
        return "user namespaces are turned off; turn them on: sudo sysctl -w kernel.unprivileged_userns_clone=1"
    if setting("kernel/apparmor_restrict_unprivileged_userns") == "1":
        if program == EXECUTOR:
            return _APPARMOR_FOR_THE_USER_MANAGER
        return _APPARMOR_FOR_A_PROGRAM.format(name=f"agent-fleet-{Path(program).name}", program=program)
    return (
        "this needs unprivileged user namespaces, and mounts inside them; "
        "in a container, its seccomp and AppArmor profiles must allow both"
    )


def machine_wide_profile_warning(root: Path = Path("/")) -> str | None:
    """Return a warning and its fix, if the host has the AppArmor profile that release 0.1.0 recommended."""
    return _REMOVE_MACHINE_WIDE_PROFILE if os.path.exists(root / _MACHINE_WIDE_PROFILE) else None


def ends_at_logout(root: Path = Path("/")) -> bool:
    """Return whether logind knows this user, and would stop their manager after their last session."""
    with contextlib.suppress(KeyError):
        lingers = (root / "var/lib/systemd/linger" / pwd.getpwuid(os.getuid()).pw_name).exists()
        return (root / f"run/systemd/users/{os.getuid()}").exists() and not lingers
    return False
