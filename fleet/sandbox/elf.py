"""Reads where a compiled program looks for its loader and its shared libraries. See elf(5) and ld.so(8)."""

from __future__ import annotations

import os
import struct
from typing import NamedTuple

MAGIC = b"\x7fELF"
_LOADED, _DYNAMIC, _INTERPRETER = 1, 2, 3
_NEEDED, _STRINGS, _RPATH, _RUNPATH = 1, 5, 15, 29
# This bounds each read, since a damaged file can claim any size.
_MAX_BYTES = 2**16
_MAX_STRING = 4096


class Linkage(NamedTuple):
    """Describes how a program or a library is linked."""

    loader: str | None
    # The folders of its RUNPATH, which may contain $ORIGIN, and the names of the libraries that it needs.
    folders: list[str]
    libraries: list[str]


class _Segment(NamedTuple):
    """Describes one entry of a file's program headers."""

    kind: int
    offset: int
    address: int
    size: int


def linkage(handle: int) -> Linkage:
    """Return the loader and libraries that an open ELF file needs. A damaged file is treated as needing nothing."""
    try:
        return _read(handle)
    except (OSError, OverflowError, struct.error):
        return Linkage(None, [], [])


def _read(handle: int) -> Linkage:
    header = os.pread(handle, 64, 0)
    order = "<" if header[5:6] == b"\1" else ">"
    if header[4:5] == b"\2":
        table_format, segment_format, entry_format = "32xQ14xHH", "I4xQQ8xQ", "qQ"
    else:
        table_format, segment_format, entry_format = "28xI10xHH", "III4xI", "iI"
    start, entry_size, count = struct.unpack_from(order + table_format, header)
    table = os.pread(handle, min(entry_size * count, _MAX_BYTES), start)
    segments = [_Segment(*struct.unpack_from(order + segment_format, table, n * entry_size)) for n in range(count)]

    def string_at(offset: int) -> str:
        return os.fsdecode(os.pread(handle, _MAX_STRING, offset).partition(b"\0")[0])

    loader = next((string_at(each.offset) for each in segments if each.kind == _INTERPRETER), None)
    dynamic_segments = [each for each in segments if each.kind == _DYNAMIC]
    dynamic = b"".join(os.pread(handle, min(each.size, _MAX_BYTES), each.offset) for each in dynamic_segments)
    entries = list(struct.iter_unpack(order + entry_format, dynamic))
    # The table of strings is given by its address in memory.
    address = dict(entries).get(_STRINGS, -1)
    loaded_segments = [each for each in segments if each.kind == _LOADED]
    holder = next((each for each in loaded_segments if each.address <= address < each.address + each.size), None)
    if holder is None:
        return Linkage(loader, [], [])
    strings = address - holder.address + holder.offset
    search_paths = [string_at(strings + value) for tag, value in entries if tag in (_RPATH, _RUNPATH)]
    folders = [folder for search_path in search_paths for folder in search_path.split(":")]
    return Linkage(loader, folders, [string_at(strings + value) for tag, value in entries if tag == _NEEDED])
