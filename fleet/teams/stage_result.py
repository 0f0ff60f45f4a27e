"""Defines the result of one turn of a pipeline's stage. It is stored with a step, so no field can be renamed."""

from __future__ import annotations

from pydantic import BaseModel

from fleet.model.message import Statement
from fleet.model.usage import Usage
from fleet.wire import Json

_ALWAYS_STORED = {"worker", "passed", "flags", "usage"}


class StageResult(BaseModel):
    """Holds the result of a stage. For a step that is not a stage, such as the landing, `stage` is empty."""

    stage: str = ""
    # The text that later stages are given.
    text: str = ""
    # None for a stage that checks nothing.
    passed: bool | None = None
    flags: list[str] = []
    usage: Usage = Usage()

    # The fields from `worker` to `tier` are set only for a stage with a role.
    worker: str | None = None
    # The worker with which the turn began. It differs from `worker` after an escalation.
    first: str | None = None
    writes: bool = False
    # How many of the run's results the worker knows, including this one.
    told: int = 0
    statement: Statement | None = None
    harness: str | None = None
    model: str | None = None
    tier: str | None = None

    # This is for a proof stage. A proof's digest covers it as it is stored.
    evidence: Json | None = None

    # The key of the stage's step. It is set when the result is read, and is not stored.
    step: str = ""

    def to_stored(self) -> Json:
        """Return the result as its step keeps it, without the fields that are for other kinds of stage."""
        return self.model_dump(include=self.model_fields_set | _ALWAYS_STORED)
