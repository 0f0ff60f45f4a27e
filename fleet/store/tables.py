"""Tables whose rows are whole records, found by id, by group_key, or by being open."""

from __future__ import annotations

import sqlite3
from typing import Generic, TypeVar

from fleet.model.row import Row

Record = TypeVar("Record", bound=Row)


class Table(Generic[Record]):
    """Lists are in the order of each row's first save."""

    def __init__(self, database: sqlite3.Connection, name: str, model: type[Record]) -> None:
        self._db, self._name, self._model = database, name, model

    def get(self, row_id: str) -> Record | None:
        return next(iter(self._rows("id = ?", row_id)), None)

    def __getitem__(self, row_id: str) -> Record:
        if (row := self.get(row_id)) is None:
            raise KeyError(row_id)
        return row

    def of(self, group_key: str, *, only_open: bool = False) -> list[Record]:
        return self._rows("shelf = ? AND open >= ?", group_key, only_open)

    def newest(self, group_key: str, count: int) -> list[Record]:
        """The newest first."""
        query = f"SELECT record FROM {self._name} WHERE shelf = ? ORDER BY seq DESC LIMIT ?"
        return [self._model.model_validate_json(record) for [record] in self._db.execute(query, [group_key, count])]

    def count_open(self, group_key: str) -> int:
        return int(
            self._db.execute(f"SELECT count(*) FROM {self._name} WHERE shelf = ? AND open", [group_key]).fetchone()[0]
        )

    def open(self) -> list[Record]:
        return self._rows("open = 1")

    def all(self) -> list[Record]:
        return self._rows("1")

    def next_number(self) -> int:
        """One that no row has ever had."""
        row = self._db.execute("SELECT seq FROM sqlite_sequence WHERE name = ?", [self._name]).fetchone()
        return int(row[0]) + 1 if row else 1

    def save(self, row: Record) -> Record:
        values = [row.group_key, row.is_open, row.model_dump_json(), row.id]
        # Not an upsert, which would use up a number each time.
        if not self._db.execute(
            f"UPDATE {self._name} SET shelf = ?, open = ?, record = ? WHERE id = ?", values
        ).rowcount:
            self._db.execute(f"INSERT INTO {self._name} (shelf, open, record, id) VALUES (?, ?, ?, ?)", values)
        return row

    def update(self, row_id: str, **changes: object) -> Record:
        """Of the row as it is now, which may have changed while the caller awaited something."""
        if unknown := changes.keys() - self._model.model_fields.keys():
            raise TypeError(f"{self._model.__name__} has no field {', '.join(unknown)}")
        return self.save(self[row_id].model_copy(update=changes))

    def delete(self, row_id: str) -> None:
        self._db.execute(f"DELETE FROM {self._name} WHERE id = ?", [row_id])

    def _rows(self, where: str, *values: object) -> list[Record]:
        rows = self._db.execute(f"SELECT record FROM {self._name} WHERE {where} ORDER BY seq", values)
        return [self._model.model_validate_json(record) for [record] in rows]
