"""Keeps a copy of each live worker's record outside the database, for recovery if the database is lost."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from fleet.model.worker import Worker
from fleet.paths import FleetPaths, write_atomically


def save_record(paths: FleetPaths, worker: Worker) -> None:
    """Write the backup of a worker's record."""
    with contextlib.suppress(OSError):  # A worker must not fail because its backup cannot be written.
        write_atomically(paths.spawn_folder(worker.spawn_id) / "record.json", worker.model_dump_json(), sync=False)


def saved_record(folder: Path) -> Worker | None:
    """Return the backup in a spawn's folder, or None if it is missing or damaged."""
    with contextlib.suppress(OSError, ValueError):
        return Worker.model_validate_json((folder / "record.json").read_bytes())
    return None


def saved_records(paths: FleetPaths) -> Iterator[Worker]:
    """Yield the backup of every spawn that has one."""
    return filter(None, map(saved_record, paths.spawn_folder("").glob("*")))
