"""The base class of the records that are stored whole, one in each row of a table."""

from __future__ import annotations

from pydantic import BaseModel, ConfigDict


class Row(BaseModel):
    model_config = ConfigDict(defer_build=True)

    id: str

    @property
    def group_key(self) -> str:
        """What it is listed under."""
        return ""

    @property
    def is_open(self) -> bool:
        return True
