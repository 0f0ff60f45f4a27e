"""Gives the database's unused space back to the file system, in steps that leave the daemon free to work."""

from __future__ import annotations

import asyncio
import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

# Unused space below this size stays in the file, for the next writes.
_SPARE_BYTES = 2**20
_STEP_PAGES = 500
_INCREMENTAL = 2
# A database that holds more than this takes so long to rewrite that the daemon's own writes should not wait for it.
_QUICK_REWRITE_BYTES = 32 * 2**20
_REWRITE_WAIT_MILLISECONDS = 60_000


class Space:
    """Shrinks the database file and its write-ahead log."""

    def __init__(self, database: sqlite3.Connection, path: Path) -> None:
        self._db, self._path = database, path
        self._lock = asyncio.Lock()
        self._rewriting: asyncio.Task[None] | None = None

    async def reclaim(self) -> None:
        """Shrink the database and its write-ahead log, if deletions have left much of the database unused."""
        async with self._lock:
            if self._rewriting and not self._rewriting.done():
                await asyncio.wait([self._rewriting])
            if self._bytes("freelist_count") < _SPARE_BYTES:
                return
            if self._pragma("auto_vacuum") == _INCREMENTAL:
                for _ in range(0, self._pragma("freelist_count"), _STEP_PAGES):
                    self._db.executescript(f"PRAGMA incremental_vacuum({_STEP_PAGES})")
                    await asyncio.sleep(0)
                self.empty_log()
            else:
                # The thread goes on if our caller hangs up, so the task that looks after it must go on too.
                self._rewriting = asyncio.create_task(self._rewrite())
                await asyncio.shield(self._rewriting)

    def empty_log(self) -> None:
        """Move the write-ahead log into the database, and truncate it unless another program is reading it."""
        with self._waiting_for_locks(0):
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    async def _rewrite(self) -> None:
        """Rewrite a database that was made without incremental vacuum, as release 0.1.0 made them, and turn that on.

        The rewrite holds the write lock. For a large database, it gives way as soon as the daemon starts to write, and
        the next call of `reclaim` tries again.
        """
        is_large = self._bytes("page_count") - self._bytes("freelist_count") > _QUICK_REWRITE_BYTES
        must_give_way = False

        def on_statement(sql: str) -> None:
            nonlocal must_give_way
            must_give_way |= not sql.startswith("SELECT")

        def vacuum() -> None:
            with contextlib.closing(sqlite3.connect(f"{self._path.as_uri()}?mode=rw", uri=True)) as other:
                other.set_progress_handler(lambda: must_give_way, 100)
                other.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")

        with self._waiting_for_locks(_REWRITE_WAIT_MILLISECONDS):
            self._db.set_trace_callback(on_statement if is_large else None)
            try:
                await asyncio.to_thread(vacuum)
            except sqlite3.OperationalError:
                if not must_give_way:
                    raise
            finally:
                self._db.set_trace_callback(None)
        self.empty_log()

    @contextlib.contextmanager
    def _waiting_for_locks(self, milliseconds: int) -> Iterator[None]:
        usual = self._pragma("busy_timeout")
        self._db.execute(f"PRAGMA busy_timeout = {milliseconds}")
        try:
            yield
        finally:
            self._db.execute(f"PRAGMA busy_timeout = {usual}")

    def _bytes(self, page_counter: str) -> int:
        return self._pragma(page_counter) * self._pragma("page_size")

    def _pragma(self, name: str) -> int:
        [[value]] = self._db.execute(f"PRAGMA {name}")
        return int(value)
