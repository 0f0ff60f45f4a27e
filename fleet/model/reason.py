"""Defines why a worker, a message or a job ended as it did."""

from __future__ import annotations

from pydantic import BaseModel

from fleet.errors import ErrorCode, FleetError


class Reason(BaseModel):
    """Holds the stored form of an error: its code, its cause and what to do about it."""

    code: ErrorCode
    message: str
    hint: str = ""

    @classmethod
    def of(cls, error: FleetError) -> Reason:
        """Return the reason that an error gives."""
        return cls(code=error.code, message=error.message, hint=error.hint)
