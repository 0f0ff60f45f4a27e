"""What a repository's workers share: tasks, artifacts, and schedules."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel

from fleet.model.reason import Reason
from fleet.model.row import Row
from fleet.wire import Json


class Claim(BaseModel):
    """It holds for as long as its spawn or its job lasts. One with neither holds until it is released."""

    by: str
    spawn_id: str | None = None
    job: str | None = None
    request: str = ""
    # The tree that its worker had last landed when it claimed the task. That work is no evidence for this task.
    landed_before: str | None = None


class Task(Row):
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
    # Its words are those of a worker with fewer rights than the one that a drain would give it to.
    needs_approval: bool = False
    notes: list[str] = []
    pull_request: str | None = None
    # Why it last failed, and what to do about that.
    reason: Reason | None = None
    created_by: str
    created_at: float
    # Those that made and last changed it, so that a repeat of either does nothing.
    requests: tuple[str, str]

    @property
    def group_key(self) -> str:
        return self.repository

    @property
    def is_open(self) -> bool:
        return self.state != "closed"


class Artifact(Row):
    kind: str
    repository: str
    name: str
    tags: list[str] = []
    size: int = 0
    sha256: str = ""
    created_by: str
    # Its maker's.
    mailbox: str
    updated_at: float
    # A deleted one keeps its row, without its content, so that whoever was told of it learns what became of it.
    deleted_by: str | None = None

    @property
    def group_key(self) -> str:
        return self.repository

    @property
    def is_open(self) -> bool:
        return self.deleted_by is None


class Schedule(Row):
    calendar: str
    manager: str
    # A pipeline's request, whose file and roles are read anew each time.
    request: Json
    # The base and the target that were fixed when it was added.
    start: Json | None = None
    last_run: str | None = None
    skipped: int = 0
