"""Checks the state database from outside the daemon, and moves a damaged one aside."""

from __future__ import annotations

import sqlite3
import time
from pathlib import Path

from fleet.maintenance.diagnostic import REBUILD, Diagnostic
from fleet.store.database import database_error, is_damage, read_only
from fleet.store.file_systems import USE_A_LOCAL_DISK, network_kind
from fleet.store.schema import MIGRATIONS


def check_database(path: Path) -> Diagnostic:
    """Check that the database is intact, and that this release knows its schema."""
    if not path.exists():
        return _check_file_system(path, "none yet")
    try:
        version = _checked_schema_version(path)
    except sqlite3.Error as error:
        failure = Diagnostic.failed("database", database_error(path, error))
        return failure._replace(as_user=REBUILD) if is_damage(error) else failure
    if version > len(MIGRATIONS):
        return Diagnostic("database", "failure", "a newer agent-fleet wrote it", hint="agent_fleet update --execute")
    return _check_file_system(path, str(path))


def _check_file_system(path: Path, detail: str) -> Diagnostic:
    """Return "ok" for an intact database, or a warning if it is on a network file system."""
    kind = network_kind(path)
    if kind is None:
        return Diagnostic("database", "ok", detail)
    detail = (
        f"{path.parent} is on a network file system ({kind}), where SQLite's write-ahead log does not work\n"
        "a slower journal is used instead; only one machine can run the fleet, and it stalls while the server is away"
    )
    return Diagnostic("database", "warning", detail, hint=USE_A_LOCAL_DISK)


def move_aside_if_damaged(path: Path) -> None:
    """Rename a damaged database and its journal files, so that the next daemon starts a new one."""
    if not _is_damaged(path):
        return
    new_name = f"{path}.damaged-{time.strftime('%Y%m%d-%H%M%S')}"
    for suffix in ("", "-wal", "-shm", "-journal"):
        file = Path(f"{path}{suffix}")
        if file.exists():
            file.rename(f"{new_name}{suffix}")


def _is_damaged(path: Path) -> bool:
    try:
        _checked_schema_version(path)
    except sqlite3.Error as error:
        return is_damage(error)
    return False


def _checked_schema_version(path: Path) -> int:
    """Return the version of the database's schema, or raise if the database fails SQLite's quick check."""
    with read_only(path) as database:
        [[verdict]] = database.execute("PRAGMA quick_check(1)")
        if verdict != "ok":
            raise sqlite3.DatabaseError(verdict)
        return int(database.execute("PRAGMA user_version").fetchone()[0])
