"""Applies Landlock, with which a process gives up rights for itself and its children. See landlock(7)."""

from __future__ import annotations

import contextlib
import ctypes
import os
import struct

from fleet.shim.kernel import system_call

# This is the first version that can keep signals and abstract sockets inside the sandbox.
SCOPES_ABI = 6

# The numbers of the system calls.
_CREATE_RULESET = 444
_ADD_RULE = 445
_RESTRICT_SELF = 446

_EXECUTE = 1 << 0
_WRITE_FILE = 1 << 1
_READ_FILE = 1 << 2
_READ_DIR = 1 << 3
_TRUNCATE = 1 << 14
_FOR_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_ABSTRACT_SOCKETS_AND_SIGNALS = 0b11


def abi_version(at_most: int | None) -> int:
    """Return the kernel's version of Landlock, or `at_most` if that is lower. It is 0 if there is no Landlock."""
    try:
        version = system_call(_CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0
    return version if at_most is None else min(version, at_most)


def restrict(version: int, paths: tuple[list[str], list[str]] | None) -> None:
    """Use Landlock to block signals and abstract sockets outside the sandbox, and access to files outside `paths`.

    Without `paths`, files are left alone. Any rule on files forbids mounts, and so would break a tool's own sandbox.
    """
    file_rights = _restricted_file_rights(version) if paths and version else 0
    scopes = _ABSTRACT_SOCKETS_AND_SIGNALS if version >= SCOPES_ABI else 0
    if not file_rights and not scopes:
        return
    attributes = struct.pack("3Q", file_rights, 0, scopes)
    ruleset = system_call(_CREATE_RULESET, ctypes.create_string_buffer(attributes), len(attributes), 0)
    if paths:
        readable, writable = paths
        for path in readable:
            _allow(ruleset, path, _EXECUTE | _READ_FILE)
        for path in writable:
            _allow(ruleset, path, file_rights)
    system_call(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _restricted_file_rights(version: int) -> int:
    """Return the rights on files that we restrict. Version 1 has 13 of them, and versions 2 and 3 each add one."""
    count = min(12 + version, 15)
    # Listing stays free, because Node and Bun list each folder above their own.
    return ((1 << count) - 1) & ~_READ_DIR


def _allow(ruleset: int, path: str, rights: int) -> None:
    with contextlib.suppress(OSError):  # The path is gone, or is not ours to open. Without a rule it is denied.
        handle = os.open(path, os.O_PATH)
        rule = struct.pack("=Qi", rights if os.path.isdir(path) else rights & _FOR_FILES, handle)
        system_call(_ADD_RULE, ruleset, 1, ctypes.create_string_buffer(rule), 0)
        os.close(handle)
