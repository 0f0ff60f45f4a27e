"""What the shim asks of the kernel, and the standard library has no call for."""

from __future__ import annotations

import ctypes
import os

_PR_SET_DUMPABLE = 4
_NEW_USER_AND_MOUNT_NAMESPACES = 0x10000000 | 0x00020000
_NO_SUID_NO_EXEC = 0x2 | 0x8
_BIND = 0x1000

_libc = ctypes.CDLL(None, use_errno=True)


def become_untraceable() -> None:
    """The agent has our uid. This keeps it from tracing us, and from our memory, descriptors and log."""
    _check(_libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0))


def make_private_terminals() -> None:
    """Give the sandbox pseudo-terminals of its own, in place of the user's, which it hides.

    systemd can't: in a user unit, the /dev/ptmx that PrivateDevices binds in does not open. The mounts that
    the new namespace inherits are locked, and our children lose its capabilities when they exec.
    """
    uid, gid = os.getuid(), os.getgid()
    if uid == 0:
        raise PermissionError("root would keep the capabilities")
    _check(_libc.unshare(_NEW_USER_AND_MOUNT_NAMESPACES))
    for name, text in (("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1")):
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    _check(_libc.mount(b"devpts", b"/dev/pts", b"devpts", _NO_SUID_NO_EXEC, b"newinstance,ptmxmode=0666"))
    if not os.path.islink("/dev/ptmx"):
        _check(_libc.mount(b"/dev/pts/ptmx", b"/dev/ptmx", None, _BIND, None))


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
