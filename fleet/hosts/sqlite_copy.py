"""Copies an SQLite database that a harness is using, without opening that database or taking its locks.

SQLite would follow a link that the worker had put in place of the database or its log. The files are therefore read as
plain bytes, and SQLite only sees a private copy of them, in which it runs no statement.
"""

from __future__ import annotations

import contextlib
import errno
import sqlite3
import tempfile
import time
from collections.abc import Callable, Container
from pathlib import Path

HEADER = b"SQLite format 3\0"
_SUFFIXES = ("-wal", "-shm", "-journal")
_LOG_HEADER_BYTES = 32
_ATTEMPTS = 10
_PAUSE_SECONDS = 0.1


def belongs_to_database(name: str, names: Container[str]) -> bool:
    """Return whether a file is the log, the journal or the shared memory of one of the other files."""
    return any(name.endswith(suffix) and name.removesuffix(suffix) in names for suffix in _SUFFIXES)


def consistent_copy(read: Callable[[str], bytes], most_bytes: int) -> bytes:
    """Return a database as one file, with exactly the transactions that had been committed at one moment.

    `read` returns the content of the file whose name is the database's with the given suffix.
    """

    def read_if_present(suffix: str) -> bytes:
        try:
            return read(suffix)
        except FileNotFoundError:
            return b""

    for _ in range(_ATTEMPTS):
        log_header = read_if_present("-wal")[:_LOG_HEADER_BYTES]
        database = read("")
        log = read_if_present("-wal")
        # Until the log starts afresh, which changes its header, it holds every page that a checkpoint has written.
        if log_header and log.startswith(log_header):
            return _with_log_applied(database, log, most_bytes)
        if not log and not any(read_if_present("-journal")[:8]) and read("") == database:
            return database
        time.sleep(_PAUSE_SECONDS)
    raise OSError(errno.EBUSY, "the database kept changing")


def _with_log_applied(database: bytes, log: bytes, most_bytes: int) -> bytes:
    with tempfile.TemporaryDirectory(prefix="agent-fleet-") as folder:
        source, target = Path(folder, "source"), Path(folder, "target")
        source.write_bytes(database)
        Path(folder, "source-wal").write_bytes(log)

        def check_size(*_progress: int) -> None:
            if target.stat().st_size > most_bytes:
                raise OSError(errno.EFBIG, "the database is over the limit on size")

        try:
            with (
                contextlib.closing(sqlite3.connect(source)) as reading,
                contextlib.closing(sqlite3.connect(target)) as writing,
            ):
                reading.backup(writing, pages=256, progress=check_size)
        except sqlite3.Error as error:
            raise OSError(errno.EIO, str(error)) from None
        return target.read_bytes()
