"""Keeps a copy of each live worker's record outside the database, to recover from losing that."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from fleet.model.worker import Worker
from fleet.paths import FleetPaths, write_atomically


def save_record(paths: FleetPaths, worker: Worker) -> None:
    with contextlib.suppress(OSError):  # It is only a spare.
        write_atomically(paths.spawn_folder(worker.spawn_id) / "record.json", worker.model_dump_json(), sync=False)


def saved_record(folder: Path) -> Worker | None:
    with contextlib.suppress(OSError, ValueError):
        return Worker.model_validate_json((folder / "record.json").read_bytes())
    return None


def saved_records(paths: FleetPaths) -> Iterator[Worker]:
    return filter(None, map(saved_record, paths.spawn_folder("").glob("*")))
