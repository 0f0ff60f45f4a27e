"""Defines the base class of every result, and of the parts that results are made of."""

from __future__ import annotations

import time
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ModelWrapValidatorHandler, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from fleet.wire import Json


class Result(BaseModel):
    """Holds what a caller gets. A field that has a default is left out of the JSON unless it was given."""

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, extra="forbid", defer_build=True)

    def to_json(self) -> Json:
        """Return the result with camelCase keys. A field that is an iterator stays one, and is read as it is sent."""
        return self.model_dump(by_alias=True, exclude_unset=True, serialize_as_any=True)

    @model_validator(mode="wrap")
    @classmethod
    def _report_as_bug(cls, fields: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if isinstance(fields, Result):
            # This is a field of another result, which reports the fault. A union must be able to try its next member.
            return validate(fields)
        # The daemon reports a ValidationError as the caller's mistake, and a wrong result never is one.
        try:
            return validate(fields)
        except ValidationError as error:
            raise TypeError(str(error)) from None


def timestamp(seconds: float) -> str:
    """Format a time as ISO 8601 in UTC, with milliseconds."""
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)) + f".{int(seconds % 1 * 1000):03}Z"
