"""What the shim asks of the kernel, and the standard library has no call for."""

from __future__ import annotations

import ctypes
import os

_PR_SET_DUMPABLE = 4
_NEW_USER_AND_MOUNT_NAMESPACES = 0x10000000 | 0x00020000
_NO_SUID_NO_EXEC = 0x2 | 0x8
_RECURSIVE_BIND = 0x4000 | 0x1000
_REMOUNT_BIND_READ_ONLY = 0x20 | 0x1000 | 0x1

_libc = ctypes.CDLL(None, use_errno=True)


def become_untraceable() -> None:
    """The agent has our uid. This keeps it from tracing us, and from our memory, descriptors and log."""
    _check(_libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0))


def gain_the_right_to_mount() -> None:
    """The mounts that the new namespace inherits are locked, and our children lose its capabilities when they exec."""
    uid, gid = os.getuid(), os.getgid()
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
    """If the target is a link, this covers the link itself, and not what it leads to."""
    handle = os.open(target, os.O_PATH | os.O_NOFOLLOW)
    try:
        _check(_libc.mount(os.fsencode(source), b"/proc/self/fd/%d" % handle, None, _RECURSIVE_BIND, None))
    finally:
        os.close(handle)


def make_read_only(folder: str) -> None:
    bind(folder, folder)
    locked = os.statvfs(folder).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
    _check(_libc.mount(None, os.fsencode(folder), None, _REMOUNT_BIND_READ_ONLY | locked, None))


def system_call(*arguments: object) -> int:
    return _check(_libc.syscall(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)))


def _check(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
