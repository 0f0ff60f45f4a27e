"""Landlock, with which a process gives up rights for itself and its children. See landlock(7)."""

from __future__ import annotations

import contextlib
import ctypes
import os
import struct

from fleet.shim.kernel import system_call

SCOPES_ABI = 6
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE = 1 << 0, 1 << 1, 1 << 2, 1 << 3, 1 << 14
_FOR_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_ABSTRACT_SOCKETS_AND_SIGNALS = 0b11


def abi(at_most: int | None) -> int:
    try:
        version = system_call(_CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0
    return version if at_most is None else min(version, at_most)


def restrict(version: int, paths: tuple[list[str], list[str]] | None) -> None:
    """`paths` are all that may be read, and written. A rule on files forbids mounts, and so a tool's own sandbox."""
    # Listing stays free: Node and Bun list each folder above their own.
    on_files = ((1 << min(12 + version, 15)) - 1) & ~_READ_DIR if paths and version else 0
    scopes = _ABSTRACT_SOCKETS_AND_SIGNALS if version >= SCOPES_ABI else 0
    if not on_files and not scopes:
        return
    ruleset = system_call(_CREATE_RULESET, ctypes.create_string_buffer(struct.pack("3Q", on_files, 0, scopes)), 24, 0)
    for listed, rights in zip(paths or (), (_EXECUTE | _READ_FILE, on_files), strict=False):
        for path in listed:
            with contextlib.suppress(OSError):  # Gone since, or not ours to open. Without a rule it is denied.
                handle = os.open(path, os.O_PATH)
                rule = struct.pack("=Qi", rights if os.path.isdir(path) else rights & _FOR_FILES, handle)
                system_call(_ADD_RULE, ruleset, 1, ctypes.create_string_buffer(rule), 0)
                os.close(handle)
    system_call(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
