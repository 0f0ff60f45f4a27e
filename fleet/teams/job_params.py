"""Defines the parameters of pipeline runs and of drains. They are stored with each job, so no field can be renamed."""

from __future__ import annotations

from typing import Literal, Self

from pydantic import BaseModel

from fleet.model.job import Job
from fleet.model.launch import Placement
from fleet.model.team import Task
from fleet.teams.pipelines import Pipeline
from fleet.workspaces.start_point import Start


class PipelineRequest(BaseModel):
    """Holds what a caller asked a pipeline to do. Either `name` or `roles` says which stages to run."""

    name: str | None = None
    roles: list[str] = []
    task: str
    cwd: str
    harness: str | None = None
    host: str | None = None
    host_labels: list[str] = []
    worktree: bool = False
    base: str | None = None
    target: str | None = None
    mode: str | None = None
    strategy: str | None = None
    branch: str | None = None
    # Whether the landing opens its pull request as a draft, and whether it keeps watching that pull request.
    draft: bool = False
    follow: bool = False
    check: str | None = None
    flags: list[str] = []
    max_cost: float | None = None
    max_tokens: int | None = None
    max_minutes: float | None = None


class TeamJobParams(PipelineRequest):
    """Holds the parameters that a pipeline's run and a drain both have."""

    # Where the job's workspaces start and land. A job that release 0.1.0 stored has none.
    start: Start | None = None

    @classmethod
    def of(cls, job: Job) -> Self:
        """Return the parameters that are stored with a job. Changing them does not change the job."""
        return cls.model_validate(job.params)

    def request(self) -> PipelineRequest:
        """Return a copy of the part that the caller asked for."""
        return PipelineRequest.model_validate(self.model_dump(include=set(PipelineRequest.model_fields)))

    def asks_the_same_as(self, other: Self) -> bool:
        """Return whether two jobs would do the same. A job with no `start` matches any start."""
        starts = {(each.base, each.target) for each in (self.start, other.start) if each}
        return len(starts) <= 1 and self.request() == other.request()


class ProofDecision(BaseModel):
    """Records that a run's creator approved or rejected a proof."""

    state: Literal["approved", "rejected"]
    note: str
    by: str
    # The id of the request, so that a repeat of it is not taken for a second decision.
    request: str
    revision: int
    digest: str


class BestOf(BaseModel):
    """Holds what `run --best-of` asks of each of its workers."""

    # The flags of `run`. None of them holds the value of a variable.
    flags: dict[str, object]
    timeout: float | None = None
    judge_profile: str | None = None
    judge_network: str | None = None


class Retry(BaseModel):
    """Holds what the workers of a run are told when a person has its task tried again."""

    # When the retry began. A worker that has finished a turn since then has been told all of this.
    at: float = 0
    failure: str = ""
    note: str | None = None
    # Whether the task's text has changed since the workers were given it.
    is_rewritten: bool = False


class PipelineParams(TeamJobParams):
    """Holds the parameters of a pipeline's run."""

    pipeline: Pipeline
    # The run's short name, with which the ids of its workers start.
    handle: str
    # The hosts that the run's workers may use, or None for the home. A later change to the config has no effect.
    placement: Placement | None = None
    workspace: str | None = None
    board_task: str | None = None
    is_boss: bool = False
    best_of: BestOf | None = None
    # How often each loop has been given its rounds again, by the key of the loop's step.
    extensions: dict[str, int] = {}
    # How often a new proof was asked for, while an approval stage waited.
    renewals: int = 0
    decision: ProofDecision | None = None
    retry: Retry | None = None


class DrainParams(TeamJobParams):
    """Holds the parameters of a drain. Its task is empty, and its role or pipeline is for tasks that name none."""

    workers: int
    # This is fixed when the drain starts. A drain that release 0.1.0 stored has none.
    default_pipeline: Pipeline | None = None
    # Set once the drain has waited for an answer. Its caller has gone by then, so later tasks are left alone.
    newest_task: int | None = None
    # Whether the drain waits for new tasks when none is ready.
    watch: bool = False
    # A schedule's drain does not fail for an earlier failure, which would make every later night look like a failure.
    is_scheduled: bool = False
    # Only `task retry` sets these. For each failed task to take, `retried` has the flags of the drain that tried it.
    retried: dict[str, DrainParams] | None = None
    note: str | None = None

    def covers(self, task: Task) -> bool:
        """Return whether a task counts towards the drain's result. A retry has only the tasks it was given."""
        return self.retried is None or task.id in self.retried

    def asks_the_same_as(self, other: Self) -> bool:
        """Return whether two drains have the same flags."""
        own_flags = {"workers", "watch", "retried", "note"}
        has_same_flags = self.model_dump(include=own_flags) == other.model_dump(include=own_flags)
        return has_same_flags and super().asks_the_same_as(other)


def handle_of(job: Job) -> str:
    """Return a job's short name, which is the job's id unless the job is a pipeline run."""
    return PipelineParams.of(job).handle if job.kind == "pipeline" else job.id
