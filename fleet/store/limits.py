"""Stores the cool-downs after usage limits, and each day's usage."""

from __future__ import annotations

import sqlite3
import time

from fleet.model.usage import Cooldown, Usage
from fleet.model.worker import Worker

GROUPINGS = ("worker", "role", "model", "day")


def read_cooldowns(database: sqlite3.Connection) -> dict[str, Cooldown]:
    """Return the cool-down of each account that has one."""
    return {row[0]: Cooldown(*row) for row in database.execute("SELECT * FROM cooldowns")}


class UsageTables:
    """Reads and writes the tables of cool-downs and of usage."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database

    def cooldowns(self) -> dict[str, Cooldown]:
        """Return the cool-down of each account that has one."""
        return read_cooldowns(self._db)

    def cool_down(self, cooldown: Cooldown) -> None:
        """Store an account's cool-down, in place of any earlier one."""
        self._db.execute("INSERT OR REPLACE INTO cooldowns VALUES (?, ?, ?, ?, ?)", cooldown)

    def end_cooldown(self, account: str, offered_at: float) -> bool:
        """End an account's cool-down after a turn has succeeded, and return whether it did.

        A turn that began before the limit was reached says nothing about the limit, and ends no cool-down.
        """
        return bool(
            self._db.execute("DELETE FROM cooldowns WHERE account = ? AND since < ?", [account, offered_at]).rowcount
        )

    def add_usage(self, worker: Worker, used: Usage) -> None:
        """Add to today's usage of a worker. This is kept after the worker's record is deleted."""
        model = worker.active_model or worker.launch.model or worker.launch.harness
        tokens = (used.input_tokens, used.cached_tokens, used.output_tokens)
        self._db.execute(
            """INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
                input = input + excluded.input, cached = cached + excluded.cached, output = output + excluded.output,
                cost = coalesce(cost + excluded.cost, cost, excluded.cost)""",
            [time.strftime("%Y-%m-%d"), worker.id, worker.launch.role or "", model, *tokens, used.cost_usd],
        )

    def usage(self, by: str, since_day: str) -> list[tuple[str, Usage, int]]:
        """Return each group's name, its usage since a day, and how many of its tokens have no price."""
        assert by in GROUPINGS
        rows = self._db.execute(
            f"""SELECT {by}, sum(input), sum(cached), sum(output), round(sum(cost), 8),
                sum((input + output) * (cost IS NULL)) FROM usage WHERE day >= ? GROUP BY 1 ORDER BY 1""",
            [since_day],
        )
        fields = list(Usage.model_fields)
        return [(name, Usage(**dict(zip(fields, sums, strict=True))), unpriced) for name, *sums, unpriced in rows]
