"""Defines the base class of the records that are stored whole, one in each row of a table."""

from __future__ import annotations

from pydantic import BaseModel, ConfigDict


class Row(BaseModel):
    """Gives a record the id and the two keys by which its table finds it."""

    model_config = ConfigDict(defer_build=True)

    id: str

    @property
    def group_key(self) -> str:
        """Return the key under which the record is listed, such as its repository."""
        return ""

    @property
    def is_open(self) -> bool:
        """Return whether the record is still in use. A table can list only those that are."""
        return True
