"""Why a worker, a message or a job ended as it did."""

from __future__ import annotations

from pydantic import BaseModel

from fleet.errors import ErrorCode, FleetError


class Reason(BaseModel):
    code: ErrorCode
    message: str
    hint: str = ""

    @classmethod
    def of(cls, error: FleetError) -> Reason:
        return cls(code=error.code, message=error.message, hint=error.hint)
