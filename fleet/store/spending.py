"""Stores what each model call has used, and adds it up. The rows outlive the workers."""

from __future__ import annotations

import sqlite3
import time
from typing import NamedTuple

from fleet.model.usage import Usage

GROUPINGS = ("worker", "role", "model", "day", "task", "project", "harness")
# The calls of one day are merged after this many days, so that the table grows slowly.
_DETAILED_DAYS = 35
_LABELS = "day, worker, role, harness, model, project, task, job"
_COUNTS = "input, cached, cache_write, output, unpriced, estimated, assumed"
_SUMS = """sum(input), sum(cached), sum(cache_write), sum(output), sum(unpriced), sum(estimated),
    round(sum(assumed), 8), round(sum(cost), 8)"""
_SELECTED = "at >= ?1 AND (?2 IS NULL OR project = ?2)"
_FIELDS = (
    *("input_tokens", "cached_tokens", "cache_write_tokens", "output_tokens"),
    *("unpriced_tokens", "estimated_tokens", "assumed_cost_usd", "cost_usd"),
)


class Labels(NamedTuple):
    """Says whose usage a row is. A label that does not apply is empty."""

    worker: str
    role: str = ""
    harness: str = ""
    model: str = ""
    # This is `Launch.repository`, which is also the key of the repository's board.
    project: str = ""
    task: str = ""
    job: str = ""


class Spending:
    """Reads and writes the table of spending."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database
        # The usage of each ended job that has no live worker, by the job's id. This is only a cache, which keeps
        # a long drain's budget quick to check. Whoever changes such a job's usage must remove its entry.
        self.of_ended_jobs: dict[str, Usage] = {}

    def add(self, labels: Labels, used: Usage, *, at: float) -> int:
        """Store what was used at a moment, and return the new row's number."""
        day = time.strftime("%Y-%m-%d", time.localtime(at))
        values = [at, day, *labels, *(getattr(used, field) for field in _FIELDS)]
        query = f"INSERT INTO spending (at, {_LABELS}, {_COUNTS}, cost) VALUES ({', '.join('?' * len(values))})"
        return self._db.execute(query, values).lastrowid or 0

    def set_cost(self, rows: list[int], cost: float) -> None:
        """Spread a cost evenly over rows that were stored without a price."""
        shares = [(cost / len(rows), row) for row in rows]
        self._db.executemany("UPDATE spending SET cost = ?, unpriced = 0 WHERE seq = ?", shares)

    def set_assumed_cost(self, rows: list[int], cost: float) -> None:
        """Spread what budgets are charged evenly over rows that will get no price."""
        shares = [(cost / len(rows), row) for row in rows]
        self._db.executemany("UPDATE spending SET assumed = ? WHERE seq = ?", shares)

    def by_group(self, by: str, *, since: float = 0, project: str | None = None) -> dict[str, Usage]:
        """Return the usage since a moment for each value of one of `GROUPINGS`, or of `job`, in the values' order."""
        assert by in (*GROUPINGS, "job")
        rows = self._db.execute(f"SELECT {by}, {_SUMS} FROM spending WHERE {_SELECTED} GROUP BY 1", [since, project])
        return {name: Usage(**dict(zip(_FIELDS, sums, strict=True))) for name, *sums in sorted(rows)}

    def total(self, *, since: float = 0, project: str | None = None) -> Usage:
        """Return the usage since a moment, of the whole fleet or of one project."""
        *counts, cost = self._db.execute(f"SELECT {_SUMS} FROM spending WHERE {_SELECTED}", [since, project]).fetchone()
        return Usage(**dict(zip(_FIELDS, [*(count or 0 for count in counts), cost], strict=True)))

    def by_harness_and_model(self, *, since: float, before: float) -> dict[tuple[str, str], Usage]:
        """Return the usage between two moments for each pair of a harness and a model."""
        query = f"SELECT harness, model, {_SUMS} FROM spending WHERE at >= ? AND at < ? GROUP BY 1, 2"
        rows = self._db.execute(query, [since, before])
        return {(harness, model): Usage(**dict(zip(_FIELDS, sums, strict=True))) for harness, model, *sums in rows}

    def task_of(self, spawn_id: str) -> str | None:
        """Return the id of the newest open task that a spawn has claimed. No record is parsed, as this runs often."""
        claimed = "json_extract(record, '$.claim.spawn_id') = ? AND json_extract(record, '$.state') = 'open'"
        query = f"SELECT id FROM tasks WHERE open = 1 AND {claimed} ORDER BY seq DESC LIMIT 1"
        row = self._db.execute(query, [spawn_id]).fetchone()
        return str(row[0]) if row else None

    def jobs_below(self, job_id: str) -> dict[str, bool]:
        """Return the ids of a job and of all its descendants, each with whether that job is open."""
        query = """
            WITH RECURSIVE tree (id, open) AS (
                SELECT id, open FROM jobs WHERE id = ?
                UNION SELECT jobs.id, jobs.open FROM jobs JOIN tree ON jobs.shelf = tree.id
            ) SELECT id, open FROM tree
        """
        return dict(self._db.execute(query, [job_id]))

    def merge_old_rows(self) -> None:
        """Replace the old rows that have the same day and labels by their sum. Call this inside a transaction."""
        before = time.strftime("%Y-%m-%d", time.localtime(time.time() - _DETAILED_DAYS * 86400))
        old = "FROM spending WHERE NOT is_merged AND day < ?"
        self._db.execute(
            f"""INSERT INTO spending (at, {_LABELS}, {_COUNTS}, cost, is_merged)
                SELECT min(at), {_LABELS}, {_SUMS}, 1 {old} GROUP BY {_LABELS}""",
            [before],
        )
        self._db.execute(f"DELETE {old}", [before])
