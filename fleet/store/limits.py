"""Stores the cool-downs after usage limits."""

from __future__ import annotations

import sqlite3

from fleet.model.usage import Cooldown


def read_cooldowns(database: sqlite3.Connection) -> dict[str, Cooldown]:
    """Return the cool-down of each account that has one."""
    return {row[0]: Cooldown(*row) for row in database.execute("SELECT * FROM cooldowns")}


class Cooldowns:
    """Reads and writes the table of cool-downs."""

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
