"""Work that takes several steps and outlives a daemon: a landing, a pipeline, a drain."""

from __future__ import annotations

from typing import Annotated, Literal

from fleet.model.message import Question
from fleet.model.reason import Reason
from fleet.model.row import Row
from fleet.model.stored import KEEPS_STORED_NAMES, stored_as
from fleet.model.usage import Usage
from fleet.wire import Json


class OpenQuestion(Question):
    """A question that a job's worker ended its turn on, with no answer."""

    worker: str
    # The job whose turn it was, if any.
    job: str | None = None

    @property
    def command(self) -> str:
        """The command that answers it."""
        if self.options:
            return f"agent_fleet choices answer {self.worker} CHOICE"
        return f"agent_fleet intercom reply --to {self.worker} TEXT"


class Job(Row):
    model_config = KEEPS_STORED_NAMES

    kind: str
    # While it is `waiting`, for an approval or an answer, nothing of it runs.
    state: Literal["active", "waiting", "done", "failed", "cancelled"] = "active"
    manager: str
    # Its caller's, which is told of its end.
    mailbox: str
    # The job that started it, which is told instead.
    parent: str | None = None
    repository: str
    params: Annotated[Json, stored_as("given")]
    result: Json = {}
    reason: Reason | None = None
    started_at: float
    resumed_at: float | None = None
    ended_at: float | None = None
    # While it is `waiting`: the answer to any of these resumes it.
    questions: list[OpenQuestion] = []
    warnings: list[str] = []
    # What each spawn of its workers had used when it was last recorded, by the spawn's id.
    spending: dict[str, Usage] = {}

    @property
    def awaits_decision(self) -> bool:
        """Whether it waits for its creator to approve or reject a proof."""
        return self.state == "waiting" and not self.questions

    @property
    def group_key(self) -> str:
        return self.parent or self.repository

    @property
    def is_open(self) -> bool:
        return self.state in ("active", "waiting")


class Step(Row):
    job: str
    key: str
    state: Literal["running", "done", "failed"] = "running"
    # A step that failed starts afresh when its job is resumed. One that was running is picked up.
    attempt: int = 0
    result: Json = {}
    started_at: float
    ended_at: float | None = None

    @property
    def group_key(self) -> str:
        return self.job

    @property
    def is_open(self) -> bool:
        return self.state == "running"
