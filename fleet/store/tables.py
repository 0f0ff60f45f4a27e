"""Stores whole records as rows, which are found by id, by group key, or by being open."""

from __future__ import annotations

import sqlite3
from typing import Generic, TypeVar

from fleet.model.row import Row

Record = TypeVar("Record", bound=Row)


class Table(Generic[Record]):
    """Reads and writes one table of records. A list is in the order in which its records were first saved.

    The group key is in the column `shelf`, which keeps the name that it was released with.
    """

    def __init__(self, database: sqlite3.Connection, name: str, model: type[Record]) -> None:
        self._db, self._name, self._model = database, name, model

    def get(self, row_id: str) -> Record | None:
        """Return the record with this id, if there is one."""
        return next(iter(self._rows("id = ?", row_id)), None)

    def __getitem__(self, row_id: str) -> Record:
        if (row := self.get(row_id)) is None:
            raise KeyError(row_id)
        return row

    def of(self, group_key: str, *, only_open: bool = False) -> list[Record]:
        """Return the records of a group."""
        return self._rows("shelf = ? AND open >= ?", group_key, only_open)

    def newest(self, group_key: str, count: int) -> list[Record]:
        """Return the latest records of a group, newest first."""
        query = f"SELECT record FROM {self._name} WHERE shelf = ? ORDER BY seq DESC LIMIT ?"
        return [self._model.model_validate_json(record) for [record] in self._db.execute(query, [group_key, count])]

    def count_open(self, group_key: str) -> int:
        """Return how many records of a group are open."""
        return int(
            self._db.execute(f"SELECT count(*) FROM {self._name} WHERE shelf = ? AND open", [group_key]).fetchone()[0]
        )

    def open(self) -> list[Record]:
        """Return every open record."""
        return self._rows("open = 1")

    def all(self) -> list[Record]:
        """Return every record."""
        return self._rows("1")

    def next_number(self) -> int:
        """Return a number that no row of this table has ever had."""
        row = self._db.execute("SELECT seq FROM sqlite_sequence WHERE name = ?", [self._name]).fetchone()
        return int(row[0]) + 1 if row else 1

    def save(self, row: Record) -> Record:
        """Store a record, in place of any with its id, and return it."""
        values = [row.group_key, row.is_open, row.model_dump_json(), row.id]
        # An upsert would use up a row number at each save, and tasks take their ids from those numbers.
        if not self._db.execute(
            f"UPDATE {self._name} SET shelf = ?, open = ?, record = ? WHERE id = ?", values
        ).rowcount:
            self._db.execute(f"INSERT INTO {self._name} (shelf, open, record, id) VALUES (?, ?, ?, ?)", values)
        return row

    def update(self, row_id: str, **changes: object) -> Record:
        """Change some fields of a record as it is stored now, which may be newer than the caller's copy."""
        if unknown := changes.keys() - self._model.model_fields.keys():
            raise TypeError(f"{self._model.__name__} has no field {', '.join(unknown)}")
        return self.save(self[row_id].model_copy(update=changes))

    def delete(self, row_id: str) -> None:
        """Delete the record with this id."""
        self._db.execute(f"DELETE FROM {self._name} WHERE id = ?", [row_id])

    def _rows(self, where: str, *values: object) -> list[Record]:
        rows = self._db.execute(f"SELECT record FROM {self._name} WHERE {where} ORDER BY seq", values)
        return [self._model.model_validate_json(record) for [record] in rows]
