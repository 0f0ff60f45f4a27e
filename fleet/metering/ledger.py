"""Writes and reads the ledger, which is a folder of files with one JSON record on each line.

Each file has a single writer, which holds a lock on the file for as long as it may append. A reader therefore knows
when a file is finished, also if its gateway was killed. A reader's position is the number of bytes that it has read
of each file.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple, cast

from fleet.metering.bodies import parse_events
from fleet.metering.calls import CallRecord, Record

_SUFFIX = ".jsonl"
# New calls go to a new file once this much is written, so that the daemon can delete what it has stored.
_FILE_BYTES = 2**20
_READ_BYTES = 2**16


class LedgerFile:
    """Appends to one file of the ledger. The file is closed, and so unlocked, when nothing refers to this object."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        draft = folder / os.urandom(8).hex()
        self._descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._lock = threading.Lock()
        self._has_partial_line = False
        # The file gets its suffix only once it is locked, or a reader could take it for a finished one.
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        draft.rename(draft.with_suffix(_SUFFIX))

    def __del__(self) -> None:
        with contextlib.suppress(AttributeError):  # The file could not be opened.
            os.close(self._descriptor)

    @property
    def takes_new_calls(self) -> bool:
        """Return whether the file is still small, and has not been deleted."""
        status = os.fstat(self._descriptor)
        return status.st_size < _FILE_BYTES and status.st_nlink > 0

    def append(self, record: Record) -> None:
        """Write a record, or raise `OSError`. A record that is written survives the death of this process."""
        line = json.dumps(record, separators=(",", ":")).encode() + b"\n"
        with self._lock:
            unwritten = b"\n" + line if self._has_partial_line else line
            self._has_partial_line = True
            while unwritten:
                unwritten = unwritten[os.write(self._descriptor, unwritten) :]
            self._has_partial_line = False


class LedgerWriter:
    """Chooses the file for each new call. All the records of one call go to the same file."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file: LedgerFile | None = None
        self._lock = threading.Lock()

    def current_file(self) -> LedgerFile:
        """Return the file for a new call, or raise `OSError`."""
        with self._lock:
            if self._file is None or not self._file.takes_new_calls:
                self._file = LedgerFile(self._folder)
            return self._file


class Excerpt(NamedTuple):
    """Holds the next records of one file."""

    file: str
    records: list[Record]
    # The reader's position in the file after these records.
    position: int
    # Whether the file has no more records, and will never get any.
    is_finished: bool


def read(folder: Path, positions: Mapping[str, int]) -> list[Excerpt]:
    """Return an excerpt of each file that has records after a reader's position, or that is finished."""
    try:
        names = sorted(name for name in os.listdir(folder) if name.endswith(_SUFFIX))
    except FileNotFoundError:
        return []
    excerpts = []
    for name in names:
        with contextlib.suppress(FileNotFoundError):  # The daemon has stored and deleted the file meanwhile.
            excerpt = _read_file(folder / name, positions.get(name, 0))
            if excerpt.is_finished or excerpt.position != positions.get(name, 0):
                excerpts.append(excerpt)
    return excerpts


def calls_to_count(excerpt: Excerpt, begun: dict[str, CallRecord]) -> list[CallRecord]:
    """Return the calls that have ended in an excerpt, and update `begun`, which holds the file's open calls by id.

    A call that is still open in a finished file was cut by the gateway's death, and counts with its estimate.
    """
    calls = []
    for record in excerpt.records:
        if record["kind"] == "begun":
            begun[record["id"]] = record
        elif record["kind"] == "ended":
            begun.pop(record["id"], None)
            calls.append(record)
    if excerpt.is_finished:
        calls += begun.values()
        begun.clear()
    return [call for call in calls if any(call["tokens"].values())]


def delete(folder: Path, names: Iterable[str]) -> None:
    """Delete finished files whose records have all been stored."""
    for name in names:
        (folder / name).unlink(missing_ok=True)


def _read_file(path: Path, position: int) -> Excerpt:
    with open(path, "rb") as file:
        # The lock is tested first, so that nothing can be appended between the reading and the test.
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            has_writer = False
        except BlockingIOError:
            has_writer = True
        file.seek(position)
        lines = [line for line in file.readlines(_READ_BYTES) if line.endswith(b"\n")]
    # A full disk or a power cut can leave a damaged line, which is skipped.
    records = [cast("Record", event) for line in lines for event in parse_events(line)]
    return Excerpt(path.name, records, position + sum(map(len, lines)), is_finished=not has_writer and not lines)
