"""Work that takes several steps and outlives a daemon: a landing, a pipeline, a drain."""

from __future__ import annotations

from typing import Literal

from fleet.store.records import Reason
from fleet.store.tables import Row
from fleet.wire import Json


class Job(Row):
    kind: str
    # While it is `waiting`, for an approval, nothing of it runs.
    state: Literal["active", "waiting", "done", "failed", "cancelled"] = "active"
    manager: str
    # Its caller's, which is told of its end.
    mailbox: str
    # The job that started it, which is told instead.
    parent: str | None = None
    repository: str
    given: Json
    result: Json = {}
    reason: Reason | None = None
    started_at: float
    resumed_at: float | None = None
    ended_at: float | None = None

    @property
    def shelf(self) -> str:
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
    def shelf(self) -> str:
        return self.job

    @property
    def is_open(self) -> bool:
        return self.state == "running"
