"""Defines the records of tasks, shared artifacts and schedules."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BaseModel

from fleet.model.github import IssueLink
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
    # The tree that the worker had last landed when it claimed the task. That work is no evidence for this task.
    landed_before: str | None = None
    # The private workspace of a worker that claimed the task itself. Unlike the spawn, it stays after a resume.
    workspace: str | None = None
    # Set when a drain's limit ended the job. The next drain with the same flags goes on with that job.
    was_interrupted: bool = False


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
    # The roles that a drain takes the task through, one after another.
    stages: list[str] = []
    # The budget of the task's own run. The limits of its drain apply as well.
    max_cost: float | None = None
    max_tokens: int | None = None
    max_minutes: float | None = None
    state: Literal["open", "failed", "closed"] = "open"
    claim: Claim | None = None
    # Set when the task's text comes from a restricted worker, from an outsider's issue, or from a sync.
    needs_approval: bool = False
    # Whether an API token that may not start unsandboxed workers has written to it, since the user last approved it.
    sandboxed_only: bool = False
    # The task's identity in every clone, which it gets at its first sync. Its number is only for this machine.
    uid: str | None = None
    # The digest of the definition that, according to the last sync, a person has approved in another clone.
    approved_elsewhere: str | None = None
    notes: list[str] = []
    issue: IssueLink | None = None
    pull_request: str | None = None
    # Why the task last failed, and what to do about that.
    reason: Reason | None = None
    created_by: str
    created_at: float
    # When the task was closed or failed. Release 0.1.0 did not record this.
    ended_at: float | None = None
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
    def routing(self) -> tuple[str | None, ...]:
        """Return the task's own role, pipeline and stages. None of them is set if the drain chooses."""
        return (self.role, self.pipeline, *self.stages)

    @property
    def was_interrupted(self) -> bool:
        """Return whether a drain's limit ended the task's last run."""
        return self.claim is not None and self.claim.was_interrupted

    @property
    def failure(self) -> str:
        """Return why the task last failed. Release 0.1.0 kept the reason only in the notes."""
        return self.reason.message if self.reason else "".join(self.notes[-1:])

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
    # The number of the task that the artifact is tied to. That task's worker is told about the artifact.
    task: str | None = None
    # The artifact's identity in every clone, which it gets at its first sync.
    uid: str | None = None
    size: int = 0
    sha256: str = ""
    created_by: str
    # The mailbox of the artifact's creator.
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
    """Records a pipeline run, a drain or a message that a timer starts at set times."""

    model_config = KEEPS_STORED_NAMES

    calendar: str
    manager: str
    # Release 0.1.0 did not record the repository.
    repository: str | None = None
    # A `PipelineRequest`. The pipeline's file and its roles are read again for each run.
    request: Json
    # The base and the target that were fixed when the schedule was added.
    start: Json | None = None
    # For a schedule that drains the board: how many tasks run at once, and whether the drain waits for new ones.
    drain_workers: int | None = None
    watch: bool = False
    # For a schedule that sends its task as a message: the worker that gets it, and the id of the last message.
    recipient: str | None = None
    last_message: str | None = None
    last_job: Annotated[str | None, stored_as("last_run")] = None
    skipped: int = 0
    # Why and when the timer last failed to start a run. The next run that starts clears the reason.
    failure: Reason | None = None
    failed_at: float = 0

    @property
    def kind(self) -> Literal["pipeline", "drain", "message"]:
        """Return what the schedule starts."""
        if self.recipient:
            return "message"
        return "drain" if self.drain_workers else "pipeline"
