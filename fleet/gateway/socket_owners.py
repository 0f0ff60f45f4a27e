"""Asks the kernel whether a connection to a run's port comes from one of that run's own processes."""

from __future__ import annotations

import socket
import struct

_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_INET_DIAG_CGROUP_ID = 21
_NLM_F_REQUEST = 1
_ANY = 0xFFFFFFFF
# An answer has a netlink header and an `inet_diag_msg`, and then its attributes.
_HEADER = struct.Struct("=IHHII")
_UID_OFFSET = _HEADER.size + 64
_ATTRIBUTES_OFFSET = _HEADER.size + 72

Address = tuple[str, int]


def is_from_the_run(listening: Address, client: Address) -> bool:
    """Return whether the two ends of a loopback connection belong to the same user and the same cgroup.

    The accepted end keeps the cgroup of the shim that made the listener. The result is False if the kernel cannot
    tell, as one before Linux 5.8 cannot.
    """
    try:
        owner = _owner(client, listening)
        return owner is not None and owner == _owner(listening, client)
    except OSError:
        return False


def _owner(local: Address, remote: Address) -> tuple[int, bytes] | None:
    """Return the uid and the cgroup's id of the TCP socket that has these two addresses."""
    ends = struct.pack("!HH16s16s", local[1], remote[1], socket.inet_aton(local[0]), socket.inet_aton(remote[0]))
    request = struct.pack("=BBxxI36sIII", socket.AF_INET, socket.IPPROTO_TCP, _ANY, ends, 0, _ANY, _ANY)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(_HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0) + request)
        answer = kernel.recv(8192)
    if _HEADER.unpack_from(answer)[1] != _SOCK_DIAG_BY_FAMILY:
        return None
    offset = _ATTRIBUTES_OFFSET
    while offset < len(answer):
        length, kind = struct.unpack_from("=HH", answer, offset)
        if kind == _INET_DIAG_CGROUP_ID:
            return struct.unpack_from("=I", answer, _UID_OFFSET)[0], answer[offset + 4 : offset + length]
        offset += (length + 3) & ~3
    return None
