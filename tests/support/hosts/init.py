"""The first process of a test machine. It sets up the machine's files, and starts its user manager and its sshd.

Its argument is a `Settings` in JSON. Its standard input is a socket to the test's process, and the machine ends when
that socket closes. Everything that the machine's programs log goes to its standard error.
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path
from typing import NamedTuple

from fleet.systemd import namespaces
from fleet.systemd.locate import systemd_program
from tests.support.isolate import CHECKOUT, report

USER, UID = "fleet", 1000
RUNTIME = Path(f"/run/user/{UID}")
CGROUPS = Path("/sys/fs/cgroup")
MANAGER_CGROUP = f"user.slice/user-{UID}.slice/user@{UID}.service"
BARE_PATH = "/usr/local/bin:/usr/bin:/bin"
UTS_AND_IPC_NAMESPACES = 0x04000000 | 0x08000000
SSHD_CONFIG = f"""\
HostKey /etc/ssh/host_key
PidFile none
UsePAM no
StrictModes no
PasswordAuthentication no
KbdInteractiveAuthentication no
SetEnv PATH={BARE_PATH}
Subsystem sftp internal-sftp
"""


class Settings(NamedTuple):
    """Describes the machine to start."""

    name: str
    cgroup_name: str
    # The user's home folder as the test sees it, and as the machine sees it.
    folder: str
    home: str
    # A folder that becomes /etc/ssh. The machine runs sshd if the folder has a `host_key`.
    ssh_folder: str
    hosts_file: str
    machine_id: str
    model_port: int


def main(settings):
    test = socket.socket(fileno=0)
    socket.sethostname(settings.name)
    mount_files(settings)
    # The test connects the network while this waits, and serves the scripted model on the listener.
    with socket.create_server(("127.0.0.1", settings.model_port), backlog=128) as listener:
        socket.send_fds(test, [b"listening"], [listener.fileno()])
    test.recv(16)
    threading.Thread(target=exit_with_test, args=[test], daemon=True).start()
    for cgroup in (MANAGER_CGROUP, "system.slice/ssh.service", "session.scope"):
        (CGROUPS / cgroup).mkdir(parents=True)
    # As on a real host, the user cannot make a cgroup at the top.
    CGROUPS.chmod(0o555)
    (CGROUPS / "cgroup.subtree_control").chmod(0o444)
    collect_output_of_units()
    start_manager(settings.home)
    if os.path.exists("/etc/ssh/host_key"):
        start_sshd()
    test.send(b"ready")
    while True:
        os.wait()


def exit_with_test(test):
    """End the machine when the test's process closes its end of the socket."""
    with contextlib.suppress(OSError):
        test.recv(16)
    os._exit(0)


def mount_files(settings):
    """Give the machine its own home folder, temporary folders and account, and hide those of every other machine."""
    own_folders = {settings.home: settings.folder, "/etc/ssh": settings.ssh_folder}
    handles = {target: os.open(source, os.O_PATH) for target, source in own_folders.items()}
    needed = {CHECKOUT, Path(sys.base_prefix).resolve(), (CHECKOUT / ".tools").resolve()}
    for folder in map(Path, ("/home", "/run", "/tmp", "/var/tmp", "/dev/shm")):
        if folder.is_dir():
            namespaces.cover(folder, needed)
    for target, handle in handles.items():
        namespaces.bind(Path(f"/proc/self/fd/{handle}"), Path(target))
        os.close(handle)
    # A system manager would have made these. Without the last two, sandboxed units fail with status 226.
    for name in ("system", "journal", "unit-root", "mount-rootfs"):
        Path("/run/systemd", name).mkdir(parents=True)
    RUNTIME.mkdir(mode=0o700, parents=True)
    nobody = "nobody:x:65534:65534::/nonexistent:/bin/false"
    files = {
        "passwd": f"root:x:0:0::/root:/bin/bash\n{USER}:x:{UID}:{UID}::{settings.home}:/bin/bash\n{nobody}\n",
        # If the group `tty` existed, sshd would try to give each terminal to it, and fail.
        "group": f"root:x:0:\n{USER}:x:{UID}:\nnogroup:x:65534:\n",
        "hosts": settings.hosts_file,
        "machine-id": f"{settings.machine_id}\n",
    }
    for name, text in files.items():
        if Path("/etc", name).exists():
            Path("/run/systemd", name).write_text(text)
            namespaces.bind(Path("/run/systemd", name), Path("/etc", name))
    if os.path.exists("/etc/ssh/host_key"):
        namespaces.mount("devpts", "/dev/pts", "devpts", options="ptmxmode=666")


def collect_output_of_units():
    """Listen in place of the journal, and copy what each unit prints to the machine's log."""
    listener = socket.socket(socket.AF_UNIX)
    listener.bind("/run/systemd/journal/stdout")
    listener.listen(128)

    def copy(connection):
        with connection, connection.makefile("rb") as stream:
            # A stream starts with seven lines of settings, of which the first is the program's name.
            program, *_ = (stream.readline().strip() for _ in range(7))
            for line in stream:
                os.write(2, program + b": " + line)

    def accept():
        while True:
            threading.Thread(target=copy, args=[listener.accept()[0]], daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()


def start(command, cgroup, env):
    """Start a program in one of the machine's cgroups. The program has no capabilities, since its user is not root."""
    join = f'echo 0 >{CGROUPS / cgroup}/cgroup.procs && exec "$@"'
    return subprocess.Popen(["/bin/sh", "-c", join, "sh", *command], env=env, cwd="/", stdin=subprocess.DEVNULL)


def start_manager(home):
    """Start the user's manager, which starts the user's enabled units as it does for a user who lingers."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify:
        notify.bind("/run/systemd/notify")
        env = {"HOME": home, "USER": USER, "LOGNAME": USER, "PATH": BARE_PATH, "XDG_RUNTIME_DIR": str(RUNTIME)}
        env |= {"SYSTEMD_GENERATOR_PATH": "", "SYSTEMD_ENVIRONMENT_GENERATOR_PATH": ""}
        command = [systemd_program(), "--user", "--log-target=console"]
        start(command, MANAGER_CGROUP, {**env, "NOTIFY_SOCKET": notify.getsockname()})
        notify.settimeout(100)
        while b"READY=1" not in notify.recv(2**16):
            pass


def start_sshd():
    """Start sshd on the usual port, and wait until it listens."""
    Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").write_text("22")
    Path("/etc/ssh/sshd_config").write_text(SSHD_CONFIG)
    sshd = start(["/usr/sbin/sshd", "-D", "-e"], "system.slice/ssh.service", {})
    while " 00000000:0016 " not in Path("/proc/net/tcp").read_text():
        with contextlib.suppress(subprocess.TimeoutExpired):
            raise RuntimeError(f"sshd exited with status {sshd.wait(0.01)}")


if __name__ == "__main__":
    given = Settings(*json.loads(sys.argv[1]))
    more_namespaces = namespaces.NETWORK | UTS_AND_IPC_NAMESPACES
    sys.exit(namespaces.contain(given.cgroup_name, lambda: main(given), report, more_namespaces))
