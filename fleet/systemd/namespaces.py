"""Boots a real `systemd --user` on a machine that has none.

The manager runs without capabilities, in user, PID, mount and cgroup namespaces of its own, so that
nothing it does can act on the machine. When PID 1 of those namespaces exits, every process in them ends.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from fleet import system_programs
from fleet.errors import ErrorCode, FleetError
from fleet.systemd import cgroups
from fleet.systemd.diagnosis import INSTALL_SYSTEMD, namespace_fix
from fleet.systemd.locate import systemd_program

NETWORK = 0x40000000
_USER_PID_MOUNT_CGROUP = 0x10000000 | 0x20000000 | 0x00020000 | 0x02000000
_RECURSIVE_BIND = 0x4000 | 0x1000
_RECURSIVE_PRIVATE = 0x4000 | 0x40000
_NO_SUID_DEV_EXEC = 0x2 | 0x4 | 0x8
_PR_SET_PDEATHSIG = 1
# Root appears as this user inside, because some harnesses refuse to work unattended as uid 0.
_STAND_IN_FOR_ROOT = 1000

_libc = ctypes.CDLL(None, use_errno=True)

Report = Callable[[FleetError], None]


def contain(name: str, init: Callable[[], int], report: Report, more_namespaces: int = 0) -> int:
    """Run `init` as PID 1 of new namespaces, in a new cgroup, and return its status after every process ends."""
    cgroup = cgroups.folder(cgroups.of_process("self")) / name
    try:
        cgroup.mkdir()
    except OSError as error:
        raise FleetError(
            ErrorCode.NO_CGROUPS,
            f"cannot make a cgroup for a private systemd at {cgroup}: {error.strerror}",
            "run where the cgroup v2 tree is writable: Podman with --systemd=always, "
            "Docker with --privileged, or a cgroup that is delegated to this user",
        ) from error

    def as_pid_one() -> int:
        _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        mount("none", "/", None, _RECURSIVE_PRIVATE)
        mount("proc", "/proc", "proc", _NO_SUID_DEV_EXEC)
        # Through a tmpfs, because the kernel refuses to mount a file system directly on itself.
        mount("tmpfs", "/sys/fs/cgroup", "tmpfs")
        mount("cgroup2", "/sys/fs/cgroup", "cgroup2", _NO_SUID_DEV_EXEC)
        _join(Path("/sys/fs/cgroup/init.scope"))
        return init()

    def in_namespaces() -> int:
        _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        _join(cgroup)
        _unshare(_USER_PID_MOUNT_CGROUP | more_namespaces)
        return _wait(_fork(as_pid_one, report))

    try:
        return _wait(_fork(in_namespaces, report))
    finally:
        for folder, _, _ in os.walk(cgroup, topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(folder)


def cover(folder: Path, keep: Iterable[Path]) -> None:
    """Hide a folder under an empty tmpfs, except for the paths in `keep`."""
    kept = sorted(path for path in keep if path.is_relative_to(folder))
    links = {path: os.readlink(path) for path in kept if path.is_symlink()}
    handles = {path: os.open(path, os.O_PATH) for path in kept if path not in links}
    mount("tmpfs", folder, "tmpfs", options="mode=755")
    for path, target in links.items():
        path.symlink_to(target)
    for path, handle in handles.items():
        bind(Path(f"/proc/self/fd/{handle}"), path)
        os.close(handle)


def boot_manager(home: Path, shared_runtime: Path | None, env: Mapping[str, str]) -> subprocess.Popen[bytes]:
    """Make the namespaces look booted, and start the manager. This runs as PID 1, and returns once that is ready."""
    binary = systemd_program()
    if binary is None:
        raise FleetError(ErrorCode.NO_SYSTEMD, "cannot start a private systemd: it is not installed", INSTALL_SYSTEMD)
    uid = os.getuid()
    runtime = Path(f"/run/user/{uid}")
    cover(Path("/run"), (path for path in Path("/run").iterdir() if path.name not in ("user", "systemd")))
    # A system manager would have made these. Without the last two, sandboxed units fail with status 226.
    for name in ("system", "journal", "unit-root", "mount-rootfs"):
        Path("/run/systemd", name).mkdir(parents=True)
    runtime.mkdir(mode=0o700, parents=True)
    if shared_runtime:
        bind(shared_runtime, runtime)
    _ensure_account(uid, home)

    # Where there is no journal, the manager would write its log to the machine's own console.
    for device in filter(Path.exists, (Path("/dev/console"), Path("/dev/kmsg"))):
        bind(Path(os.devnull), device)

    logged = []
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify:
        # Until it is ready this is its journal too, so that a failure can quote its log.
        notify.bind("/run/systemd/journal/socket")
        manager = subprocess.Popen(
            [binary, "--user", "--log-target=journal"],
            env={
                **env,
                "HOME": str(home),
                "PATH": ":".join(system_programs.FOLDERS),
                "NOTIFY_SOCKET": notify.getsockname(),
                "XDG_RUNTIME_DIR": str(runtime),
                # The user's own units belong to their own manager, and must not start here.
                "XDG_CONFIG_HOME": str(runtime / "config"),
                "XDG_DATA_HOME": str(runtime / "data"),
            },
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            preexec_fn=lambda: _join(Path(f"/sys/fs/cgroup/user.slice/user-{uid}.slice/user@{uid}.service")),
        )
        exited = os.pidfd_open(manager.pid)
        while notify.fileno() in select.select([notify.fileno(), exited], [], [], 60)[0]:
            fields = notify.recv(2**16).decode(errors="replace").splitlines()
            if "READY=1" in fields:
                return manager
            logged += [field.removeprefix("MESSAGE=") for field in fields if field.startswith("MESSAGE=")]
    raise FleetError(ErrorCode.NO_SYSTEMD, "\n".join(["the private systemd did not become ready", *logged[-10:]]))


def reap_until(pid: int) -> int:
    """Collect orphans, as PID 1 must, until this child exits, and return its status."""
    while True:
        exited, status = os.wait()
        if exited == pid:
            return _exit_status(status)


def _ensure_account(uid: int, home: Path) -> None:
    """Give this uid an account with this home, since D-Bus and many tools refuse a uid that has none."""
    accounts = Path("/etc/passwd").read_text().splitlines()
    others = [line for line in accounts if line.split(":")[2:3] != [str(uid)]]
    stand_in = Path("/run/systemd/passwd")
    own = [line.split(":") for line in accounts if line not in others]
    if own and own[0][5] == str(home):
        return
    stand_in.write_text("\n".join([*others, f"fleet:x:{uid}:{os.getgid()}::{home}:{system_programs.bash()}\n"]))
    bind(stand_in, Path("/etc/passwd"))


def _unshare(namespaces: int) -> None:
    uid, gid = os.getuid(), os.getgid()
    if _libc.unshare(namespaces):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), "unshare")
    # Neither id is 0 inside, so each program that PID 1 starts loses all capabilities at its exec.
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{uid or _STAND_IN_FOR_ROOT} {uid} 1")
    Path("/proc/self/gid_map").write_text(f"{gid or _STAND_IN_FOR_ROOT} {gid} 1")


def _join(cgroup: Path) -> None:
    cgroup.mkdir(parents=True, exist_ok=True)
    (cgroup / "cgroup.procs").write_text("0")


def bind(source: Path, target: Path) -> None:
    """Mount a file or a folder at another path too, and make that path if it is missing."""
    if source.is_dir():
        target.mkdir(parents=True, exist_ok=True)
    elif not target.exists():
        target.touch()
    mount(str(source), target, None, _RECURSIVE_BIND)


def mount(source: str, target: str | Path, kind: str | None, flags: int = 0, options: str = "") -> None:
    """Call mount(2), and raise its error."""
    kind_bytes = kind.encode() if kind else None
    if _libc.mount(os.fsencode(source), os.fsencode(target), kind_bytes, flags, options.encode() or None):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), f"mount {target}")


def _fork(main: Callable[[], int], report: Report) -> int:
    """Run `main` in a child process, which reports any error, and return the PID of that child."""
    if pid := os.fork():
        return pid
    status = 1
    try:
        status = main()
    except FleetError as error:
        report(error)
    except OSError as error:
        fix = namespace_fix(os.path.realpath(sys.executable))
        report(FleetError(ErrorCode.NO_NAMESPACES, f"cannot make the namespaces for a private systemd: {error}", fix))
    except Exception as error:  # A child must never return into its parent's code.
        report(FleetError(ErrorCode.INTERNAL, f"cannot start a private systemd: {error!r}"))
    finally:
        os._exit(status)


def _wait(pid: int) -> int:
    return _exit_status(os.waitpid(pid, 0)[1])


def _exit_status(wait_status: int) -> int:
    code = os.waitstatus_to_exitcode(wait_status)
    return code if code >= 0 else 128 - code
