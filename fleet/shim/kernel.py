"""Makes the system calls that the shim needs and the standard library lacks."""

from __future__ import annotations

import ctypes
import os
import time

_PR_SET_DUMPABLE = 4
_NEW_USER_AND_MOUNT_NAMESPACES = 0x10000000 | 0x00020000
_NO_SUID_NO_EXEC = 0x2 | 0x8
_RECURSIVE_BIND = 0x4000 | 0x1000
_REMOUNT_BIND_READ_ONLY = 0x20 | 0x1000 | 0x1
_ABSOLUTE_TIME = 1

_libc = ctypes.CDLL(None, use_errno=True)


def become_untraceable() -> None:
    """Keep the agent, which has our uid, from tracing the shim and from reading its memory, descriptors and log."""
    _check(_libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0))


def enter_mount_namespace() -> None:
    """Enter new user and mount namespaces, in which the shim may mount.

    This does not weaken the sandbox: the inherited mounts are locked, and children lose the capabilities when they
    exec.
    """
    uid = os.getuid()
    gid = os.getgid()
    if uid == 0:
        raise PermissionError("root would keep the capabilities")
    _check(_libc.unshare(_NEW_USER_AND_MOUNT_NAMESPACES))
    for name, text in (("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1")):
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)


def make_private_terminals() -> None:
    """Give the sandbox pseudo-terminals of its own, in place of the user's, which it hides.

    systemd can't: in a user unit, the /dev/ptmx that PrivateDevices binds in does not open.
    """
    _check(_libc.mount(b"devpts", b"/dev/pts", b"devpts", _NO_SUID_NO_EXEC, b"newinstance,ptmxmode=0666"))
    if not os.path.islink("/dev/ptmx"):
        bind("/dev/pts/ptmx", "/dev/ptmx")


def bind(source: str, target: str) -> None:
    """Mount `source` over `target`. If the target is a link, this covers the link itself, and not what it leads to."""
    handle = os.open(target, os.O_PATH | os.O_NOFOLLOW)
    try:
        _check(_libc.mount(os.fsencode(source), b"/proc/self/fd/%d" % handle, None, _RECURSIVE_BIND, None))
    finally:
        os.close(handle)


def make_read_only(folder: str) -> None:
    """Mount a folder over itself, read-only."""
    bind(folder, folder)
    # The kernel refuses a remount that would clear one of these flags.
    locked = os.statvfs(folder).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
    _check(_libc.mount(None, os.fsencode(folder), None, _REMOUNT_BIND_READ_ONLY | locked, None))


class BootTimer:
    """Has the kernel send this process a signal at a given time since boot, which includes time spent suspended."""

    def __init__(self, signal_number: int) -> None:
        # Before glibc 2.34, the timer functions were in a library of their own.
        self._library = _libc if hasattr(_libc, "timer_create") else ctypes.CDLL("librt.so.1", use_errno=True)
        self._id = ctypes.c_void_p()
        # This is a `struct sigevent`. The signal's number follows a pointer, and zeros ask for a plain signal.
        event = (ctypes.c_int * 16)()
        event[ctypes.sizeof(ctypes.c_void_p) // ctypes.sizeof(ctypes.c_int)] = signal_number
        _check(self._library.timer_create(time.CLOCK_BOOTTIME, event, ctypes.byref(self._id)))

    def set(self, seconds_since_boot: float) -> None:
        """Set the time of the signal, in place of any earlier time."""
        once = (ctypes.c_long * 4)(0, 0, int(seconds_since_boot), int(seconds_since_boot % 1 * 1e9))
        _check(self._library.timer_settime(self._id, _ABSOLUTE_TIME, once, None))


def system_call(*arguments: object) -> int:
    """Make a system call, whose number is the first argument. Raise `OSError` if it fails."""
    converted = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    return _check(_libc.syscall(*converted))


def _check(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
