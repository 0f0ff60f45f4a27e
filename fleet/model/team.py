"""Defines the records of tasks, shared artifacts and schedules."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BaseModel

from fleet.model.reason import Reason
from fleet.model.row import Row
from fleet.model.stored import KEEPS_STORED_NAMES, stored_as
from fleet.wire import Json


class Claim(BaseModel):
    """Says who has taken a task. A claim lapses when its spawn or its job ends, and otherwise lasts until released."""

    by: str
    spawn_id: str | None = None
    job: str | None = None
    # The id of the request that made the claim, so that a repeat of the request gets the same task.
    request: str = ""
    # The tree that its worker had last landed when it claimed the task. That work is no evidence for this task.
    landed_before: str | None = None


class IssueLink(BaseModel):
    """Identifies the GitHub issue that a task was made from."""

    # The issue's repository, as OWNER/NAME.
    repository: str
    number: int
    url: str


class Task(Row):
    """Records a task on a repository's board."""

    repository: str
    title: str
    body: str = ""
    priority: int = 3
    needs: list[str] = []
    role: str | None = None
    harness: str | None = None
    pipeline: str | None = None
    state: Literal["open", "failed", "closed"] = "open"
    claim: Claim | None = None
    # Set when its author is a worker with fewer rights than the worker that a drain would give the task to.
    needs_approval: bool = False
    notes: list[str] = []
    issue: IssueLink | None = None
    pull_request: str | None = None
    # Why it last failed, and what to do about that.
    reason: Reason | None = None
    created_by: str
    created_at: float
    # The ids of the requests that created it and last changed it, so that a repeat of either does nothing.
    requests: tuple[str, str]

    @property
    def created_in(self) -> str:
        """Return the id of the request that created the task."""
        return self.requests[0]

    @property
    def last_changed_in(self) -> str:
        """Return the id of the request that last changed the task."""
        return self.requests[1]

    @property
    def text(self) -> str:
        """Return the title and the body, as a drain gives them to a worker."""
        return "\n\n".join(filter(None, [self.title, self.body]))

    @property
    def group_key(self) -> str:
        """Return the repository whose board has the task."""
        return self.repository

    @property
    def is_open(self) -> bool:
        """Return whether the task is still to be done, which a failed task is too."""
        return self.state != "closed"


class Artifact(Row):
    """Records a file, a link or a note that a repository's workers share."""

    kind: str
    repository: str
    name: str
    tags: list[str] = []
    size: int = 0
    sha256: str = ""
    created_by: str
    # The mailbox of its creator.
    mailbox: str
    updated_at: float
    # A deleted artifact keeps its record, without its content, so that whoever looks for it learns what happened.
    deleted_by: str | None = None

    @property
    def group_key(self) -> str:
        """Return the repository in which the artifact is shared."""
        return self.repository

    @property
    def is_open(self) -> bool:
        """Return whether the artifact still exists."""
        return self.deleted_by is None


class Schedule(Row):
    """Records a pipeline or a role that runs at set times."""

    model_config = KEEPS_STORED_NAMES

    calendar: str
    manager: str
    # A `PipelineRequest`. The pipeline's file and its roles are read again for each run.
    request: Json
    # The base and the target that were fixed when it was added.
    start: Json | None = None
    last_job: Annotated[str | None, stored_as("last_run")] = None
    skipped: int = 0
