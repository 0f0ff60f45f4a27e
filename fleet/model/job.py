"""Defines the records of a job, which is work of several steps that outlives a daemon, such as a landing."""

from __future__ import annotations

from typing import Annotated, Literal

from fleet.model.message import Question
from fleet.model.reason import Reason
from fleet.model.row import Row
from fleet.model.stored import KEEPS_STORED_NAMES, stored_as
from fleet.model.usage import Usage
from fleet.wire import Json


class OpenQuestion(Question):
    """Holds a question that had no answer when its worker ended its turn."""

    worker: str
    # The job whose turn it was, if any.
    job: str | None = None

    @property
    def command(self) -> str:
        """Return the command that answers the question."""
        if self.options:
            return f"agent_fleet choices answer {self.worker} CHOICE"
        return f"agent_fleet intercom reply --to {self.worker} TEXT"


class Job(Row):
    """Records a landing, a pipeline's run or a drain."""

    model_config = KEEPS_STORED_NAMES

    kind: str
    # While it is `waiting`, for an approval or an answer, nothing of it runs.
    state: Literal["active", "waiting", "done", "failed", "cancelled"] = "active"
    manager: str
    # The mailbox of its caller, who is told when the job ends or waits.
    mailbox: str
    # The job that started this one. A job with a parent mails nobody.
    parent: str | None = None
    repository: str
    # Each kind of job has a model for these, through which they are read and changed.
    params: Annotated[Json, stored_as("given")]
    result: Json = {}
    reason: Reason | None = None
    started_at: float
    resumed_at: float | None = None
    # How long its workers' hosts were unreachable. That time has been added to `resumed_at`.
    seconds_cut_off: float = 0
    ended_at: float | None = None
    # While it is `waiting`: the answer to any of these resumes it.
    questions: list[OpenQuestion] = []
    warnings: list[str] = []
    # What each spawn of its workers had used when it was last recorded, by the spawn's id.
    spending: dict[str, Usage] = {}

    @property
    def is_pipeline_or_drain(self) -> bool:
        """Return whether the job is of a kind that the `pipeline` commands list and show."""
        return self.kind in ("pipeline", "drain")

    @property
    def awaits_decision(self) -> bool:
        """Return whether the job waits for its creator to approve or reject a proof."""
        return self.state == "waiting" and not self.questions

    @property
    def group_key(self) -> str:
        """Return the parent's id, or the repository for a job that has no parent."""
        return self.parent or self.repository

    @property
    def is_open(self) -> bool:
        """Return whether the job has yet to end."""
        return self.state in ("active", "waiting")


class Step(Row):
    """Records one step of a job, with its result once it has finished."""

    job: str
    key: str
    state: Literal["running", "done", "failed"] = "running"
    # A step that failed starts afresh when its job is resumed. A step that was running keeps its attempt.
    attempt: int = 0
    result: Json = {}
    started_at: float
    ended_at: float | None = None

    @staticmethod
    def id_for(job_id: str, key: str) -> str:
        """Return the id under which a job's step is stored."""
        return f"{job_id} {key}"

    @property
    def group_key(self) -> str:
        """Return the id of the step's job."""
        return self.job

    @property
    def is_open(self) -> bool:
        """Return whether the step is running."""
        return self.state == "running"
