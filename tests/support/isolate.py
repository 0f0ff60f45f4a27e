"""Run a command beside a private systemd, cut off from this machine's network, home and environment.

python -m tests.support.isolate [--deny-namespaces] [--may-mount] COMMAND [ARG...]

With --may-mount, the command can change the mounts that it shares with that systemd, and no others.
"""

import ctypes
import fcntl
import os
import signal
import socket
import struct
import subprocess
import sys
from pathlib import Path

from fleet.errors import FleetError
from fleet.paths import account_home
from fleet.systemd import cgroups, namespaces

CHECKOUT = Path(__file__).resolve().parents[2]
HOME = Path("/home/isolated")
# For the one test that fills a disk.
SMALL_DISK = Path("/home/small")
MARKER = "AGENT_FLEET_ISOLATED"
SIOCSIFFLAGS, SIOCSIFADDR, IFF_UP = 0x8914, 0x8916, 0x1
# More addresses of the loopback device, so that tests have hosts of each kind. Nothing leaves the namespace.
PUBLIC_ADDRESS, PRIVATE_ADDRESS, LINK_LOCAL_ADDRESS = "192.88.99.1", "10.9.9.1", "169.254.9.1"
HOSTS = f"""127.0.0.1 localhost loopback.test
{PUBLIC_ADDRESS} public.test www.public.test notpublic.test
{PRIVATE_ADDRESS} private.test
{LINK_LOCAL_ADDRESS} link-local.test
"""


def main(command):
    own_cgroup = cgroups.folder(cgroups.of_process("self"))
    if os.path.isdir("/run/systemd/system") and not os.access(own_cgroup, os.W_OK):
        # A login session's cgroup belongs to root, so borrow one from the user's manager.
        scope = ["systemd-run", "--user", "--scope", "--quiet", "--property=Delegate=yes"]
        os.execvp(scope[0], [*scope, sys.executable, "-m", "tests.support.isolate", *command])
    real_home = account_home()

    def init():
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
            for number, address in enumerate((PUBLIC_ADDRESS, PRIVATE_ADDRESS, LINK_LOCAL_ADDRESS)):
                request = struct.pack("16sH2x4s16x", b"lo:%d" % number, socket.AF_INET, socket.inet_aton(address))
                fcntl.ioctl(any_socket, SIOCSIFADDR, request)
        if command[0] == "--deny-namespaces":
            del command[0]
            Path("/proc/sys/user/max_user_namespaces").write_text("0")  # That of our own user namespace.
        may_mount = command[0] == "--may-mount"
        if may_mount:
            del command[0]
        needed = {CHECKOUT, Path(sys.base_prefix).resolve(), (CHECKOUT / ".tools").resolve()}
        for folder in (real_home, Path("/home"), Path("/run"), Path("/tmp")):
            if folder.is_dir():
                namespaces.cover(folder, needed)
        HOME.mkdir()
        SMALL_DISK.mkdir()
        namespaces.mount("tmpfs", SMALL_DISK, "tmpfs", options="size=16m")
        (HOME / "hosts").write_text(HOSTS)
        namespaces.bind(HOME / "hosts", Path("/etc/hosts"))
        # Each test ends with a reload of the manager, which would run this machine's generators again.
        namespaces.boot_manager(HOME, None, {"SYSTEMD_GENERATOR_PATH": "", "SYSTEMD_ENVIRONMENT_GENERATOR_PATH": ""})
        env = {
            "PATH": f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin",
            "HOME": str(HOME),
            "LANG": "C.UTF-8",
            "TERM": os.environ.get("TERM", "dumb"),
            "XDG_RUNTIME_DIR": f"/run/user/{os.getuid()}",
            MARKER: "1",
        }
        if may_mount:
            pass_on_the_right_to_mount()
        restore_interrupts = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
        child = subprocess.Popen(command, env=env, cwd=CHECKOUT, preexec_fn=restore_interrupts)
        return namespaces.reap_until(child.pid)

    # Ctrl-C is for the command. These processes must stay, to tidy up after it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    return namespaces.contain(f"agent-fleet-isolated-{os.urandom(3).hex()}", init, report, namespaces.NETWORK)


def pass_on_the_right_to_mount():
    """Make CAP_SYS_ADMIN of our own user namespace survive an exec. See capabilities(7)."""
    cap_sys_admin, version_3, pr_cap_ambient, ambient_raise = 21, 0x20080522, 47, 2
    libc = ctypes.CDLL(None, use_errno=True)
    header, sets = (ctypes.c_uint32 * 2)(version_3, 0), (ctypes.c_uint32 * 6)()
    assert libc.capget(header, sets) == 0
    sets[2] |= 1 << cap_sys_admin  # The inheritable set.
    assert libc.capset(header, sets) == 0
    assert libc.prctl(pr_cap_ambient, ambient_raise, cap_sys_admin, 0, 0) == 0


def report(error):
    print(f"error: {error.message}\n{error.hint}", file=sys.stderr, flush=True)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except FleetError as error:
        report(error)
        sys.exit(1)
