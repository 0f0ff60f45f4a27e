"""Packs the files of a worker's folder into a stream, and unpacks such a stream.

A worker can write to the folder while it is packed, and a host may send anything. Packing therefore follows no link
and reads only regular files. Unpacking makes only regular files, below one new folder. Both have limits.
"""

from __future__ import annotations

import contextlib
import gzip
import hashlib
import io
import os
import stat
import tarfile
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO, Annotated, NamedTuple

from pydantic import BaseModel, Field

from fleet.errors import ErrorCode, FleetError
from fleet.hosts import sqlite_copy

_MOST_FILES = 5000
_MOST_ENTRIES_VISITED = 50_000
_MOST_DEPTH = 16
_MOST_NAMED = 5
# The archive needs at most this much for each file's header and padding.
_BYTES_PER_HEADER = 8192
# A harness may write the end of a turn to its files a moment after it has announced that end.
_QUIET_SECONDS = 0.25
_MOST_WAITS = 8
_NO_LINK = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_CLOEXEC


class Selection(BaseModel):
    """Says which files of a folder are packed."""

    # These are globs for files and folders, relative to the packed folder.
    patterns: list[str]
    most_bytes: int
    # A harness's files are of use only together, and it may be writing them. Other files are independent.
    is_conversation: bool
    # The stamp of the files that the receiver has already.
    known_stamp: str = ""


class Packed(BaseModel):
    """Describes the files that were packed."""

    # This changes whenever a file does. If it equals the known stamp, nothing was written to the stream.
    stamp: Annotated[str, Field(max_length=64)]
    # The first few of the files that were left out, because they are over a limit or cannot be read.
    left_out: Annotated[list[Annotated[str, Field(max_length=200)]], Field(max_length=_MOST_NAMED)] = []


class _File(NamedTuple):
    size: int
    modified: int
    is_executable: bool


def pack(folder: Path, selection: Selection, stream: IO[bytes], without_secrets: Callable[[bytes], bytes]) -> Packed:
    """Write a folder's selected files to a stream as a compressed tar file, unless the receiver has them already."""
    files, left_out = _list_when_quiet(folder, selection)
    stamp = hashlib.sha256(ascii(sorted(files.items())).encode()).hexdigest()
    if stamp == selection.known_stamp:
        return Packed(stamp=stamp)
    room = selection.most_bytes
    with (
        gzip.GzipFile(fileobj=stream, mode="wb", compresslevel=1) as compressed,
        tarfile.open(fileobj=compressed, mode="w|") as archive,
    ):
        # The smallest files come first, so that one large file does not keep the others out.
        for count, name in enumerate(sorted(files, key=lambda name: files[name].size)):
            if selection.is_conversation and sqlite_copy.belongs_to_database(name, files):
                continue
            try:
                content = _content(folder, name, selection, most_bytes=room if count < _MOST_FILES else -1)
            except FileNotFoundError:
                continue  # The worker has deleted the file meanwhile.
            except OSError as error:
                if selection.is_conversation:
                    raise FleetError(ErrorCode.BAD_PATH, f"cannot read {name[:200]!r}: {error.strerror}") from None
                left_out.append(name)
                continue
            room -= len(content)
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            entry.mode = 0o700 if files[name].is_executable else 0o600
            archive.addfile(entry, io.BytesIO(without_secrets(content)))
    names = [name.encode(errors="replace").decode()[:200] for name in left_out[:_MOST_NAMED]]
    return Packed(stamp=stamp, left_out=names)


def unpack(stream: io.BufferedReader, folder: Path, most_bytes: int, patterns: Sequence[str] = ("*",)) -> bool:
    """Make a new folder with the files of an archive, and return True. Return False if the stream is empty.

    A file that `patterns` do not select is an error. The files are on the disk when this returns. After an error, the
    caller deletes the folder.
    """
    if not stream.peek(1):
        return False
    folder.mkdir(mode=0o700, parents=True)
    source = _LimitedReader(gzip.GzipFile(fileobj=stream, mode="rb"), most_bytes + _MOST_FILES * _BYTES_PER_HEADER)
    try:
        with tarfile.open(fileobj=source, mode="r|") as archive:
            for count, entry in enumerate(archive):
                most_bytes -= entry.size
                if most_bytes < 0 or count >= _MOST_FILES:
                    raise ValueError("it is over the limit on size or on the number of files")
                if not _is_selected(entry.name, patterns):
                    raise ValueError(f"{entry.name!r} was not asked for")
                _extract(archive, entry, folder)
        while source.read(2**16):  # Only the end of the stream shows that it was not cut.
            pass
    except (tarfile.TarError, zlib.error, EOFError, ValueError, OSError, RecursionError) as error:
        raise FleetError(ErrorCode.BAD_PATH, f"cannot unpack the archive: {str(error)[:200]}") from None
    return True


