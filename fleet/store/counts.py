"""Stores the counters that `metrics` reports, and counts records without parsing them."""

from __future__ import annotations

import json
import sqlite3

# The values of a sample's labels by their names, and the sample's value.
Sample = tuple[dict[str, str], float]

_WORK = "NOT coalesce(json_extract(record, '$.launch.is_trial'), 0)"
# For each kind of record that can be counted: its labels as SQL, and which records count.
_CURRENT = {
    "workers": (
        {"harness": "json_extract(record, '$.launch.harness')", "state": "state"},
        f"ended_at IS NULL AND {_WORK}",
    ),
    "messages": ({"state": "state"}, "open"),
    "jobs": ({"kind": "json_extract(record, '$.kind')", "state": "json_extract(record, '$.state')"}, "open = 1"),
    "tasks": ({"state": "json_extract(record, '$.state')"}, "open = 1"),
}


class Counts:
    """Reads and writes the table of counters, which only ever grow, and which outlive the records that they count."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database

    def add(self, name: str, **labels: str) -> None:
        """Add one to a counter."""
        query = "INSERT INTO counters VALUES (?, ?, 1) ON CONFLICT DO UPDATE SET value = value + 1"
        self._db.execute(query, [name, json.dumps(labels)])

    def counter(self, name: str) -> list[Sample]:
        """Return a counter's value for each set of labels."""
        rows = self._db.execute("SELECT labels, value FROM counters WHERE name = ? ORDER BY labels", [name])
        return [(json.loads(labels), value) for labels, value in rows]

    def current(self, table: str) -> list[Sample]:
        """Return how many live workers, or open messages, jobs or tasks, there are for each set of labels."""
        labels, where = _CURRENT[table]
        columns = ", ".join(labels.values())
        rows = self._db.execute(f"SELECT {columns}, count(*) FROM {table} WHERE {where} GROUP BY {columns}")
        return [(dict(zip(labels, values, strict=True)), count) for *values, count in rows]

    def oldest_queued(self) -> float | None:
        """Return since when the worker that has been queued longest has waited, or None if no worker is queued."""
        query = (
            "SELECT min(json_extract(record, '$.queued_at')) FROM workers WHERE ended_at IS NULL AND state = 'queued'"
        )
        since: float | None = self._db.execute(query).fetchone()[0]
        return since
