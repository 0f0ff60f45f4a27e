"""Defines the form in which tasks and artifacts are kept in git. Anyone who can push may have written these records.

A task's number means something only on one machine, so here each record is known by a `Uid`.
"""

from __future__ import annotations

import hashlib
import json
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from fleet.model.github import IssueLink

Uid = Annotated[str, Field(pattern=r"^[0-9a-f]{24}$")]
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Name = Annotated[str, Field(max_length=4096)]
# This is a Unix time before the year 3000.
Moment = Annotated[float, Field(ge=0, le=32_503_680_000)]
Limit = Annotated[float, Field(gt=0, allow_inf_nan=False)]

# These fields say what a worker is asked to do, and with which rights. An approval is for their exact values.
DEFINING_FIELDS = (
    *("title", "body", "needs", "role", "pipeline", "stages", "harness"),
    *("max_cost", "max_tokens", "max_minutes", "issue"),
)


class SharedTask(BaseModel):
    """Holds a task as it is shared. Claims are left out, because they are about one machine's workers."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    title: Annotated[str, Field(min_length=1, max_length=1000, pattern=r"^[^\n]*$")]
    body: Annotated[str, Field(max_length=200_000)] = ""
    priority: Annotated[int, Field(ge=1, le=5)] = 3
    needs: list[Uid] = []
    role: Name | None = None
    pipeline: Name | None = None
    stages: list[Name] = []
    harness: Name | None = None
    max_cost: Limit | None = None
    max_tokens: Annotated[int, Field(gt=0, le=2**53)] | None = None
    max_minutes: Limit | None = None
    issue: IssueLink | None = None
    pull_request: Annotated[str, Field(pattern=r"^https?://\S+$", max_length=4096)] | None = None
    state: Literal["open", "failed", "closed"] = "open"
    failure: str = ""
    ended_at: Moment | None = None
    notes: list[str] = []
    created_by: Name
    created_at: Moment
    # The digest of the definition that a person has written or approved, on whichever machine.
    approved: Digest | None = None


class SharedArtifact(BaseModel):
    """Holds a file, a link or a note as it is shared. Its content is a file of its own, named after its digest."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    kind: Literal["file", "link", "scratch"]
    name: Annotated[str, Field(min_length=1, max_length=200)]
    tags: list[Annotated[str, Field(max_length=50)]] = []
    task: Uid | None = None
    sha256: Digest
    size: Annotated[int, Field(ge=0)]
    created_by: Name
    updated_at: Moment
    deleted_by: Annotated[str, Field(min_length=1, max_length=4096)] | None = None


@dataclass
class Snapshot:
    """Holds a whole board and its artifacts at one moment, each by its `Uid`."""

    tasks: dict[str, SharedTask] = field(default_factory=dict)
    artifacts: dict[str, SharedArtifact] = field(default_factory=dict)

    def definitions(self) -> dict[str, str]:
        """Return the digest of what each task asks for, which includes the artifacts that are tied to it."""
        tied = defaultdict(list)
        for _, artifact in sorted(self.artifacts.items()):
            if artifact.task and not artifact.deleted_by:
                tied[artifact.task].append([artifact.name, artifact.sha256])
        digests = {}
        for uid, task in self.tasks.items():
            definition = [task.model_dump(include=set(DEFINING_FIELDS)), tied[uid]]
            digests[uid] = hashlib.sha256(json.dumps(definition, sort_keys=True).encode()).hexdigest()
        return digests

    def contents(self) -> set[str]:
        """Return the digests of the contents of the artifacts that have not been deleted."""
        return {artifact.sha256 for artifact in self.artifacts.values() if not artifact.deleted_by}


def uid_of(*parts: object) -> str:
    """Return a `Uid` that is the same on every machine for the same parts."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]