def _extract(archive: tarfile.TarFile, entry: tarfile.TarInfo, folder: Path) -> None:
    parts = entry.name.split("/")
    is_plain = entry.isreg() and not entry.issparse() and entry.size >= 0
    if not is_plain or {"", ".", ".."} & set(parts) or len(parts) > _MOST_DEPTH + 1:
        raise ValueError(f"{entry.name!r} is not a regular file inside the folder")
    target = folder.joinpath(*parts)
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    content = archive.extractfile(entry)
    assert content
    with target.open("xb") as file:
        os.fchmod(file.fileno(), 0o700 if entry.mode & stat.S_IXUSR else 0o600)
        while block := content.read(2**20):
            file.write(block)
        file.flush()
        os.fsync(file.fileno())


class _LimitedReader(io.RawIOBase):
    """Reads a decompressed stream up to a limit, since `tarfile` would keep a header of any size in memory."""

    def __init__(self, source: gzip.GzipFile, most_bytes: int) -> None:
        self._source = source
        self._room = most_bytes

    def read(self, size: int = -1) -> bytes:
        block = self._source.read(size)
        self._room -= len(block)
        if self._room < 0:
            raise ValueError("it is over the limit on size")
        return block


def _list_when_quiet(folder: Path, selection: Selection) -> tuple[dict[str, _File], list[str]]:
    """List the selected files. For a conversation, first wait a little while for the harness to stop writing them."""
    listing = _list(folder, selection.patterns)
    for _ in range(_MOST_WAITS if selection.is_conversation else 0):
        time.sleep(_QUIET_SECONDS)
        before, listing = listing, _list(folder, selection.patterns)
        if before == listing:
            break
    if selection.is_conversation and listing[1]:
        raise FleetError(ErrorCode.TOO_LARGE, f"cannot read all of {listing[1][0][:200]!r}")
    return listing


def _list(folder: Path, patterns: Sequence[str]) -> tuple[dict[str, _File], list[str]]:
    """Return the selected regular files by their relative paths, and the folders that could not be searched."""
    files: dict[str, _File] = {}
    unsearched: list[str] = []
    pending = [""]
    visited = 0
    while pending:
        parent = pending.pop()
        try:
            with _opened(folder, parent) as descriptor, os.scandir(descriptor) as entries:
                for entry in entries:
                    visited += 1
                    if visited > _MOST_ENTRIES_VISITED:
                        return files, [*unsearched, parent or "."]
                    name = f"{parent}/{entry.name}".removeprefix("/")
                    is_selected = _is_selected(name, patterns)
                    if entry.is_dir(follow_symlinks=False):
                        if is_selected or any(each.startswith(f"{name}/") for each in patterns):
                            (pending if name.count("/") < _MOST_DEPTH else unsearched).append(name)
                    elif is_selected and entry.is_file(follow_symlinks=False):
                        with contextlib.suppress(FileNotFoundError):
                            facts = entry.stat(follow_symlinks=False)
                            files[name] = _File(facts.st_size, facts.st_mtime_ns, bool(facts.st_mode & stat.S_IXUSR))
        except FileNotFoundError:
            continue
        except OSError:
            unsearched.append(parent or ".")
    return files, unsearched


def _is_selected(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, each) or fnmatchcase(name, f"{each}/*") for each in patterns)


def _content(folder: Path, name: str, selection: Selection, *, most_bytes: int) -> bytes:
    """Return a file's content. Of a harness's files, return a state that the harness can go on from."""

    def read(suffix: str = "") -> bytes:
        with _opened(folder, name + suffix) as descriptor, open(descriptor, "rb", closefd=False) as file:
            facts = os.fstat(descriptor)
            if not stat.S_ISREG(facts.st_mode):
                raise FileNotFoundError(name)
            if facts.st_size > most_bytes:
                raise OSError(0, f"the files are over the limit of {selection.most_bytes / 2**20:g} MB, or too many")
            return file.read(facts.st_size)

    content = read()
    if not selection.is_conversation:
        return content
    if content.startswith(sqlite_copy.HEADER):
        return sqlite_copy.consistent_copy(read, most_bytes)
    if name.endswith(".jsonl"):  # The harness may be in the middle of appending a line.
        return content[: content.rfind(b"\n") + 1]
    return content


@contextlib.contextmanager
def _opened(folder: Path, name: str) -> Iterator[int]:
    """Open a file or folder below `folder`, one name at a time, so that no link on the way is followed."""
    descriptor = os.open(folder, _NO_LINK)
    try:
        for part in filter(None, name.split("/")):
            parent, descriptor = descriptor, os.open(part, _NO_LINK, dir_fd=descriptor)
            os.close(parent)
        yield descriptor
    finally:
        os.close(descriptor)
