"""Reads the workers' ids for shell completion. The rest of the store needs pydantic, which would slow every Tab."""

from __future__ import annotations

import contextlib
import sqlite3
from pathlib import Path


def read_worker_ids(path: Path) -> list[str]:
    """Return the id of every worker, or none if the database is missing or cannot be read."""
    try:
        with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
            return [worker_id for [worker_id] in database.execute("SELECT id FROM workers")]
    except sqlite3.Error:
        return []
