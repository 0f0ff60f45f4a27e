"""Notices that the database was deleted, moved or replaced while the daemon has it open."""

from __future__ import annotations

import contextlib
import os
import sqlite3
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from fleet.daemon.connection import Connection
from fleet.errors import ErrorCode, FleetError
from fleet.paths import FleetPaths
from fleet.store.database import Store


class StateGuard:
    """Ends the daemon when its database is no longer in place.

    SQLite goes on writing to a file that has lost its name, and no later daemon would find those writes.
    """

    def __init__(self, paths: FleetPaths, store: Store) -> None:
        self._paths = paths
        self._store = store
        self._side_files = [Path(f"{paths.database}-wal"), Path(f"{paths.database}-shm")]
        self._identities = {path: _identity(path) for path in (paths.database, *self._side_files)}
        self._callers: set[Connection] = set()

    def check(self) -> None:
        """Return if the database is still in place. Otherwise fail every open request, and exit."""
        for path in self._identities:
            if not self._is_in_place(path):
                self._exit(path)

    @contextlib.contextmanager
    def protecting(self, caller: Connection) -> Iterator[None]:
        """Check before and after a request, so that neither its start nor its outcome rests on a lost file."""
        self._callers.add(caller)
        try:
            self.check()
            yield
        finally:
            self.check()
            self._callers.discard(caller)

    def _is_in_place(self, path: Path) -> bool:
        try:
            return _identity(path) == self._identities[path]
        except OSError:  # A folder that cannot be searched just now still holds the file.
            return True

    def _exit(self, lost: Path) -> NoReturn:
        error = FleetError(
            ErrorCode.DATABASE,
            f"{lost} was deleted or replaced while the daemon had it open, so this request was not completed",
            f"run the command again: a new daemon starts with what is now in {self._paths.state}",
        )
        print(f"exiting, because {lost} was deleted or replaced", file=sys.stderr, flush=True)
        # If only the log is gone, or the database has only moved, this saves the latest commits.
        with contextlib.suppress(sqlite3.Error):
            self._store.space.empty_log()
        if not self._is_in_place(self._paths.database):
            # SQLite would apply our log to the database that takes this one's place, and so damage it.
            for path in filter(self._is_in_place, self._side_files):
                with contextlib.suppress(OSError):
                    path.unlink()
        for caller in self._callers:
            caller.send(error.to_json())
        # After a failure systemd starts the next daemon, which it cannot do without the folder that holds the log.
        os._exit(1 if self._paths.state.is_dir() else 0)


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        found = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return found.st_dev, found.st_ino
